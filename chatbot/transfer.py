"""Sessions in and out. An import is all or nothing, and touches no budget. Everything here blocks."""

import io
import json
from typing import Any, Literal

from chatbot.asking import title_of
from chatbot.core import Core
from chatbot.editing import MAX_FILES, MAX_TITLE_CHARS, changing, require_pins_fit
from chatbot.errors import ChatError
from chatbot.files import export, reports
from chatbot.files.export import Whole
from chatbot.files.message_lists import read_messages, read_system_prompt
from chatbot.locales import Language
from chatbot.options import Options
from chatbot.records import Message, Visitor
from chatbot.store import attachments, compactions, ledger, messages, sessions

Form = Literal["json", "markdown", "csv"]


def import_document(core: Core, session_id: str, visitor: Visitor, document: object) -> None:
    """Our own export, or a plain list of messages."""
    if export.is_ours(document):
        _store(core, session_id, visitor, export.from_document(document))
    else:
        import_messages(core, session_id, visitor, read_messages(document), read_system_prompt(document))


def import_messages(
    core: Core, session_id: str, visitor: Visitor, said: list[Message], system_prompt: str | None = None
) -> None:
    messages.chain(None, said, 0)
    title = title_of(next((message for message in said if message.role == "user"), said[0]))
    options = Options.checked({"system_prompt": system_prompt}).stored()
    _store(core, session_id, visitor, Whole(title, options, said, [], [], []))


def whole(core: Core, session_id: str) -> Whole:
    with core.database.reading() as connection:
        session = sessions.get(connection, session_id)
        return Whole(
            session.title,
            session.options,
            messages.everything(connection, session_id),
            compactions.everything(connection, session_id),
            ledger.everything(connection, session_id),
            attachments.everything(connection, session_id),
        )


def document(core: Core, session_id: str) -> dict[str, Any]:
    return export.to_document(whole(core, session_id))


def exported(core: Core, session_id: str, form: Form, language: Language = "en") -> bytes:
    if form == "json":
        # Piece by piece: `dumps` would hold the interpreter, and so every stream, until it was done.
        out = io.BytesIO()
        out.writelines(
            map(str.encode, json.JSONEncoder(ensure_ascii=False).iterencode(document(core, session_id)))
        )
        return out.getvalue()
    with core.database.reading() as connection:
        if form == "csv":
            return reports.usage_csv(ledger.everything(connection, session_id))
        title, branch = sessions.get(connection, session_id).title, messages.branch(connection, session_id)
    return reports.markdown(title, branch, language).encode()


def _store(core: Core, session_id: str, visitor: Visitor, given: Whole) -> None:
    if len(given.files) > MAX_FILES:
        raise ChatError("service.too_many_files", most=MAX_FILES)
    pins = [message for message in given.messages if message.pinned and message.active]
    require_pins_fit(pins, core.shaper.shape(Options(**given.options), ()))
    size = sum(map(messages.size, given.messages)) + sum(map(attachments.size, given.files))
    size += sum(messages.ROW_BYTES + len(made.summary.encode()) for made in given.compactions)
    extra = sum(messages.ROW_BYTES + len(call.model.encode()) for call in given.calls) + len(
        str(given.options).encode()
    )
    with changing(core, session_id, visitor, size + extra) as (connection, session):
        if session.last_id:
            raise ChatError("service.not_empty")
        messages.put(connection, session_id, given.messages)
        compactions.add(connection, session_id, given.compactions)
        ledger.restore(connection, session_id, given.calls)
        attachments.add(connection, session_id, given.files)
        title = " ".join(given.title.split())[:MAX_TITLE_CHARS]
        sessions.touch(connection, session_id, extra, title=title, options=session.options | given.options)
    core.planner.current(session_id)  # counts it, so that lists show its context
