"""Ends a call at its source, so that the text already received still reaches the reader and is counted.

Cancelling the reader would drop that text. And LangChain does not close a model's stream when a cancel lands
between two of its steps, so the call would run on, and be billed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

T = TypeVar("T")


class Stopped(Exception):
    """The work was asked to stop."""


class StopSignal:
    def __init__(self) -> None:
        self.status: Literal["stopped", "cut"] | None = None  # by the user, or by a shutdown
        self._work: asyncio.Future[Any] | None = None

    def request(self, status: Literal["stopped", "cut"] = "stopped") -> None:
        if self.status is None:
            self.status = status
            if self._work:
                self._work.cancel()

    async def interruptible(self, work: Awaitable[T]) -> T:
        """Only what is awaited through here is ever cancelled, so Stop cannot interrupt a write."""
        self._work = asyncio.ensure_future(work)
        if self.status:
            self._work.cancel()
        try:
            return await self._work
        except asyncio.CancelledError:
            if self.status:
                raise Stopped from None
            raise


@dataclass
class _Scope:
    on_sent: Callable[[bool], None]
    calls: list[asyncio.Task[None]] = field(default_factory=list)
    ended: bool = False


_scope: ContextVar[_Scope | None] = ContextVar("scope", default=None)


async def read_calls(
    reader: Coroutine[Any, Any, None], on_sent: Callable[[bool], None] = lambda sent: None
) -> None:
    """Run the reader. A cancel ends the calls that it made, and waits for it to take what they had."""
    scope, context = _Scope(on_sent), copy_context()
    context.run(_scope.set, scope)
    reading = asyncio.create_task(reader, context=context)
    try:
        await asyncio.shield(reading)
    finally:
        scope.ended = True
        for call in scope.calls:
            call.cancel()
        with suppress(Exception):
            await reading


def start_call(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    call = asyncio.create_task(work)
    # A fault that nobody is left to hear is not worth asyncio's warning.
    call.add_done_callback(lambda _: call.cancelled() or call.exception())
    if scope := _scope.get():
        scope.calls.append(call)
        if scope.ended:
            call.cancel()
    return call


def note_sent(sent: bool) -> None:
    """Tell the reader whether a server has the request. No chunk can, since a call may end without one."""
    if scope := _scope.get():
        scope.on_sent(sent)
