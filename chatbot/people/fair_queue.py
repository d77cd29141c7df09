"""Keeps one caller's slow work from taking every worker thread."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary


class FairQueue:
    def __init__(self, each: int, in_all: int) -> None:
        self._each = each
        self._all = asyncio.Semaphore(in_all)
        self._own: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def taken(self, party: str) -> AsyncIterator[None]:
        """A party waits in its own line first, so its backlog is never ahead of anyone else."""
        async with self._own.setdefault(party, asyncio.Semaphore(self._each)), self._all:
            yield
