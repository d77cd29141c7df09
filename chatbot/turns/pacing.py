"""How often running turns are drawn: smoothly for one visitor; for a crowd, first tokens before all else."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from math import inf

FRAME_SECONDS = 1 / 32
FRAMES_PER_SECOND = 200  # over all running turns, until each has only one a second
CROWD, CROWD_FRAME_SECONDS = 400, 1.0  # with more turns than this, frames thin out again
GIVEN_WAY = 2  # jobs that can wait, for each round
STARTED = 4  # turns, likewise
RUSH_SENDS = 6  # that wait to be accepted, or that came within RUSH_SECONDS
RUSH_SECONDS = 0.15
RUSH_FRAME_SECONDS = 2.5
RUSH_TAIL_SECONDS = 0.4  # for the last of them to reach their first tokens


class Pacer:
    """A reply's first and last words always go at once."""

    def __init__(self, running: Callable[[], int]) -> None:
        self._running = running
        self._sending = 0
        self._waiting_line = asyncio.Semaphore(GIVEN_WAY)
        self._starting_line = asyncio.Semaphore(STARTED)
        self._came = deque([-inf] * RUSH_SENDS, RUSH_SENDS)
        self._rush_until = 0.0

    @property
    def rush(self) -> bool:
        """Starting turns takes most of the time that there is."""
        return self._sending >= RUSH_SENDS or time.monotonic() < self._rush_until

    def frame_seconds(self) -> float:
        running = self._running()
        crowded = max(1, running / CROWD)
        if self.rush:
            return RUSH_FRAME_SECONDS * crowded
        return min(CROWD_FRAME_SECONDS * crowded, max(FRAME_SECONDS, running / FRAMES_PER_SECOND))

    async def give_way(self) -> None:
        """Before work that can wait: a few go in each round of the event loop, after everyone's words."""
        await _in_line(self._waiting_line)

    @asynccontextmanager
    async def sending(self) -> AsyncIterator[None]:
        """A few start in each round of the event loop. All at once, each would wait as long as the last."""
        self._sending += 1
        self._came.append(time.monotonic())
        # One caller's quick turns, one after another, are no crowd.
        thick = self._came[-1] - self._came[0] < RUSH_SECONDS and self._running() >= RUSH_SENDS - 1
        try:
            await _in_line(self._starting_line)
            yield
        finally:
            if thick or self._sending >= RUSH_SENDS:
                self._rush_until = time.monotonic() + RUSH_TAIL_SECONDS
            self._sending -= 1


async def _in_line(line: asyncio.Semaphore) -> None:
    async with line:
        await asyncio.sleep(0)
