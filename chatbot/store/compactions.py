"""Checkpoints over a session's transcript, and failed attempts at one."""

from collections.abc import Sequence

from sqlalchemy import Connection, and_, bindparam, case, func, insert, select, true, update

from chatbot.records import Compaction
from chatbot.store import messages, sessions
from chatbot.store.tables import columns_of, compactions, values_of
from chatbot.store.tables import messages as message_table

_c, _m = compactions.c, message_table.c
_ALL = select(*columns_of(compactions, Compaction)).where(_c.session_id == bindparam("session"))
_LAST_NEEDED = case((_c.branch_id > 0, _c.branch_id), else_=_c.covers_id)
_ON_BRANCH = (
    _ALL.join(message_table, and_(_m.session_id == _c.session_id, _m.id == _LAST_NEEDED))
    .where(_m.active == true(), _m.position <= bindparam("upto"))
    .order_by(_c.id.desc())
)
_LATEST = _ON_BRANCH.limit(bindparam("most"))
_IN_FORCE = _ON_BRANCH.where(_c.kind != "failed", ~_c.undone)
_CURRENT = _IN_FORCE.where(_c.loop_after == 0).limit(1)
_LOOPS = _IN_FORCE.where(_c.loop_after > 0, _c.covers_position > bindparam("after"))


def size(made: Compaction) -> int:
    return messages.ROW_BYTES + len(made.summary.encode())


def add(connection: Connection, session_id: str, made: Sequence[Compaction]) -> None:
    if made:
        sessions.touch(connection, session_id, sum(map(size, made)))
        rows = [{"session_id": session_id, **values_of(each, "id")} for each in made]
        connection.execute(insert(compactions), rows)


def add_one(connection: Connection, session_id: str, made: Compaction) -> None:
    """It is given its id."""
    add(connection, session_id, [made])
    made.id = connection.scalar(select(func.max(_c.id)).where(_c.session_id == session_id)) or 0


def latest(connection: Connection, session_id: str, most: int, upto: int = messages.END) -> list[Compaction]:
    """Those of the current branch, newest first."""
    rows = connection.execute(_LATEST, {"session": session_id, "upto": upto, "most": most})
    return [Compaction(*row) for row in rows]


def current(connection: Connection, session_id: str, upto: int = messages.END) -> Compaction | None:
    row = connection.execute(_CURRENT, {"session": session_id, "upto": upto}).first()
    return Compaction(*row) if row else None


def loops(connection: Connection, session_id: str, after: int, upto: int) -> list[Compaction]:
    """The summaries of tool loops that end between these positions, newest first."""
    rows = connection.execute(_LOOPS, {"session": session_id, "after": after, "upto": upto})
    return [Compaction(*row) for row in rows]


def save(connection: Connection, session_id: str, changed: Compaction, *names: str) -> None:
    sessions.touch(connection, session_id)
    values = {name: getattr(changed, name) for name in names}
    connection.execute(update(compactions).where(_c.id == changed.id).values(values))


def text_length(connection: Connection, session_id: str, after: int, upto: int) -> int:
    """Of a stretch of the current branch, in the database's own unit: good only for comparing."""
    length = func.sum(func.length(_m.content) + func.length(_m.preface))
    stretch = _m.session_id == session_id, _m.active == true(), _m.position > after, _m.position <= upto
    return int(connection.scalar(select(length).where(*stretch)) or 0)


def everything(connection: Connection, session_id: str) -> list[Compaction]:
    return [Compaction(*row) for row in connection.execute(_ALL.order_by(_c.id), {"session": session_id})]
