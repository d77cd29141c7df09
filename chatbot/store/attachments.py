"""Files that wait for the next message, and sent ones too large to be part of it."""

from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, case, delete, insert, select, update

from chatbot.records import Attachment
from chatbot.store import messages, sessions
from chatbot.store.tables import attachments, columns_of, values_of

_c = attachments.c
_MINE = _c.session_id == bindparam("session")
_WHOLE = select(*columns_of(attachments, Attachment)).where(_MINE).order_by(_c.id)
_LISTED = _WHOLE.with_only_columns(
    _c.name, case((_c.inline, _c.text), else_=""), _c.tokens, _c.id, _c.inline, _c.questions
)


def size(file: Attachment) -> int:
    return messages.ROW_BYTES + len(file.text.encode())


def add(connection: Connection, session_id: str, files: Sequence[Attachment]) -> None:
    if files:
        sessions.touch(connection, session_id, sum(map(size, files)))
        rows = [{"session_id": session_id, **values_of(file, "id")} for file in files]
        connection.execute(insert(attachments), rows)


def listed(connection: Connection, session_id: str) -> list[Attachment]:
    """All of them, but without the text of large ones."""
    return [Attachment(*row) for row in connection.execute(_LISTED, {"session": session_id})]


def get(connection: Connection, session_id: str, file_id: int) -> Attachment | None:
    if not 0 < file_id < messages.END:
        return None
    row = connection.execute(_WHOLE.where(_c.id == file_id), {"session": session_id}).first()
    return Attachment(*row) if row else None


def everything(connection: Connection, session_id: str) -> list[Attachment]:
    return [Attachment(*row) for row in connection.execute(_WHOLE, {"session": session_id})]


def remove(connection: Connection, session_id: str, file: Attachment) -> None:
    sessions.touch(connection, session_id, -size(file))
    connection.execute(delete(attachments).where(_c.id == file.id))


def on_branch(connection: Connection, session_id: str, upto: int = messages.END) -> list[Attachment]:
    """Those that wait, and those sent with a question that a prompt may still draw on."""

    def carries(question_id: int) -> bool:
        question = messages.get(connection, session_id, question_id)
        return bool(question and question.active and question.sendable and question.position <= upto)

    held = listed(connection, session_id)
    return [file for file in held if not file.sent or any(map(carries, reversed(file.questions)))]


def mark_sent(connection: Connection, session_id: str, files: Sequence[Attachment], question_id: int) -> None:
    """Store what `QuestionBuilder.prepare` noted on the files of this question."""
    for file in files:
        if question_id not in file.questions:
            continue
        if file.inline:  # its text is now part of the message
            remove(connection, session_id, file)
        else:
            connection.execute(update(attachments).where(_c.id == file.id).values(questions=file.questions))
