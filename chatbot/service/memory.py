"""A visitor's own changes to the summary."""

from chatbot.records import Visitor
from chatbot.service.base import UseCases
from chatbot.sessions.summaries import MemoryOffers, SummaryEditor


class MemoryUseCases(UseCases):
    _summaries: SummaryEditor

    async def edit_summary(
        self, session_id: str, visitor: Visitor, summary: str, seen: int | None = None
    ) -> None:
        """`seen` is the id of the summary that the visitor was looking at."""
        await self._run(self._summaries.edit, session_id, visitor, summary, seen)

    async def undo_summary(self, session_id: str, visitor: Visitor, seen: int | None = None) -> None:
        await self._run(self._summaries.undo, session_id, visitor, seen)

    async def restore_summary(self, session_id: str, visitor: Visitor, compaction_id: int) -> None:
        await self._run(self._summaries.restore, session_id, visitor, compaction_id)

    async def memory_offers(self, session_id: str) -> MemoryOffers:
        return await self._run(self._summaries.offers, session_id)
