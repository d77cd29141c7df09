"""How often running turns are drawn: smoothly for one visitor; for a crowd, first tokens before all else."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

FRAME_SECONDS = 1 / 32
SLOWEST_FRAME_SECONDS = 1.0
FRAMES_PER_SECOND = 200  # over all running turns
RUSH_SENDS = 6  # that wait to be accepted
RUSH_FRAME_SECONDS = 2.5
RUSH_TAIL_SECONDS = 0.4  # for the last of them to reach their first tokens


class Pacer:
    """A reply's first and last words always go at once."""

    def __init__(self, running: Callable[[], int]) -> None:
        self._running = running
        self._sending = 0
        self._rush_until = 0.0

    @property
    def rush(self) -> bool:
        """Messages come faster than turns can be started."""
        return self._sending >= RUSH_SENDS or time.monotonic() < self._rush_until

    def frame_seconds(self) -> float:
        if self.rush:
            return RUSH_FRAME_SECONDS
        return min(SLOWEST_FRAME_SECONDS, max(FRAME_SECONDS, self._running() / FRAMES_PER_SECOND))

    @contextmanager
    def sending(self) -> Iterator[None]:
        self._sending += 1
        try:
            yield
        finally:
            if self._sending >= RUSH_SENDS:
                self._rush_until = time.monotonic() + RUSH_TAIL_SECONDS
            self._sending -= 1
