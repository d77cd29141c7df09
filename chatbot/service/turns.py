"""Sending a message, stopping its turn, and seeing what sending would do."""

from collections.abc import Callable
from typing import Any, TypeVar

from chatbot.memory.compaction import Scope
from chatbot.memory.planner import Planner
from chatbot.models.servers import Servers
from chatbot.records import JsonObject, Visitor
from chatbot.service.base import UseCases
from chatbot.turns import approval
from chatbot.turns.draft import Draft, Drafts, Preview
from chatbot.turns.manager import TurnManager, TurnStates

T = TypeVar("T")


class TurnUseCases(UseCases):
    _turns: TurnManager
    _drafts: Drafts
    _planner: Planner
    _provider: Servers

    async def send(
        self,
        session_id: str,
        visitor: Visitor,
        text: str | None,
        replaces: int | None = None,
        seen: int | None = None,
        attended: bool = False,
    ) -> TurnStates:
        """Store the message and start its turn, which goes on whether or not anyone follows it.

        `seen` is the `last_question` of the snapshot that the sender was looking at. `attended` says that the
        sender can be asked to allow a tool call. With no text, it is a Retry of the question `replaces`.
        """
        await self.start()
        with self._refusals.noting(visitor.id):
            return await self._turns.send(session_id, visitor, text, replaces, seen, attended)

    async def compact(self, session_id: str, visitor: Visitor, scope: Scope = "all") -> TurnStates | None:
        """None when nothing is old enough to compact."""
        await self.start()
        with self._refusals.noting(visitor.id):
            return await self._turns.compact(session_id, visitor, scope)

    async def answer_tool_call(self, session_id: str, result_id: int, allowed: bool) -> None:
        await self._database.write(approval.answer, session_id, result_id, allowed)

    async def stop(self, session_id: str) -> None:
        """Returns once the turn has ended, in whichever process it runs."""
        await self.start()
        await self._turns.stop(session_id)

    async def draft(self, session_id: str, visitor: Visitor, text: str, replaces: int | None = None) -> Draft:
        """Someone is typing, so a connection to their model's server is made ready too."""
        draft = await self._run_for_session(self._drafts.price, session_id, visitor, text, replaces)
        if text and not draft.refusal:
            self._provider.server_of(draft.model).connect_ahead(draft.model)
        return draft

    async def preview(self, session_id: str, text: str, replaces: int | None = None) -> Preview:
        return await self._run_for_session(self._drafts.preview, session_id, text, replaces)

    async def exact_request(
        self, session_id: str, visitor: Visitor, text: str, replaces: int | None = None
    ) -> JsonObject:
        return await self._run_for_session(self._drafts.body, session_id, visitor, text, replaces)

    async def prepare_recall(self, session_id: str) -> None:
        await self._run_for_session(self._planner.warm, session_id)

    async def _run_for_session(self, work: Callable[..., T], session_id: str, *args: Any) -> T:
        await self.start()
        return await self._planner.run_for_session(work, session_id, *args)
