"""The one door to the model: a call opens a ledger row before it is sent, and settles it however it ends."""

import asyncio
import random
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from sqlalchemy import Connection

from chatbot.budget import output_within_cap
from chatbot.core import Core
from chatbot.errors import ModelError
from chatbot.events import Context, Feed, Stopped
from chatbot.exchange import Output, exchange
from chatbot.memory.prompt import setup_of
from chatbot.options import Shape
from chatbot.records import Call, CallStatus, Message, Purpose, Totals, Visitor, Wire
from chatbot.store import leases, ledger, messages, sessions
from chatbot.store.leases import Lease
from chatbot.tools import UNFINISHED

ATTEMPTS = 3
BACK_OFF_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 20


@dataclass(frozen=True, slots=True)
class Request:
    purpose: Purpose
    shape: Shape
    wire: list[Wire]
    counted: int
    predicted: int
    context: Context | None = None  # None for a summary, which is no message and leaves the badge alone
    notes: dict[str, object] | None = None  # shown with the reply
    spare: int = 0  # tokens that this call must leave in every budget


@dataclass(slots=True)
class Outcome:
    call: Call
    output: Output
    reply: Message
    results: list[Message]  # one for each tool call, stored as unfinished until the tool returns


class Meter:
    """Makes the calls of one turn."""

    def __init__(self, core: Core, lease: Lease, feed: Feed, turn: int, question_id: int) -> None:
        self.spent = Totals()
        self._totals = feed.frame.totals
        self._core = core
        self._lease = lease
        self._feed = feed
        self._turn = turn
        self._question_id = question_id

    async def call(self, request: Request) -> Outcome:
        """Each attempt is a row of its own. One that has streamed anything is never repeated."""
        feed = self._feed
        for attempt in count(1):
            output = Output(request.shape.counter)
            try:
                async with AsyncExitStack() as stack:
                    slot = self._core.provider.slot(self._queued)
                    await feed.unless_stopped(stack.enter_async_context(slot))
                    return await self._attempt(request, output)
            except ModelError as error:
                if not error.passing or output.tokens or attempt == ATTEMPTS:
                    raise
                wait = error.retry_after or BACK_OFF_SECONDS * 3 ** (attempt - 1) * random.uniform(1, 1.5)
                if wait > LONGEST_WAIT_SECONDS:
                    raise
            feed.publish(phase="retrying")
            await feed.unless_stopped(asyncio.sleep(wait))
        raise AssertionError

    def _queued(self, place: int) -> None:
        if place:
            self._feed.publish(phase="queued", place=place)

    async def _attempt(self, request: Request, output: Output) -> Outcome:
        feed, shape = self._feed, request.shape
        call = Call(
            request.purpose,
            shape.model,
            self._turn,
            request.counted,
            question_id=self._question_id,
            started=time.time(),
            predicted_input=request.predicted,
            input_tokens=request.counted,
            source="counted" if shape.counter.exact else "estimated",
            setup=setup_of(shape) if request.context else "",
        )
        _price(call, shape)
        outcome = Outcome(call, output, Message("assistant", "", status="running", notes=request.notes), [])
        allowed = await self._core.database.write(self._open, request, outcome)
        earlier = feed.frame.answer
        began = time.monotonic()

        def progress() -> None:
            if call.first_token_seconds is None:
                call.first_token_seconds = time.monotonic() - began
            call.counted_output = call.output_tokens = output.tokens
            _price(call, shape)
            outcome.reply.content, outcome.reply.reasoning = output.content, output.reasoning
            self._show(request, outcome, earlier)

        self._show(request, outcome, earlier, stored=feed.frame.call is not None)
        thinking = min(shape.thinking_budget, allowed // 2)
        status: CallStatus = "cut"
        try:
            if feed.stopped_as:
                status = "rejected"  # never sent
                raise Stopped
            model = self._core.provider.chat_model(shape.model).bind(
                max_tokens=allowed - thinking,
                thinking_budget=thinking,
                temperature=shape.temperature,
                tools=list(shape.tools),
            )
            try:
                await feed.unless_stopped(exchange(model, request.wire, output, progress))
                status = "done"
            except Stopped:
                status = feed.stopped_as or "stopped"
                raise
            except ModelError as error:
                status = "rejected" if error.rejected and not output.tokens else "cut"
                raise
        finally:
            call.seconds = time.monotonic() - began
            try:
                await self._core.keeper.insist(self._settle, request, outcome, status)
            finally:
                if call.status == "running":  # the store is away, and the keeper will write it later
                    _conclude(request, outcome, status)
                self._show(request, outcome, earlier)
                self.spent, self._totals = self.spent.plus(call), self._totals.plus(call)
        return outcome

    def _show(self, request: Request, outcome: Outcome, earlier: str, stored: bool = False) -> None:
        call, reply = outcome.call, outcome.reply
        shown: dict[str, Any] = {"phase": "compacting", "reply": None}
        if request.context:
            shown = {
                "phase": "replying" if call.output_tokens else "waiting",
                "reply": replace(reply),
                "answer": "\n\n".join(filter(None, (earlier, reply.content))),
                "context": request.context.grown(outcome.output.content_tokens),
            }
        # Until output arrives the server may still reject a call. Until it ends its figures may still fall,
        # which a total never does.
        ended = call.status != "running"
        spent = self.spent.plus(call) if ended or call.output_tokens else self.spent
        totals = self._totals.plus(call) if ended else self._totals
        self._feed.publish(stored=stored, call=replace(call), spent=spent, totals=totals, **shown)

    def _open(self, connection: Connection, request: Request, outcome: Outcome) -> int:
        """Reserve the call's input and greatest output. Gives the output allowed."""
        lease, shape = self._lease, request.shape
        sessions.touch(connection, lease.session_id)
        if not leases.holds(connection, lease):
            raise Stopped
        most = shape.reply_tokens + shape.thinking_budget
        least = 1 if request.context else most  # a summary cut short would be paid for and thrown away
        # An estimate can be low, and a budget must hold all the same.
        needed = max(
            request.predicted, request.counted + (0 if shape.counter.exact else request.counted // 10)
        )
        most = output_within_cap(shape, self._totals, needed + request.spare, least, most)
        visitor = Visitor(lease.visitor, lease.address)
        charge = self._core.budget.reserve(connection, visitor, needed + least + request.spare, needed + most)
        ledger.open_call(connection, lease.session_id, outcome.call, charge)
        if request.context:
            messages.append(connection, lease.session_id, [outcome.reply])
        return charge["amount"] - needed if charge else most

    def _settle(self, connection: Connection, request: Request, outcome: Outcome, status: CallStatus) -> None:
        """The reply and its ledger row are saved together."""
        session_id, reply = self._lease.session_id, outcome.reply
        _conclude(request, outcome, status)
        sessions.touch(connection, session_id, messages.text_bytes(reply) if request.context else 0)
        ledger.settle(connection, outcome.call)
        if not request.context:
            return
        if reply.tool_calls and leases.holds(connection, self._lease):
            # Stored now, so that no stop or crash can leave a call without a result.
            outcome.results = [
                Message("tool", UNFINISHED, status="running", tool_call_id=each["id"])
                for each in reply.tool_calls
            ]
            messages.append(connection, session_id, outcome.results)
        else:
            reply.tool_calls = None
        if reply.content or reply.reasoning or reply.tool_calls:
            reply.count(request.shape.counter)
            fields = ("content", "reasoning", "tool_calls", "status", "tokens", "counter")
            messages.save(connection, [(session_id, reply)], *fields)
        else:
            messages.remove(connection, session_id, reply.id)


def _conclude(request: Request, outcome: Outcome, status: CallStatus) -> None:
    call, output, reply = outcome.call, outcome.output, outcome.reply
    call.status = status
    call.counted_output = call.output_tokens = output.final_tokens()
    call.reasoning_tokens = output.reasoning_tokens or None
    if status == "rejected":
        call.input_tokens = call.output_tokens = 0
    elif usage := output.usage:
        call.source, call.input_tokens, call.output_tokens = (
            "billed",
            usage["input_tokens"],
            usage["output_tokens"],
        )
        call.cached_tokens = usage.get("input_token_details", {}).get("cache_read")
        call.reasoning_tokens = usage.get("output_token_details", {}).get("reasoning", call.reasoning_tokens)
    _price(call, request.shape)
    reply.content, reply.reasoning = output.content, output.reasoning
    if status == "done":
        reply.status = "length" if output.finish == "length" else "done"
        reply.tool_calls = (output.tool_calls(call.id) or None) if request.shape.tools else None
    else:
        reply.status = "stopped" if status == "stopped" else "cut"


def _price(call: Call, shape: Shape) -> None:
    if shape.price:
        thinking = bool(shape.thinking_budget)
        call.cost = shape.price.cost(call.input_tokens, call.output_tokens, call.cached_tokens or 0, thinking)
        call.currency = shape.price.currency
