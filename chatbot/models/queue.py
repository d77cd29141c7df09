"""One call at a time, in order of arrival, and everyone who waits knows their place."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from chatbot.errors import ChatError


class Queue:
    def __init__(self, size: int) -> None:
        self._size = size
        self._line: list[asyncio.Event] = []  # the first is running

    @asynccontextmanager
    async def slot(self, on_place: Callable[[int], None]) -> AsyncIterator[None]:
        if len(self._line) > self._size:
            raise ChatError("models.queue_full", size=self._size)
        moved = asyncio.Event()
        self._line.append(moved)
        try:
            while place := self._line.index(moved):
                moved.clear()
                on_place(place)
                await moved.wait()
            on_place(0)
            yield
        finally:
            place = self._line.index(moved)
            del self._line[place]
            for behind in self._line[place:]:
                behind.set()
