"""What a running turn tells its followers. A turn belongs to the server; pages and clients only watch."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from chatbot.errors import ChatError
from chatbot.memory.prompt import Part
from chatbot.records import Call, Message, Totals

T = TypeVar("T")
Phase = Literal[
    "starting", "loading", "queued", "compacting", "waiting", "retrying", "replying", "tools", "done"
]


@dataclass(frozen=True, slots=True)
class Context:
    parts: dict[Part, int]
    next_compaction: int
    left_out: int = 0

    @property
    def tokens(self) -> int:
        return sum(self.parts.values())

    def grown(self, tokens: int) -> "Context":
        return replace(self, parts={**self.parts, "history": self.parts.get("history", 0) + tokens})


@dataclass(frozen=True, slots=True)
class Frame:
    context: Context
    totals: Totals  # the session's
    spent: Totals = field(default_factory=Totals)  # this turn's
    phase: Phase = "starting"
    place: int = 0  # in the built-in model's queue
    answer: str = ""  # the turn's text so far, over all its calls
    reply: Message | None = None  # newer than the stored copy
    call: Call | None = None  # likewise
    edition: int = 0  # rises when the store holds something that `reply` and `call` do not show
    error: ChatError | None = None


class Stopped(Exception):
    """The turn was asked to stop."""


class Feed:
    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.stopped_as: Literal["stopped", "cut"] | None = None
        self.ended = asyncio.Event()
        self._followers: dict[asyncio.Event, deque[tuple[Frame, bool]]] = {}
        self._work: asyncio.Future[Any] | None = None

    def publish(self, *, keep: bool = False, stored: bool = False, **changes: Any) -> None:
        """A slow follower skips to the newest frame, but not past one marked `keep` or before an error."""
        self.frame = replace(self.frame, edition=self.frame.edition + stored, **changes)
        for wake, waiting in self._followers.items():
            if waiting and not waiting[-1][1] and not self.frame.error:
                waiting.pop()
            waiting.append((self.frame, keep))
            wake.set()
        if self.frame.phase == "done":
            self.ended.set()

    def follow(self) -> AsyncGenerator[Frame, None]:
        """The present frame and those after it. It subscribes at once, not at the first read."""
        wake, waiting = asyncio.Event(), deque([(self.frame, True)])
        self._followers[wake] = waiting

        async def frames() -> AsyncGenerator[Frame, None]:
            try:
                while True:
                    while waiting:
                        frame = waiting.popleft()[0]
                        yield frame
                        if frame.phase == "done":
                            return
                    wake.clear()
                    await wake.wait()
            finally:
                del self._followers[wake]

        return frames()

    def stop(self, status: Literal["stopped", "cut"] = "stopped") -> None:
        if self.stopped_as is None:
            self.stopped_as = status
            if self._work:
                self._work.cancel()

    async def unless_stopped(self, work: Awaitable[T]) -> T:
        """Only what is awaited through here is ever cancelled, so Stop cannot interrupt a write."""
        self._work = asyncio.ensure_future(work)
        if self.stopped_as:
            self._work.cancel()
        try:
            return await self._work
        except asyncio.CancelledError:
            if self.stopped_as:
                raise Stopped from None
            raise
