"""What every group of use cases has. Each group declares the other parts that it needs."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from chatbot.billing.budget import Budget
from chatbot.people.refusals import RefusalLog
from chatbot.records import TERMINAL, Visitor
from chatbot.settings import Settings
from chatbot.store.database import Database
from chatbot.turns.heartbeat import Heartbeat

T = TypeVar("T")


class UseCases:
    _settings: Settings
    _database: Database
    _budget: Budget
    _heartbeat: Heartbeat
    _refusals: RefusalLog
    _started: asyncio.Future[None] | None = None
    _reachable = False

    async def start(self) -> None:
        if self._started is None:
            self._started = asyncio.ensure_future(self._heartbeat.start())
        if not self._started.done():
            await asyncio.shield(self._started)

    def is_alone(self) -> bool:
        """Nobody but the owner can reach the app."""
        return not (self._reachable or self._budget.public)

    def _session_owners(self, visitor: Visitor) -> list[str]:
        """Someone alone with the app also owns what was imported from the terminal."""
        return [visitor.id, TERMINAL.id] if self.is_alone() else [visitor.id]

    async def _run(self, work: Callable[..., T], *args: Any) -> T:
        await self.start()
        return await self._database.run(work, *args)
