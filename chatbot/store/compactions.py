"""Checkpoints over a session's transcript, and failed attempts at one."""

from collections.abc import Sequence

from sqlalchemy import Connection, and_, bindparam, insert, select, true, update

from chatbot.records import Compaction
from chatbot.store import messages, sessions
from chatbot.store.tables import columns_of, compactions, values_of
from chatbot.store.tables import messages as message_table

_c, _m = compactions.c, message_table.c
_ALL = select(*columns_of(compactions, Compaction)).where(_c.session_id == bindparam("session"))
_ON_BRANCH = (
    _ALL.join(message_table, and_(_m.session_id == _c.session_id, _m.id == _c.covers_id))
    .where(_m.active == true(), _c.covers_position <= bindparam("upto"))
    .order_by(_c.id.desc())
    .limit(bindparam("most"))
)
_CURRENT = _ON_BRANCH.where(_c.kind != "failed", ~_c.undone)


def add(connection: Connection, session_id: str, made: Sequence[Compaction]) -> None:
    if made:
        size = sum(messages.ROW_BYTES + len(each.summary.encode()) for each in made)
        sessions.touch(connection, session_id, size)
        rows = [{"session_id": session_id, **values_of(each, "id")} for each in made]
        connection.execute(insert(compactions), rows)


def latest(connection: Connection, session_id: str, most: int, upto: int = messages.END) -> list[Compaction]:
    """Those of the current branch, newest first."""
    rows = connection.execute(_ON_BRANCH, {"session": session_id, "upto": upto, "most": most})
    return [Compaction(*row) for row in rows]


def current(connection: Connection, session_id: str, upto: int = messages.END) -> Compaction | None:
    row = connection.execute(_CURRENT, {"session": session_id, "upto": upto, "most": 1}).first()
    return Compaction(*row) if row else None


def undo(connection: Connection, compaction: Compaction) -> None:
    connection.execute(update(compactions).where(_c.id == compaction.id).values(undone=True))


def everything(connection: Connection, session_id: str) -> list[Compaction]:
    return [Compaction(*row) for row in connection.execute(_ALL.order_by(_c.id), {"session": session_id})]
