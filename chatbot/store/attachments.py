"""A session's files: those in the tray, and those that went with a message."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from sqlalchemy import Connection, and_, bindparam, case, delete, insert, select, true, update

from chatbot.records import Attachment
from chatbot.store import compactions, messages, sessions, tables
from chatbot.store.tables import attachments, columns_of, values_of

_IDS_AT_ONCE = 500
_ABOUT_SOURCE = ("encoding", "doubtful", "best")  # notes that offer another reading

_c, _m = attachments.c, tables.messages.c
_MINE = _c.session_id == bindparam("session")
_WHOLE = select(*columns_of(attachments, Attachment)).where(_MINE).order_by(_c.id)
_NEXT_TEXT = case((and_(_c.inline, _c.waits_for.is_not(None)), _c.text), else_="")
_LISTED = _WHOLE.with_only_columns(
    _c.name, _NEXT_TEXT, _c.tokens, _c.id, _c.inline, _c.questions, _c.waits_for, _c.notes
)
_CURRENT = select(_m.id, _m.position, _m.status).where(
    _m.session_id == bindparam("session"), _m.id.in_(bindparam("ids", expanding=True)), _m.active == true()
)


def size(file: Attachment) -> int:
    return messages.ROW_BYTES + len(file.text.encode()) + len(file.data) + len(file.source)


def add(connection: Connection, session_id: str, files: Sequence[Attachment]) -> None:
    if files:
        sessions.touch(connection, session_id, sum(map(size, files)))
        rows = [{"session_id": session_id, **values_of(file, "id")} for file in files]
        connection.execute(insert(attachments), rows)


def listed(connection: Connection, session_id: str) -> list[Attachment]:
    """All of them, without their bytes, and with only the text that the next message will hold."""
    return [Attachment(*row) for row in connection.execute(_LISTED, {"session": session_id})]


def get(connection: Connection, session_id: str, file_id: int) -> Attachment | None:
    if not 0 < file_id < messages.END:
        return None
    row = connection.execute(_WHOLE.where(_c.id == file_id), {"session": session_id}).first()
    return Attachment(*row) if row else None


def image_data(connection: Connection, session_id: str, keys: Collection[str]) -> dict[str, bytes]:
    ids = {
        file.notes["image"]["key"]: file.id
        for file in listed(connection, session_id)
        if "image" in file.notes
    }
    return {
        key: connection.execute(select(_c.data).where(_c.id == ids[key])).scalar_one()
        for key in ids.keys() & keys
    }


def overwrite(connection: Connection, session_id: str, old: Attachment, new: Attachment) -> None:
    sessions.touch(connection, session_id, size(new) - size(old))
    _set(connection, old, **values_of(new, "id"))


def take_from_tray(connection: Connection, session_id: str, file: Attachment) -> None:
    """One that Undo put there stays with the message that it first went with. `file` is a whole one."""
    if file.questions:
        _set(connection, file, waits_for=None)
    else:
        sessions.touch(connection, session_id, -size(file))
        connection.execute(delete(attachments).where(_c.id == file.id))


def put_in_tray(connection: Connection, file: Attachment) -> None:
    _set(connection, file, waits_for=0)


def follow_branch(connection: Connection, session_id: str) -> None:
    """Files that Undo put in the tray leave it when their message is back."""
    undone = [file for file in listed(connection, session_id) if file.questions and not file.sent]
    current = _current_questions(connection, session_id, undone)
    for file in undone:
        if current.keys() & file.questions:
            _set(connection, file, waits_for=None)


def on_branch(connection: Connection, session_id: str, upto: int = messages.END) -> list[Attachment]:
    """Those that wait, and the texts that went with a question that a prompt may still draw on."""
    held = [file for file in listed(connection, session_id) if not (file.sent and "image" in file.notes)]
    if not any(file.sent for file in held):
        return held
    current = _current_questions(connection, session_id, held)
    checkpoint = compactions.current(connection, session_id, upto)
    kept = []
    for file in held:
        position, status = next((current[each] for each in file.questions if each in current), (0, ""))
        if not file.sent:
            kept.append(file)
        elif status == "done" and position <= upto:
            summarised = checkpoint and position <= checkpoint.covers_position
            kept.append(replace(file, notes=file.notes | {"summarised": True}) if summarised else file)
    return kept


def mark_sent(connection: Connection, session_id: str, files: Sequence[Attachment], question_id: int) -> None:
    """Store what `QuestionBuilder.prepare` noted on the files of this question."""
    for file in files:
        if question_id in file.questions:
            source = connection.execute(select(_c.source).where(_c.id == file.id)).scalar_one()
            sessions.touch(connection, session_id, -len(source))
            notes = {key: value for key, value in file.notes.items() if key not in _ABOUT_SOURCE}
            _set(connection, file, questions=file.questions, waits_for=None, source=b"", notes=notes)


def _current_questions(
    connection: Connection, session_id: str, files: Sequence[Attachment]
) -> dict[int, tuple[int, str]]:
    """The position and status of those of their questions that are on the current branch."""
    ids = [each for file in files for each in file.questions]
    batches = (ids[at : at + _IDS_AT_ONCE] for at in range(0, len(ids), _IDS_AT_ONCE))
    rows = (
        row
        for batch in batches
        for row in connection.execute(_CURRENT, {"session": session_id, "ids": batch})
    )
    return {row.id: (row.position, row.status) for row in rows}


def _set(connection: Connection, file: Attachment, /, **values: object) -> None:
    connection.execute(update(attachments).where(_c.id == file.id).values(values))
