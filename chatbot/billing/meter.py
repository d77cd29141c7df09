"""The one door to the model: reserve budget in a ledger row, call, and settle however the call ends."""

import asyncio
import random
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from itertools import count

from sqlalchemy import Connection

from chatbot.billing.budget import Budget, output_within_cap
from chatbot.errors import ModelError, RetryableError
from chatbot.models.call import CallOutput, stream_call
from chatbot.models.cancellation import Stopped, StopSignal
from chatbot.models.config import RequestConfig
from chatbot.models.provider import Provider
from chatbot.records import Call, CallStatus, PromptInput, Purpose, Totals, Visitor
from chatbot.store import ledger
from chatbot.store.database import Database
from chatbot.store.retrying import RetryingWriter

ATTEMPTS = 3
BACK_OFF_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 20


@dataclass(frozen=True, slots=True)
class ModelRequest:
    purpose: Purpose
    config: RequestConfig
    prompt: PromptInput
    counted: int
    predicted: int
    spare: int = 0  # tokens that this call must leave in every budget


@dataclass(slots=True)
class Account:
    """What calls are booked to."""

    session_id: str
    payer: Visitor
    turn: int = 0
    question_id: int = 0
    totals: Totals = field(default_factory=Totals)  # the session's ended calls
    spent: Totals = field(default_factory=Totals)  # those among them that were booked here


class CallListener:
    """Lets the caller follow a call, and write in the same transactions as its ledger row."""

    def on_queued(self, place: int) -> None:
        pass

    def on_retry(self) -> None:
        pass

    def on_open(self, connection: Connection) -> None:
        """Before the row is opened. An exception calls the call off."""

    def on_change(self, call: Call, output: CallOutput) -> None:
        """The call has been opened, has grown or has ended."""

    def on_settle(self, connection: Connection, call: Call, output: CallOutput) -> None:
        """Before the row is settled."""


class Meter:
    def __init__(
        self, database: Database, writer: RetryingWriter, budget: Budget, provider: Provider
    ) -> None:
        self._database = database
        self._writer = writer
        self._budget = budget
        self._provider = provider

    async def call(
        self, request: ModelRequest, account: Account, stop: StopSignal, listener: CallListener
    ) -> CallOutput:
        """Each attempt is a row of its own. One that has streamed anything is never repeated."""
        for attempt in count(1):
            output = CallOutput(request.config.counter)
            try:
                async with AsyncExitStack() as stack:
                    await stop.interruptible(
                        stack.enter_async_context(
                            self._provider.slot(request.config.model, listener.on_queued)
                        )
                    )
                    await self._attempt(request, account, stop, listener, output)
                    return output
            except RetryableError as error:
                if output.tokens or attempt == ATTEMPTS:
                    raise
                wait = error.retry_after or BACK_OFF_SECONDS * 3 ** (attempt - 1) * random.uniform(1, 1.5)
                if wait > LONGEST_WAIT_SECONDS:
                    raise
            listener.on_retry()
            await stop.interruptible(asyncio.sleep(wait))
        raise AssertionError

    async def _attempt(
        self,
        request: ModelRequest,
        account: Account,
        stop: StopSignal,
        listener: CallListener,
        output: CallOutput,
    ) -> None:
        config = request.config
        call = _new_call(request, account)
        allowed = await self._database.write(self._open, request, account, listener, call)
        began = time.monotonic()

        def progress() -> None:
            if call.first_token_seconds is None:
                call.first_token_seconds = time.monotonic() - began
            call.counted_output = call.output_tokens = output.tokens
            _price(call, config)
            listener.on_change(call, output)

        listener.on_change(call, output)
        thinking = min(config.thinking_budget, allowed // 2)
        status: CallStatus = "cut"
        try:
            if stop.status:
                status = "rejected"  # never sent
                raise Stopped
            model = self._provider.chat_model(config.model).bind(
                max_tokens=allowed - thinking,
                thinking_budget=thinking,
                temperature=config.temperature,
                tools=list(config.tools),
            )
            try:
                await stop.interruptible(stream_call(model, request.prompt, output, progress))
                status = "done"
            except Stopped:
                status = stop.status or "stopped"
                raise
            except ModelError as error:
                status = "rejected" if error.rejected and not output.tokens else "cut"
                raise
        finally:
            call.seconds = time.monotonic() - began
            _conclude(call, status, output, config)
            try:
                await self._writer.write(_settle, listener, call, output)
            finally:
                account.spent, account.totals = account.spent.plus(call), account.totals.plus(call)
                listener.on_change(call, output)

    def _open(
        self,
        connection: Connection,
        request: ModelRequest,
        account: Account,
        listener: CallListener,
        call: Call,
    ) -> int:
        """Reserve the call's input and greatest output. Gives the output allowed."""
        listener.on_open(connection)
        config = request.config
        most = config.reply_tokens + config.thinking_budget
        # A summary cut short would be paid for and thrown away.
        least = most if request.purpose == "summary" else 1
        # An estimate can be low, and a budget must hold all the same.
        needed = max(
            request.predicted, request.counted + (0 if config.counter.exact else request.counted // 10)
        )
        most = output_within_cap(config, account.totals, needed + request.spare, least, most)
        charge = self._budget.reserve(
            connection, account.payer, needed + least + request.spare, needed + most
        )
        ledger.open_call(connection, account.session_id, call, charge)
        return charge["amount"] - needed if charge else most


def _new_call(request: ModelRequest, account: Account) -> Call:
    config = request.config
    call = Call(
        request.purpose,
        config.model,
        account.turn,
        request.counted,
        question_id=account.question_id,
        started=time.time(),
        predicted_input=request.predicted,
        input_tokens=request.counted,
        source="counted" if config.counter.exact else "estimated",
        setup="" if request.purpose == "summary" else config.setup,
    )
    _price(call, config)
    return call


def _settle(connection: Connection, listener: CallListener, call: Call, output: CallOutput) -> None:
    listener.on_settle(connection, call, output)
    ledger.settle(connection, call)


def _conclude(call: Call, status: CallStatus, output: CallOutput, config: RequestConfig) -> None:
    call.status = status
    call.counted_output = call.output_tokens = output.final_tokens()
    call.reasoning_tokens = output.reasoning_tokens or None
    if status == "rejected":
        call.input_tokens = call.output_tokens = 0
    elif usage := output.usage:
        call.source = "billed"
        call.input_tokens, call.output_tokens = usage["input_tokens"], usage["output_tokens"]
        call.cached_tokens = usage.get("input_token_details", {}).get("cache_read")
        call.reasoning_tokens = usage.get("output_token_details", {}).get("reasoning", call.reasoning_tokens)
    _price(call, config)


def _price(call: Call, config: RequestConfig) -> None:
    if config.price:
        thinking = bool(config.thinking_budget)
        call.cost = config.price.cost(
            call.input_tokens, call.output_tokens, call.cached_tokens or 0, thinking
        )
        call.currency = config.price.currency
