"""The transaction in which a session is changed: it locks the session and checks the limits."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection

from chatbot.billing.budget import Budget, payer
from chatbot.errors import BusyError, ChatError
from chatbot.records import Session, Visitor
from chatbot.store import leases, sessions
from chatbot.store.database import Database


class SessionChanges:
    def __init__(self, database: Database, budget: Budget) -> None:
        self._database = database
        self._budget = budget

    @contextmanager
    def begin(
        self, session_id: str, visitor: Visitor, stores: int = 0, idle: bool = True
    ) -> Iterator[tuple[Connection, Session]]:
        """Only a change that stores something may create the session, or be refused for lack of storage."""
        with self._database.writing() as connection:
            session = sessions.claim(connection, session_id, visitor)
            if session.revision == 1 and not stores:
                raise ChatError("service.empty_session")
            if idle and leases.get(connection, session_id):
                raise BusyError()
            if stores:
                self._budget.admit_bytes(connection, payer(session, visitor), stores)
            yield connection, session

    def admit(self, session_id: str, visitor: Visitor) -> None:
        """Count a request before costly work, such as reading an upload, that may end without any change."""
        with self._database.writing() as connection:
            self._budget.admit_request(connection, payer(sessions.get(connection, session_id), visitor))
