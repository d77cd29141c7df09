"""What exports and imports ask of the store. Rows come a few at a time, so a session need not fit memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from sqlalchemy import Connection, Select, Table, select, true

from chatbot.records import Attachment, Call, Compaction, Message
from chatbot.store import tables

T = TypeVar("T")

_TABLES: dict[type, Table] = {
    Message: tables.messages,
    Compaction: tables.compactions,
    Call: tables.calls,
    Attachment: tables.attachments,
}


def records(connection: Connection, session_id: str, kind: type[T]) -> Iterator[T]:
    """Oldest first. Read each to its end before the next query."""
    return _streamed(connection, kind, _of(session_id, kind).order_by(_TABLES[kind].c.id))


def branch(connection: Connection, session_id: str) -> Iterator[Message]:
    current = _of(session_id, Message).where(tables.messages.c.active == true())
    return _streamed(connection, Message, current.order_by(tables.messages.c.position))


def texts(connection: Connection, session_id: str) -> Iterator[str]:
    """Every field of the session that can be long."""
    message = tables.messages.c
    for columns in (
        (message.content, message.reasoning, message.preface, message.tool_calls),
        (tables.compactions.c.summary,),
        (tables.attachments.c.text,),
    ):
        table = columns[0].table
        query = select(*columns).where(table.c.session_id == session_id)
        at_once = 1 if table is tables.attachments else 20
        with connection.execute(query, execution_options={"yield_per": at_once}) as rows:
            yield from (str(value) for row in rows for value in row if value)


def longest(kind: type) -> dict[str, int]:
    """The most characters that each of a record's short columns holds."""
    lengths = {column.name: getattr(column.type, "length", None) for column in _TABLES[kind].c}
    return {name: length for name, length in lengths.items() if length}


def origins(connection: Connection, owners: Sequence[str]) -> list[tuple[str, str]]:
    """The id and the origin of each of their sessions, oldest first."""
    sessions = tables.sessions.c
    theirs = select(sessions.id, sessions.origin).where(sessions.owner.in_(owners))
    return [(row.id, row.origin) for row in connection.execute(theirs.order_by(sessions.created))]


def _of(session_id: str, kind: type) -> Select[Any]:
    table = _TABLES[kind]
    return select(*tables.columns_of(table, kind)).where(table.c.session_id == session_id)


def _streamed(connection: Connection, kind: Callable[..., T], query: Select[Any]) -> Iterator[T]:
    with connection.execute(query, execution_options={"yield_per": 1 if kind is Attachment else 20}) as rows:
        for row in rows:
            yield kind(*row)
