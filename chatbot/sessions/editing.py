"""Changes to a session's messages and title. Each blocks, and is one transaction."""

from dataclasses import replace

from sqlalchemy import Connection

from chatbot.errors import ChatError
from chatbot.files.decoding import storable
from chatbot.memory.planner import Planner
from chatbot.records import Message, Visitor
from chatbot.sessions.attachments import return_to_tray
from chatbot.sessions.changes import SessionChanges
from chatbot.store import attachments, messages, sessions
from chatbot.store.database import Database
from chatbot.turns.fit import require_pins_fit
from chatbot.turns.submit import require_current

MAX_TITLE_CHARS = 200


class SessionEditor:
    def __init__(self, database: Database, changes: SessionChanges, planner: Planner) -> None:
        self._database = database
        self._changes = changes
        self._planner = planner

    def message(self, session_id: str, message_id: int) -> Message:
        with self._database.reading() as connection:
            return _existing(connection, session_id, message_id)

    def rename(self, session_id: str, visitor: Visitor, title: str) -> None:
        title = " ".join(storable(title).split())
        if not 0 < len(title) <= MAX_TITLE_CHARS:
            raise ChatError("service.bad_title", most=MAX_TITLE_CHARS)
        with self._changes.begin(session_id, visitor, idle=False) as (connection, _):
            sessions.touch(connection, session_id, title=title)

    def undo(self, session_id: str, visitor: Visitor, question_id: int) -> Message:
        """Step back to before the last question, which is given back. Its branch stays stored."""
        with self._changes.begin(session_id, visitor) as (connection, _):
            question = _existing(connection, session_id, question_id)
            require_current(connection, session_id, question_id)
            messages.leave(connection, session_id, question.position - 1)
            return_to_tray(connection, session_id, question)
            return question

    def switch(self, session_id: str, visitor: Visitor, question_id: int, seen: int | None) -> None:
        """Go to another version of a question, or back to one that was undone."""
        with self._changes.begin(session_id, visitor) as (connection, _):
            require_current(connection, session_id, seen)
            question = messages.reachable_question(connection, session_id, question_id)
            if question is None:
                raise ChatError("service.no_such_message")
            messages.enter(connection, session_id, question)
            attachments.follow_branch(connection, session_id)

    def pin(self, session_id: str, visitor: Visitor, message_id: int, pinned: bool) -> None:
        _, config = self._planner.load(session_id)
        with self._changes.begin(session_id, visitor, idle=False) as (connection, _):
            chosen = _existing(connection, session_id, message_id)
            if pinned:
                if chosen.role == "tool" or not (chosen.active and chosen.sendable):
                    raise ChatError("service.no_such_message")
                others = (each for each in messages.pinned(connection, session_id) if each.id != message_id)
                require_pins_fit([*others, chosen], config)
            messages.save(connection, [(session_id, replace(chosen, pinned=pinned))], "pinned")


def _existing(connection: Connection, session_id: str, message_id: int) -> Message:
    found = messages.get(connection, session_id, message_id)
    if found is None:
        raise ChatError("service.no_such_message")
    return found
