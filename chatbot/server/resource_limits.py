"""Each caller's share of this process: memory, worker threads, and how often they may ask for costly work."""

import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Literal

from chatbot.billing.budget import VISITORS_PER_ADDRESS
from chatbot.errors import OverloadError
from chatbot.people.fair_queue import FairQueue
from chatbot.records import Visitor
from chatbot.server.memory_limit import MemoryLimit
from chatbot.server.rates import Rate
from chatbot.service import Service

Work = Literal["draft", "preview", "history", "export", "link"]

A_MINUTE: dict[Work, int] = {"draft": 1_200, "preview": 120, "history": 120, "export": 30, "link": 10}
# The most memory that reading a whole session takes, for each stored byte of plain text.
# A preview is no larger than a window, but its answer too must know that the session was stored.
WEIGHTS: dict[Work, float] = {"preview": 0, "history": 3, "export": 4}
# An answer writes these as two bytes each, and the rest as six.
_SHORT_ESCAPES = b'"\\\b\f\n\r\t'
_LONG_ESCAPES = bytes(set(range(32)) - set(_SHORT_ESCAPES))
_LINE_ENDS = "\x85\u2028\u2029"


class ResourceLimits:
    def __init__(self, service: Service, megabytes: int) -> None:
        self._service = service
        self.memory = MemoryLimit(megabytes, self.is_public, service.note_refusal)
        self._rate = Rate(60)
        self._fair_queue = FairQueue(each=2, in_all=4)  # of the store's eight threads

    def is_public(self) -> bool:
        return self._service.is_public()

    def count(self, work: Work, visitor: Visitor) -> None:
        bursts = {f"{work} {visitor.id}": A_MINUTE[work]}
        if visitor.address:
            bursts[f"{work} {visitor.address}"] = A_MINUTE[work] * VISITORS_PER_ADDRESS
        if self.is_public() and (seconds := self._rate.take(bursts)):
            error = OverloadError("door.too_often", seconds=seconds)
            self._service.note_refusal(visitor.id, error)
            raise error

    @asynccontextmanager
    async def costly(
        self, work: Work, request: Any, session_id: str, visitor: Visitor
    ) -> AsyncIterator[None]:
        """Counts the work, claims its memory and waits for a thread. `request` is Starlette's or Gradio's."""
        claim = request.state.claim
        self.count(work, visitor)
        if work in WEIGHTS:
            stored = await self._service.stored_bytes(session_id)
            claim.stored = bool(stored)
            claim.grow(round(stored * WEIGHTS[work]))
        async with self.thread(request):
            if WEIGHTS.get(work):
                claim.grow(await self._service.measure_texts(session_id, _beyond_plain))
            yield

    def thread(self, request: Any) -> AbstractAsyncContextManager[None]:
        return self._fair_queue.taken(request.state.claim.party)


def _beyond_plain(text: str) -> int:
    """What a text's characters add: escapes, in the JSON and again in its frame, and a wide copy."""
    data = text.encode()
    short, long = (len(data) - len(data.translate(None, each)) for each in (_SHORT_ESCAPES, _LONG_ESCAPES))
    escapes = short + 5 * long
    if text.isascii():
        return 2 * escapes
    escapes += 4 * sum(map(text.count, _LINE_ENDS))
    return 2 * escapes + sys.getsizeof(text)  # one emoji gives every character four bytes
