"""No call outlives the block that made it.

LangChain does not close a model's stream when a cancel lands between two of its steps. The call would
run on, and be billed, until the garbage collector found it.
"""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

_calls: ContextVar[list[asyncio.Task[None]] | None] = ContextVar("calls", default=None)


@asynccontextmanager
async def call_scope() -> AsyncIterator[None]:
    calls: list[asyncio.Task[None]] = []
    outer = _calls.get()
    _calls.set(calls)
    try:
        yield
    finally:
        _calls.set(outer)  # not `reset`: a generator may leave the block in another task
        for call in calls:
            call.cancel()


def start_call(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    call = asyncio.create_task(work)
    # A fault that nobody is left to hear is not worth asyncio's warning.
    call.add_done_callback(lambda _: call.cancelled() or call.exception())
    if (calls := _calls.get()) is not None:
        calls.append(call)
    return call
