"""Queued calls' answers, until their callers collect them: counted in bytes, and kept only for a while."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field

from starlette.requests import Request

from chatbot.errors import OverloadError
from chatbot.locales import preferred_language
from chatbot.server.memory_limit import SMALL_BYTES, MemoryClaim
from chatbot.server.resource_limits import ResourceLimits
from chatbot.ui.gradio_internals import StreamFormat

KEPT_SECONDS = 120
SAFE_SECONDS = 5  # a small answer is not dropped to make room before its caller can have come for it
MOST_RUNNING = 500  # of one party's calls, in public
EMPTY_BYTES = 20_000  # a mailbox, or a running call, before it holds anything
FRAME_BYTES = 100
SILENT_SECONDS = 15  # after which a proxy is shown that the stream lives


@dataclass(eq=False, slots=True)
class Mailbox:
    """The frames of one tab's or one client's calls."""

    key: str
    claim: MemoryClaim
    frames: asyncio.Queue[bytes] = field(default_factory=asyncio.Queue)
    running: dict[str, Request] = field(default_factory=dict)  # by call id
    calls: set[str] = field(default_factory=set)  # with anything left to collect
    sessions: dict[str, bool] = field(default_factory=dict)  # whose text it holds, and if each was stored
    readers: int = 0
    used_at: float = 0.0

    def idle_for(self, seconds: float) -> bool:
        return not (self.running or self.readers) and time.monotonic() - self.used_at >= seconds


class Mailboxes:
    """The queue's `Outbox`. Belongs to the event loop."""

    def __init__(self, resources: ResourceLimits) -> None:
        self._resources = resources
        self._boxes: dict[str, Mailbox] = {}  # the oldest first
        self._by_call: dict[str, Mailbox] = {}
        self._running: Counter[str] = Counter()
        resources.memory.reclaim = self._reclaim

    # For the queue

    def admit(self, request: Request) -> None:
        claim = request.state.claim
        if self._running[claim.party] >= MOST_RUNNING and self._resources.is_public():
            raise self._resources.memory.refusal(claim, "door.too_many_calls")
        claim.grow(2 * EMPTY_BYTES)

    def begin(self, key: str, call_id: str, request: Request) -> None:
        """The call takes over its request's claim on memory, and a new mailbox gets a part of that."""
        claim = request.state.claim
        box = self._boxes.pop(key, None) or Mailbox(key, claim.handed_on(EMPTY_BYTES))
        request.state.claim = claim.handed_on(claim.size)
        self._boxes[key] = self._by_call[call_id] = box
        box.running[call_id] = request
        box.calls.add(call_id)
        self._running[claim.party] += 1

    def backlog(self, call_id: str) -> int | None:
        box = self._by_call.get(call_id)
        return box.frames.qsize() if box and call_id in box.running else None

    def put(self, call_id: str, frame: bytes, last: bool) -> str | None:
        box = self._by_call[call_id]
        request = box.running[call_id]
        claim = request.state.claim
        if claim.session_id:
            box.sessions[claim.session_id] = claim.stored or box.sessions.get(claim.session_id, False)
        if last:
            claim.release()
        try:
            box.claim.grow(len(frame) + FRAME_BYTES)
        except OverloadError as error:
            return error.sentence(preferred_language(request.headers))
        self._deliver(box, call_id, frame, last)
        return None

    def cut_short(self, call_id: str, frame: bytes) -> None:
        box = self._by_call[call_id]
        self._resources.memory.change(box.claim, len(frame) + FRAME_BYTES)
        self._deliver(box, call_id, frame, last=True)

    def done(self, request: Request) -> None:
        request.state.claim.release()
        self._running -= Counter([request.state.claim.party])

    # For those who collect

    def find(self, key: str) -> Mailbox | None:
        """By a call's id, or by the name that its caller gave the mailbox."""
        return self._by_call.get(key) or self._boxes.get(key)

    async def collect(self, box: Mailbox, silence: bytes, closing: bytes) -> AsyncIterator[bytes]:
        """Every frame, until no call is left running. A reader who leaves sooner gives the rest up."""
        box.readers += 1
        try:
            while self._boxes.get(box.key) is box:
                try:
                    async with asyncio.timeout(SILENT_SECONDS):
                        frame = await box.frames.get()
                except TimeoutError:
                    yield silence
                    continue
                yield frame
                box.claim.shrink(len(frame) + FRAME_BYTES)
                del frame
                if not box.running and box.frames.empty():
                    self._forget_calls(box)
                    yield closing
                    return
        finally:
            box.readers -= 1
            box.used_at = time.monotonic()
            # An empty one stays if it has a name, as its tab may yet open it for a call already answered.
            if not box.readers and (box.calls or not closing):
                self.drop(box)

    def cancel(self, call_id: str) -> None:
        """Gradio's own would cancel the task, and so free a claim on memory that a thread still uses."""
        if (box := self._by_call.get(call_id)) and (request := box.running.get(call_id)):
            self.cut_short(call_id, StreamFormat.of(request).ended(call_id))

    def drop(self, box: Mailbox) -> None:
        if self._boxes.get(box.key) is box:
            del self._boxes[box.key]
            self._forget_calls(box)
            box.claim.release()
            box.running.clear()

    def forget(self, session_ids: Sequence[str]) -> None:
        """These sessions were deleted."""
        gone = set(session_ids)
        for box in [
            box for box in self._boxes.values() if not (box.readers or gone.isdisjoint(box.sessions))
        ]:
            self.drop(box)

    async def keep_expiring(self) -> None:
        while True:
            await asyncio.sleep(SAFE_SECONDS)
            for box in [box for box in self._boxes.values() if box.idle_for(KEPT_SECONDS)]:
                self.drop(box)

    def _deliver(self, box: Mailbox, call_id: str, frame: bytes, last: bool) -> None:
        box.frames.put_nowait(frame)
        if last:
            del box.running[call_id]
            box.used_at = time.monotonic()

    def _reclaim(self, party: str | None) -> bool:
        """Drop this party's oldest uncollected answer, or else that of whoever holds the most."""
        spare = (
            box
            for box in self._boxes.values()
            if party in (None, box.claim.party)
            and box.idle_for(SAFE_SECONDS if box.claim.size <= SMALL_BYTES else 0)
        )
        held = self._resources.memory.held
        by_share = max(spare, key=lambda box: held[box.claim.party], default=None) if party is None else None
        if box := by_share or next(spare, None):
            self.drop(box)
        return box is not None

    def _forget_calls(self, box: Mailbox) -> None:
        for call_id in box.calls:
            del self._by_call[call_id]
        box.calls.clear()
        box.sessions.clear()
