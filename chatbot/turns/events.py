"""What a running turn tells its followers. A turn belongs to the server; pages and clients only watch."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from chatbot.errors import ChatError
from chatbot.locales import Notice
from chatbot.memory.planner import ContextSize
from chatbot.models.cancellation import StopSignal
from chatbot.records import Call, Message, Totals

Phase = Literal[
    "starting", "loading", "queued", "compacting", "waiting", "retrying", "replying", "tools", "done"
]


@dataclass(frozen=True, slots=True)
class TurnState:
    context: ContextSize
    totals: Totals  # the session's
    spent: Totals = field(default_factory=Totals)  # this turn's
    phase: Phase = "starting"
    place: int = 0  # in the built-in model's queue
    answer: str = ""  # the turn's text so far, over all its calls
    reply: Message | None = None  # newer than the stored copy
    call: Call | None = None  # likewise
    store_version: int = 0  # rises when the store holds something that `reply` and `call` do not show
    error: ChatError | None = None
    answered: bool = False  # the session is free again, and only a summary is still being written


class TurnStream:
    def __init__(self, state: TurnState) -> None:
        self.state = state
        self.stop = StopSignal()
        self._noted: dict[str, ChatError] = {}
        self.attended = False  # someone on the page can be asked to allow a tool call
        self.begun = asyncio.Event()  # there is more to show than the question
        self.freed = asyncio.Event()  # the session can take its next turn
        self.ended = asyncio.Event()
        self._followers: dict[asyncio.Event, deque[tuple[TurnState, bool]]] = {}

    def publish(self, *, keep: bool = False, stored: bool = False, **changes: Any) -> None:
        """A slow follower skips to the newest state, but not past one marked `keep` or before an error."""
        self.state = replace(self.state, store_version=self.state.store_version + stored, **changes)
        for wake, waiting in self._followers.items():
            if waiting and not waiting[-1][1] and not self.state.error:
                waiting.pop()
            waiting.append((self.state, keep))
            wake.set()
        if self.state.phase not in ("starting", "waiting"):
            self.begun.set()
        if self.state.answered or self.state.phase == "done":
            self.freed.set()
        if self.state.phase == "done":
            self.ended.set()

    def note(self, cause: ChatError) -> None:
        """Something that the user should know of this turn. It is stored when the turn ends."""
        self._noted[cause.key] = cause

    def notices(self, error: ChatError | None) -> list[Notice]:
        """Each once, and the turn's error last."""
        noted = self._noted | ({error.key: error} if error else {})
        return [cause.as_notice() for cause in noted.values()]

    def follow(self) -> AsyncGenerator[TurnState, None]:
        """The present state and those after it. It subscribes at once, not at the first read."""
        wake, waiting = asyncio.Event(), deque([(self.state, True)])
        self._followers[wake] = waiting

        async def states() -> AsyncGenerator[TurnState, None]:
            try:
                while True:
                    while waiting:
                        state = waiting.popleft()[0]
                        yield state
                        if state.phase == "done":
                            return
                    wake.clear()
                    await wake.wait()
            finally:
                del self._followers[wake]

        return states()
