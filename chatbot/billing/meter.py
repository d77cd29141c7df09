"""The only way to the model: reserve budget in a ledger row, call, and settle however the call ends."""

import asyncio
import random
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import count

from sqlalchemy import Connection

from chatbot.billing.budget import Budget
from chatbot.billing.pricing import Need, book, is_exact, need_of
from chatbot.billing.remaining import ReservedError
from chatbot.errors import ModelError, RetryableError
from chatbot.models.call import CallOutput, stream_call
from chatbot.models.cancellation import Stopped, StopSignal
from chatbot.models.config import RequestConfig
from chatbot.models.provider import Provider
from chatbot.records import Call, CallStatus, PromptInput, Purpose, Totals, Visitor
from chatbot.store import attachments, ledger, quotas
from chatbot.store.database import Database
from chatbot.store.retrying import RetryingWriter

ATTEMPTS = 3
BACK_OFF_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 20
POLL_SECONDS = 0.3
PATIENCE_SECONDS = 20  # for a budget that running calls have set aside, with none of them ending


@dataclass(frozen=True, slots=True)
class ModelRequest:
    purpose: Purpose
    config: RequestConfig
    prompt: PromptInput
    counted: int
    predicted: int
    spare: int = 0  # tokens that this call must leave in every budget
    recalled: int = 0  # tokens of the prompt
    tool_choice: str | None = None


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
        if request.prompt.vision and (keys := [image["key"] for image in request.prompt.images]):
            data = await self._database.read(attachments.image_data, account.session_id, keys)
            request = replace(request, prompt=replace(request.prompt, image_data=data))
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
        need = _need_of(request)
        allowed, in_money = await self._open_when_free(need, account, stop, listener, call)
        began = time.monotonic()

        def progress() -> None:
            if call.first_token_seconds is None:
                call.first_token_seconds = time.monotonic() - began
            call.counted_output = call.output_tokens = output.tokens
            book(call, config)
            _hold(call, need, allowed)
            listener.on_change(call, output)

        listener.on_change(call, output)
        status: CallStatus = "cut"
        try:
            if stop.status:
                raise Stopped
            model = self._provider.chat_model(config.model).bind(
                **config.call_options(allowed),
                **({"tool_choice": request.tool_choice} if request.tool_choice else {}),
            )
            try:
                await stop.interruptible(stream_call(model, request.prompt, output, progress))
                status = "done"
            except Stopped:
                status = stop.status or "stopped"
                raise
            except ModelError as error:
                status = "rejected" if error.rejected else "cut"
                raise
        finally:
            call.seconds = time.monotonic() - began
            _conclude(call, status, output, config, in_money)
            if call.status in ("stopped", "cut") and call.bills_after_stop and not output.finish:
                _hold(call, need, allowed)
            try:
                await self._writer.write(_settle, listener, call, output)
            finally:
                account.spent, account.totals = account.spent.plus(call), account.totals.plus(call)
                listener.on_change(call, output)

    async def _open_when_free(
        self, need: Need, account: Account, stop: StopSignal, listener: CallListener, call: Call
    ) -> tuple[int, bool]:
        """Running calls give back most of what they set aside, so wait for them while some keep ending."""
        left, since = None, time.monotonic()
        while True:
            patient = time.monotonic() < since + PATIENCE_SECONDS
            try:
                return await self._database.write_briefly(self._open, need, account, listener, call, patient)
            except ReservedError as error:
                if error.budget.left != left:
                    left, since = error.budget.left, time.monotonic()
                elif not patient:
                    raise
            await stop.interruptible(asyncio.sleep(POLL_SECONDS * random.uniform(0.5, 1.5)))

    def _open(
        self,
        connection: Connection,
        need: Need,
        account: Account,
        listener: CallListener,
        call: Call,
        patient: bool,
    ) -> tuple[int, bool]:
        """Reserve the input and greatest output. Gives the output allowed, and whether money bounds it."""
        listener.on_open(connection)
        call.started = time.time()
        session_id, payer = account.session_id, account.payer
        allowed, reserved = self._budget.reserve(connection, session_id, payer, need, call, patient)
        _hold(call, need, allowed)
        ledger.open_call(connection, session_id, payer.id, call, reserved)
        return allowed, need.config.cost_cap is not None or any(map(quotas.currency_of, reserved))


def _new_call(request: ModelRequest, account: Account) -> Call:
    config = request.config
    call = Call(
        request.purpose,
        config.model,
        account.turn,
        request.counted,
        question_id=account.question_id,
        predicted_input=request.predicted,
        input_tokens=request.counted,
        source="counted" if is_exact(config, request.prompt) else "estimated",
        setup="" if request.purpose == "summary" else config.setup,
        bills_after_stop=config.bills_after_stop,
        recalled_tokens=request.recalled,
        schema_tokens=config.tool_tokens,
    )
    book(call, config)
    return call


def _need_of(request: ModelRequest) -> Need:
    need = need_of(request.config, request.prompt, request.counted, request.predicted)
    # A summary cut short would be paid for and thrown away.
    return replace(need, least=need.most if request.purpose == "summary" else 1, spare=request.spare)


def _hold(call: Call, need: Need, allowed: int) -> None:
    """Note how much more than its figures so far the call may be billed."""
    call.held_tokens = max(0, need.input_tokens + allowed - call.input_tokens - call.output_tokens)
    if (price := need.config.price) and price.currency == call.currency and call.cost is not None:
        call.held_cost = round(max(Decimal(0), need.in_unit(price.currency, allowed) - call.cost), 12)


def _settle(connection: Connection, listener: CallListener, call: Call, output: CallOutput) -> None:
    listener.on_settle(connection, call, output)
    ledger.settle(connection, call)


def _conclude(
    call: Call, status: CallStatus, output: CallOutput, config: RequestConfig, in_money: bool
) -> None:
    usage, reported = output.usage, output.reported_cost
    if status != "done":
        taken_on = output.tokens or usage or reported or (output.sent and status != "rejected")
        status = "rejected" if not taken_on else "cut" if status == "rejected" else status
    call.status = status
    call.counted_output = call.output_tokens = output.final_tokens()
    call.reasoning_tokens = output.reasoning_tokens or None
    if status == "rejected":
        call.input_tokens = call.output_tokens = 0
    elif usage:
        call.source = "billed"
        call.input_tokens, call.output_tokens = usage["input_tokens"], usage["output_tokens"]
        call.cached_tokens = usage.get("input_token_details", {}).get("cache_read")
        call.written_tokens = usage.get("input_token_details", {}).get("cache_creation")
        call.reasoning_tokens = usage.get("output_token_details", {}).get("reasoning", call.reasoning_tokens)
    # Booked in another currency than its budget's, the call would pass that budget by.
    if in_money and reported and config.price and reported[1] != config.price.currency:
        reported = None
    book(call, config, reported)
    call.held_tokens, call.held_cost = 0, None
