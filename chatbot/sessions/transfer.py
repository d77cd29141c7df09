"""Sessions in and out. An import is all or nothing, and touches no budget. Everything here blocks."""

import io
import json
from typing import Any, Literal

from chatbot.errors import ChatError
from chatbot.files import export, reports
from chatbot.files.export import SessionExport
from chatbot.files.message_lists import read_messages, read_system_prompt
from chatbot.locales import Language
from chatbot.memory.planner import Planner
from chatbot.models.config import ConfigResolver
from chatbot.options import SessionOptions
from chatbot.records import Message, Visitor
from chatbot.sessions.attachments import MAX_FILES
from chatbot.sessions.changes import SessionChanges
from chatbot.sessions.editing import MAX_TITLE_CHARS, require_pins_fit
from chatbot.store import attachments, compactions, ledger, messages, sessions
from chatbot.store.database import Database
from chatbot.turns.question import title_of

ExportFormat = Literal["json", "markdown", "csv"]


class Transfer:
    def __init__(
        self, database: Database, changes: SessionChanges, planner: Planner, resolver: ConfigResolver
    ) -> None:
        self._database = database
        self._changes = changes
        self._planner = planner
        self._resolver = resolver

    def import_document(self, session_id: str, visitor: Visitor, document: object) -> None:
        """Our own export, or a plain list of messages."""
        if export.is_ours(document):
            self._store(session_id, visitor, export.from_document(document))
        else:
            self.import_messages(session_id, visitor, read_messages(document), read_system_prompt(document))

    def import_messages(
        self, session_id: str, visitor: Visitor, said: list[Message], system_prompt: str | None = None
    ) -> None:
        messages.chain(None, said, 0)
        title = title_of(next((message for message in said if message.role == "user"), said[0]))
        options = SessionOptions.checked({"system_prompt": system_prompt}).stored()
        self._store(session_id, visitor, SessionExport(title, options, said, [], [], []))

    def read(self, session_id: str) -> SessionExport:
        with self._database.reading() as connection:
            session = sessions.get(connection, session_id)
            return SessionExport(
                session.title,
                session.options,
                messages.everything(connection, session_id),
                compactions.everything(connection, session_id),
                ledger.everything(connection, session_id),
                attachments.everything(connection, session_id),
            )

    def document(self, session_id: str) -> dict[str, Any]:
        return export.to_document(self.read(session_id))

    def export(self, session_id: str, form: ExportFormat, language: Language = "en") -> bytes:
        if form == "json":
            # Piece by piece: `dumps` would hold the interpreter, and so every stream, until it was done.
            out = io.BytesIO()
            out.writelines(
                map(str.encode, json.JSONEncoder(ensure_ascii=False).iterencode(self.document(session_id)))
            )
            return out.getvalue()
        with self._database.reading() as connection:
            if form == "csv":
                return reports.usage_csv(ledger.everything(connection, session_id))
            title, branch = (
                sessions.get(connection, session_id).title,
                messages.branch(connection, session_id),
            )
        return reports.markdown(title, branch, language).encode()

    def _store(self, session_id: str, visitor: Visitor, given: SessionExport) -> None:
        if len(given.files) > MAX_FILES:
            raise ChatError("service.too_many_files", most=MAX_FILES)
        pins = [message for message in given.messages if message.pinned and message.active]
        require_pins_fit(pins, self._resolver.resolve(SessionOptions(**given.options), ()))
        size = sum(map(messages.size, given.messages)) + sum(map(attachments.size, given.files))
        size += sum(messages.ROW_BYTES + len(made.summary.encode()) for made in given.compactions)
        extra = sum(messages.ROW_BYTES + len(call.model.encode()) for call in given.calls) + len(
            str(given.options).encode()
        )
        with self._changes.begin(session_id, visitor, size + extra) as (connection, session):
            if session.last_id:
                raise ChatError("service.not_empty")
            messages.put(connection, session_id, given.messages)
            compactions.add(connection, session_id, given.compactions)
            ledger.restore(connection, session_id, given.calls)
            attachments.add(connection, session_id, given.files)
            title = " ".join(given.title.split())[:MAX_TITLE_CHARS]
            sessions.touch(
                connection, session_id, extra, title=title, options=session.options | given.options
            )
        self._planner.current(session_id)  # counts it, so that lists show its context
