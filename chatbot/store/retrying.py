"""Writes that must happen: what the store refuses now is tried again until it takes."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from chatbot.errors import StoreError
from chatbot.store.database import Database

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Pending:
    error: StoreError
    writes: deque[tuple[Callable[..., object], tuple[Any, ...]]] = field(default_factory=deque)


class RetryingWriter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._pending: dict[object, _Pending] = {}  # by the task, which is the turn, that asked
        self._flushing = asyncio.Lock()

    @property
    def behind(self) -> bool:
        return bool(self._pending)

    async def write(self, change: Callable[..., object], *args: Any) -> None:
        """Raises StoreError if the write has to wait for `flush`.

        A turn's writes keep their order: ended before its reply was saved, a turn would lose that reply.
        """
        turn = asyncio.current_task()
        if turn not in self._pending:
            try:
                await self._database.write_briefly(change, *args)
                return
            except StoreError as error:
                self._pending[turn] = _Pending(error)
        self._pending[turn].writes.append((change, args))
        raise self._pending[turn].error

    async def flush(self) -> None:
        async with self._flushing:
            for turn, pending in list(self._pending.items()):
                while pending.writes:
                    change, args = pending.writes[0]
                    try:
                        await self._database.write(change, *args)
                    except StoreError:
                        # To the back, so that it holds up no other.
                        self._pending[turn] = self._pending.pop(turn)
                        return
                    except Exception:
                        log.exception("Could not save the end of a turn")
                    pending.writes.popleft()
                del self._pending[turn]
