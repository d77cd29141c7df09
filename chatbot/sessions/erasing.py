"""Erases sessions for good, even when the disk is full. It blocks."""

from collections.abc import Sequence

from chatbot.errors import BusyError, DatabaseFullError
from chatbot.memory.planner import Planner
from chatbot.store import leases, sessions
from chatbot.store.database import Database


class Eraser:
    def __init__(self, database: Database, planner: Planner) -> None:
        self._database = database
        self._planner = planner

    def erase(self, session_ids: Sequence[str], idle_since: float) -> None:
        for session_id in session_ids:
            try:
                self._erase(session_id, idle_since, in_steps=False)
            except DatabaseFullError:
                # Deleting writes too, so it borrows the space kept for this, a little at a time.
                with self._database.spare_space():
                    while self._erase(session_id, idle_since, in_steps=True):
                        self._database.scrub()
                    self._database.scrub()
        self._database.scrub()

    def _erase(self, session_id: str, idle_since: float, in_steps: bool) -> bool:
        """Says whether any of it is left to erase."""
        with self._database.writing() as connection:
            sessions.touch(connection, session_id)
            if leases.of_session(connection, session_id):
                raise BusyError()
            session = sessions.get(connection, session_id)
            if session.updated < idle_since:
                if in_steps and sessions.erase_some(connection, session_id):
                    return True
                sessions.erase(connection, session)
        self._planner.forget(session)
        return False
