"""Another visitor, who reads one stream after another and notes every pause in them.

It has a process of its own, so that the harness's work on a large job is not taken for the app's.
"""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from benchmarks.clients import Caller, connected
from benchmarks.model import Order
from tests.support.apps import ROOT

TOKENS, RATE = 3_000, 50
OWN_TAG = 0  # no other order has it


class Pauses:
    """The stretches of time between the frames of a stream."""

    def __init__(self) -> None:
        self._spans: list[tuple[float, float]] = []

    def add(self, start: float, end: float) -> None:
        self._spans.append((start, end))

    async def reach(self, moment: float) -> None:
        """Wait for a frame later than `moment`."""
        async with asyncio.timeout(120):
            while not self._spans or self._spans[-1][1] < moment:  # noqa: ASYNC110
                await asyncio.sleep(0.02)

    async def longest(self, began: float, ended: float) -> float:
        await self.reach(ended)
        return max((end - start for start, end in self._spans if end > began and start < ended), default=0)


def order() -> Order:
    return Order(TOKENS, RATE, tag=OWN_TAG)


def noting(add: Callable[[float, float], object]) -> Callable[[object], None]:
    """A callback for the frames of one stream."""
    before = None

    def note(_: object) -> None:
        nonlocal before
        now = time.time()
        if before:
            add(before, now)
        before = now

    return note


@asynccontextmanager
async def standing_by(url: str) -> AsyncIterator[Pauses]:
    command = [sys.executable, "-m", "benchmarks.bystander", url]
    process = await asyncio.create_subprocess_exec(*command, cwd=ROOT, stdout=asyncio.subprocess.PIPE)
    pauses = Pauses()

    async def listen() -> None:
        assert process.stdout
        async for line in process.stdout:
            pauses.add(*map(float, line.split()))

    listening = asyncio.create_task(listen())
    try:
        await pauses.reach(time.time() + 2)
        yield pauses
    finally:
        process.kill()
        await process.wait()
        await listening


async def _read(url: str, streams: int = 30) -> None:
    async with connected(url) as site:
        for _ in range(streams):
            caller = Caller(site)
            caller.on_frame = noting(lambda *span: print(*span, flush=True))
            await caller.say(order().ask())


if __name__ == "__main__":
    asyncio.run(_read(sys.argv[1]))
