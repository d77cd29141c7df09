"""How often running turns are drawn: smoothly for one visitor; for a crowd, first tokens before all else."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

FRAME_SECONDS = 1 / 32
SLOWEST_FRAME_SECONDS = 1.0
FRAMES_PER_SECOND = 200  # over all running turns
RUSH_SENDS = 6  # that wait to be accepted
RUSH_FRAME_SECONDS = 2.5


class Pacer:
    """A reply's first and last words always go at once."""

    def __init__(self, running: Callable[[], int]) -> None:
        self._running = running
        self._sending = 0

    @property
    def rush(self) -> bool:
        """Messages come faster than turns can be started."""
        return self._sending >= RUSH_SENDS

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
            self._sending -= 1
