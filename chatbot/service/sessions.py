"""Reading, editing and erasing sessions."""

import math
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing

from chatbot.errors import NotYoursError
from chatbot.files.decoding import storable
from chatbot.records import Call, Message, Session, Visitor
from chatbot.service.base import UseCases
from chatbot.sessions.editing import SessionEditor
from chatbot.sessions.erasing import Eraser
from chatbot.sessions.snapshot import Snapshot, SnapshotReader
from chatbot.store import ledger, sessions, transfer
from chatbot.turns.manager import TurnManager

LISTED_SESSIONS = 200


class SessionUseCases(UseCases):
    _turns: TurnManager
    _snapshots: SnapshotReader
    _editor: SessionEditor
    _eraser: Eraser
    _erase_listeners: list[Callable[[Sequence[str]], None]]

    async def watch(
        self, session_id: str, visitor: Visitor, pages: int = 0, call_pages: int = 1
    ) -> AsyncGenerator[Snapshot, None]:
        """The session now, then each change until no turn is running."""
        await self.start()
        async with aclosing(self._snapshots.watch(session_id, visitor, pages, call_pages)) as snapshots:
            async for snapshot in snapshots:
                _require_open(snapshot.session, visitor)
                yield snapshot

    async def require_access(self, session_id: str, visitor: Visitor) -> None:
        """Comes before any use case that takes a session's id and no visitor."""
        _require_open(await self._database.read_briefly(sessions.get, session_id), visitor)

    async def snapshot(self, session_id: str, visitor: Visitor, call_pages: int = 1) -> Snapshot:
        async with aclosing(self.watch(session_id, visitor, 0, call_pages)) as snapshots:
            return await self._snapshots.with_recall(await anext(snapshots))

    async def history(self, session_id: str) -> list[Message]:
        await self.start()
        return await self._snapshots.history(session_id)

    async def ledger(self, session_id: str) -> list[Call]:
        return await self._database.read(ledger.everything, session_id)

    async def count_calls(self, session_id: str) -> int:
        return await self._database.read(sessions.count_calls, session_id)

    async def message(self, session_id: str, message_id: int) -> Message:
        return await self._run(self._editor.message, session_id, message_id)

    async def exists(self, session_id: str) -> bool:
        return bool((await self._database.read(sessions.get, session_id)).revision)

    async def stored_bytes(self, session_id: str) -> int:
        return (await self._database.read(sessions.get, session_id)).stored_bytes

    async def measure_texts(self, session_id: str, measure: Callable[[str], int]) -> int:
        """The sum over its texts, which are read a few at a time."""
        return await self._database.read(
            lambda connection: sum(map(measure, transfer.texts(connection, session_id)))
        )

    async def list_sessions(self, visitor: Visitor, search: str = "") -> list[tuple[Session, int]]:
        """The visitor's own, each with its total."""
        owners = self._session_owners(visitor)
        return await self._database.read(sessions.listed, owners, storable(search), LISTED_SESSIONS)

    async def list_all_sessions(self, search: str = "") -> list[tuple[Session, int]]:
        """Everyone's, for the owner."""
        return await self._database.read(sessions.listed, None, storable(search))

    async def rename(self, session_id: str, visitor: Visitor, title: str) -> None:
        await self._run(self._editor.rename, session_id, visitor, title)

    async def undo(self, session_id: str, visitor: Visitor, question_id: int) -> Message:
        return await self._run(self._editor.undo, session_id, visitor, question_id)

    async def switch_branch(
        self, session_id: str, visitor: Visitor, question_id: int, seen: int | None = None
    ) -> None:
        await self._run(self._editor.switch, session_id, visitor, question_id, seen)

    async def pin(self, session_id: str, visitor: Visitor, message_id: int, pinned: bool) -> None:
        await self._run(self._editor.pin, session_id, visitor, message_id, pinned)

    async def delete(self, *session_ids: str) -> None:
        await self.start()
        for session_id in session_ids:
            await self._turns.stop(session_id)
        await self._erase(session_ids)

    def on_erase(self, listener: Callable[[Sequence[str]], None]) -> None:
        """It is called on the event loop, with the ids of sessions that were just erased."""
        self._erase_listeners.append(listener)

    async def _erase(self, session_ids: Sequence[str], idle_since: float = math.inf) -> None:
        await self._run(self._eraser.erase, session_ids, idle_since)
        for listener in self._erase_listeners:
            listener(session_ids)


def _require_open(session: Session, visitor: Visitor) -> None:
    if not sessions.is_open_to(session, visitor):
        raise NotYoursError()
