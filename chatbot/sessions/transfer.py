"""Sessions out. A file is written to the disk a record at a time, and has no name there. All of it blocks."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import IO, Any, Literal

from sqlalchemy import Connection

from chatbot.errors import ChatError
from chatbot.files import export, reports
from chatbot.files.attachments import clean_name
from chatbot.files.imports import digest
from chatbot.locales import Language
from chatbot.records import Call, JsonObject, Session
from chatbot.store import sessions, transfer
from chatbot.store.database import Database

ExportFormat = Literal["json", "markdown", "csv"]

_EXTENSIONS = {"json": "json", "markdown": "md", "csv": "csv"}
_NAME_CHARS = 60


@dataclass(frozen=True, slots=True)
class ExportFile:
    name: str
    file: IO[bytes]  # at its start; closing it deletes it


class Transfer:
    def __init__(self, database: Database, hide_system_prompt: bool) -> None:
        self._database = database
        self._hidden = {"system_prompt"} if hide_system_prompt else set()

    def document(self, session_id: str) -> JsonObject:
        with self._database.reading() as connection:
            head = self._head(sessions.get(connection, session_id))
            return export.to_document(head, _parts(connection, session_id))

    def export(self, session_id: str, form: ExportFormat, language: Language = "en") -> ExportFile:
        with self._database.reading() as connection:
            session = sessions.get(connection, session_id)
            if form == "json":
                pieces = export.to_json(self._head(session), _parts(connection, session_id))
            elif form == "csv":
                pieces = reports.usage_csv(transfer.records(connection, session_id, Call))
            else:
                pieces = reports.markdown(session.title, transfer.branch(connection, session_id), language)
            stem = session.title.replace("/", "_").replace("\\", "_")[:_NAME_CHARS].strip(" .…")
            return _written(clean_name(f"{stem or 'metered-chat'}.{_EXTENSIONS[form]}"), pieces)

    def export_all(self, owners: Sequence[str]) -> ExportFile:
        """A JSON list of their sessions, oldest first."""
        return _written(f"metered-chat-{date.today()}.json", self._all(owners))

    def _all(self, owners: Sequence[str]) -> Iterator[str]:
        with self._database.reading() as connection:
            yield "["
            for index, (session, _) in enumerate(reversed(sessions.listed(connection, owners))):
                yield ",\n" if index else ""
                # Not the id itself, which would let whoever gets the file into the session.
                head = self._head(session) | {"origin": digest([session.id])}
                yield from export.to_json(head, _parts(connection, session.id))
            yield "]"

    def _head(self, session: Session) -> JsonObject:
        options = {name: value for name, value in session.options.items() if name not in self._hidden}
        return {
            "title": session.title,
            "options": options,
            "created": session.created,
            "updated": session.updated,
        }


def _parts(connection: Connection, session_id: str) -> dict[str, Iterator[Any]]:
    return {part: transfer.records(connection, session_id, kind) for part, kind in export.PARTS.items()}


def _written(name: str, pieces: Iterable[str]) -> ExportFile:
    try:
        file = tempfile.TemporaryFile()  # noqa: SIM115  (the caller closes it)
        file.writelines(map(str.encode, pieces))
        file.seek(0)
    except OSError:
        raise ChatError("files.no_disk") from None
    return ExportFile(name, file)
