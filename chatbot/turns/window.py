"""Keeps calls within the server's real window: asks for it first, and learns it from refusals and bills."""

import asyncio
from collections import defaultdict
from concurrent.futures import Future
from typing import Any

from cachetools import LRUCache

from chatbot.billing.meter import Account, CallListener, Meter, ModelRequest
from chatbot.errors import ChatError, ModelGoneError, ServerTooLongError, StoreError
from chatbot.memory.planner import PreparedRequest
from chatbot.models.call import CallOutput
from chatbot.models.cancellation import StopSignal
from chatbot.models.learned_windows import LearnedWindows
from chatbot.models.provider import Server
from chatbot.models.servers import Servers
from chatbot.settings import MIN_WINDOW
from chatbot.turns import truncation
from chatbot.turns.events import TurnStream
from chatbot.turns.truncation import Bill, Habits

PROGRESS_SECONDS = 0.3
SHORT_WAIT_SECONDS = 3  # for a server's answer, when the prompt fits any window


class PromptCutError(ServerTooLongError):
    """The server answered from a part of the prompt. With no `window`, that could not be made sure of."""

    def __init__(self, sent: int, read: int, window: int | None, output: CallOutput) -> None:
        key = "servers.cut" if window else "servers.maybe_cut"
        super().__init__(key, rejected=False, sent=sent, read=read)
        self.window = window
        self.output = output


async def wait_for_model(servers: Servers, request: PreparedRequest, stream: TurnStream) -> None:
    """Until the session's model is loaded and its server has said what it can. No other is waited for."""
    name = request.config.model
    server = servers.server_of(name)
    while server.status().state in ("loading", "downloading"):
        server.start()
        stream.publish(phase="loading")  # each state redraws the progress
        await asyncio.sleep(PROGRESS_SECONDS)
    short = request.prompt.tokens < MIN_WINDOW // 2
    await prepare_model(server, name, SHORT_WAIT_SECONDS if short else None)


async def prepare_model(server: Server, name: str, seconds: float | None = None) -> str:
    """Gives the model's name, which the server may supply. `seconds` bounds the wait for its facts."""
    if not name:
        await _answered(server.refresh(force=True))
        if not (name := server.names[0]):
            raise server.status().error or ChatError("servers.no_models")
    asking = server.refresh(name)
    await server.ready()
    await _answered(asking, seconds)
    return server.names[0] if server.built_in else name  # its second choice may have taken over


async def _answered(asking: Future[None] | None, seconds: float | None = None) -> None:
    if asking and not asking.done():
        await asyncio.wait([asyncio.wrap_future(asking)], timeout=seconds)


class WindowLearningMeter(Meter):
    """A meter that learns from how each call ends. `parts` are the meter's own."""

    def __init__(self, *parts: Any, servers: Servers, windows: LearnedWindows) -> None:
        super().__init__(*parts)
        self._servers = servers
        self._windows = windows
        self._habits: defaultdict[str, Habits] = defaultdict(Habits)
        self._bills: LRUCache[tuple[str, str, str], Bill] = LRUCache(2_000)

    async def call(
        self, request: ModelRequest, account: Account, stop: StopSignal, listener: CallListener
    ) -> CallOutput:
        name = request.config.model
        server = self._servers.server_of(name)
        try:
            output = await super().call(request, account, stop, listener)
        except ModelGoneError:
            self._servers.note_gone(name, True)
            server.refresh(force=True)
            raise
        except ServerTooLongError as error:
            await stop.interruptible(_answered(server.refresh(name, force=True), SHORT_WAIT_SECONDS))
            if error.window and error.window >= MIN_WINDOW:
                self._learn(name, error.window, named=True)
            raise
        self._servers.note_gone(name, False)
        if not server.profile(name).live:  # the call has loaded it
            await stop.interruptible(_answered(server.refresh(name), SHORT_WAIT_SECONDS))
        if server.may_cut and output.usage and request.purpose != "check":
            read, learned = output.usage["input_tokens"], self._windows.of(server.profile(name))
            if learned and read > learned:  # the figure was only what a longer reply had left
                self._learn(name, read + request.config.reply_tokens, named=False)
            await self._check_bill(request, account, stop, output)
        return output

    async def _check_bill(
        self, request: ModelRequest, account: Account, stop: StopSignal, output: CallOutput
    ) -> None:
        name, usage = request.config.model, output.usage
        assert usage
        cached = usage.get("input_token_details", {}).get("cache_read") or 0
        key, habits = (account.session_id, name, request.config.setup), self._habits[name]
        before = None if request.purpose == "summary" else self._bills.pop(key, None)
        plain = Bill.of(request, usage["input_tokens"], cached, usage["output_tokens"])
        bill = plain.after(before, habits)
        window = self._servers.profile(name).server_window
        if (
            window
            and not request.config.exact
            and max(window * truncation.FULL, request.config.limit + 1) <= bill.billed <= window
        ):
            # We counted low, so the bill is no shorter than expected, but it fills the server's window.
            raise PromptCutError(max(request.predicted, window + 1), bill.billed, window, output)
        if truncation.is_short(request, bill, before, habits):
            sent = max(request.counted, round(bill.billed + bill.shortfall(habits)))
            try:
                window = await self._find_cut(request, account, stop, bill, before)
            except StoreError:
                raise
            except ChatError:
                raise PromptCutError(sent, bill.billed, None, output) from None
            if window:
                raise PromptCutError(sent, bill.billed, window, output)
            bill = plain
        if request.purpose != "summary":
            self._bills[key] = bill

    async def _find_cut(
        self, request: ModelRequest, account: Account, stop: StopSignal, bill: Bill, before: Bill | None
    ) -> int | None:
        """The window, if the prompt was cut. One short bill proves nothing, so a second opinion is had."""
        name = request.config.model
        await stop.interruptible(_answered(self._servers.server_of(name).refresh(name, force=True)))
        window = self._servers.profile(name).server_window
        if window and window < min(request.counted, request.config.window):
            return window
        try:
            usage = (await super().call(truncation.padded(request), account, stop, CallListener())).usage
        except ServerTooLongError:
            return None  # a server that refuses does not cut
        if not usage or truncation.explain(bill, before, usage["input_tokens"], self._habits[name]):
            return None
        window = truncation.likely_window(request, bill.billed)
        self._learn(name, window, named=False)
        return window

    def _learn(self, name: str, window: int, named: bool) -> None:
        profile = self._servers.profile(name)
        if window != profile.server_window:
            self._windows.learn(profile, window, named)
