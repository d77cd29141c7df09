"""How often running turns are drawn: smoothly for one visitor; for a crowd, first tokens before all else."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf

FRAME_SECONDS = 1 / 32
SLOWEST_FRAME_SECONDS = 1.0
FRAMES_PER_SECOND = 200  # over all running turns
RUSH_SENDS = 6  # that wait to be accepted, or that came within RUSH_SECONDS
RUSH_SECONDS = 0.15
RUSH_FRAME_SECONDS = 2.5
RUSH_TAIL_SECONDS = 0.4  # for the last of them to reach their first tokens


class Pacer:
    """A reply's first and last words always go at once."""

    def __init__(self, running: Callable[[], int]) -> None:
        self._running = running
        self._sending = 0
        self._came = deque([-inf] * RUSH_SENDS, RUSH_SENDS)
        self._rush_until = 0.0

    @property
    def rush(self) -> bool:
        """Starting turns takes most of the time that there is."""
        return self._sending >= RUSH_SENDS or time.monotonic() < self._rush_until

    def frame_seconds(self) -> float:
        if self.rush:
            return RUSH_FRAME_SECONDS
        return min(SLOWEST_FRAME_SECONDS, max(FRAME_SECONDS, self._running() / FRAMES_PER_SECOND))

    @contextmanager
    def sending(self) -> Iterator[None]:
        self._sending += 1
        self._came.append(time.monotonic())
        thick = self._came[-1] - self._came[0] < RUSH_SECONDS
        try:
            yield
        finally:
            if thick or self._sending >= RUSH_SENDS:
                self._rush_until = time.monotonic() + RUSH_TAIL_SECONDS
            self._sending -= 1
