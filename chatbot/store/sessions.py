"""Session rows. Every change to a session starts with `claim` or `touch`, which lock its row."""

import glob
import re
import time
import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    bindparam,
    case,
    delete,
    exists,
    func,
    insert,
    or_,
    select,
    update,
)

from chatbot.errors import NotYoursError
from chatbot.records import INVITED, Session, Visitor
from chatbot.store import ledger, tables
from chatbot.store.tables import calls, columns_of, messages, sessions, values_of

_SEARCH_WORDS = 8
_ERASED_AT_ONCE = 100
_PROBE_CHARS = 32_000
_COLUMNS = columns_of(sessions, Session)
_GET = select(*_COLUMNS).where(sessions.c.id == bindparam("session"))
_TOUCH = (
    update(sessions)
    .where(sessions.c.id == bindparam("session"))
    .values(revision=sessions.c.revision + 1, stored_bytes=sessions.c.stored_bytes + bindparam("grown"))
)


def get(connection: Connection, session_id: str) -> Session:
    """An unused id is an empty session."""
    row = connection.execute(_GET, {"session": session_id}).first()
    return Session(*row) if row else Session(session_id)


def touch(connection: Connection, session_id: str, grown: int = 0, **values: Any) -> bool:
    return connection.execute(_TOUCH, {"session": session_id, "grown": grown, **values}).rowcount > 0


def note_context(connection: Connection, session: Session, tokens: int) -> None:
    unchanged = (sessions.c.id == session.id, sessions.c.revision == session.revision)
    connection.execute(update(sessions).where(*unchanged).values(context_tokens=tokens))


def claim(connection: Connection, session_id: str, visitor: Visitor) -> Session:
    """Lock the session for a change, storing it first if it is new. Gives it with its revision raised."""
    now = time.time()
    if touch(connection, session_id, updated=now):
        session = get(connection, session_id)
        # It spends its owner's budget, and an invite's is neither to be used by another nor to be escaped.
        if session.owner != visitor.id and INVITED in (session.owner[:1], visitor.id[:1]):
            raise NotYoursError()
        return session
    session = Session(session_id, visitor.id, visitor.address, revision=1, created=now, updated=now)
    connection.execute(insert(sessions), values_of(session))
    return session


def is_open_to(session: Session, visitor: Visitor) -> bool:
    """An invited person's session is theirs alone. Any other opens to whoever knows its id."""
    return session.owner == visitor.id or not session.owner.startswith(INVITED)


def listed(
    connection: Connection, owners: Sequence[str] | None, search: str = "", most: int | None = None
) -> list[tuple[Session, int]]:
    """Sessions with messages or files, newest first, each with its total. None means everyone's."""
    filed = exists().where(tables.attachments.c.session_id == sessions.c.id)
    query = (
        select(*_COLUMNS)
        .where(or_(sessions.c.last_id > 0, filed))
        .order_by(sessions.c.updated.desc())
        .limit(most)
    )
    if owners is not None:
        query = query.where(sessions.c.owner.in_(owners))
    files = tables.attachments.c
    for word in search.split()[:_SEARCH_WORDS]:
        holds = partial(_holds, connection, word)
        said = exists().where(
            messages.c.session_id == sessions.c.id, or_(holds(messages.c.content), holds(messages.c.preface))
        )
        query = query.where(
            or_(holds(sessions.c.title), said, filed.where(or_(holds(files.name), holds(files.text))))
        )
    spent = func.sum(calls.c.input_tokens + calls.c.output_tokens)
    total = (
        select(spent)
        .where(calls.c.session_id == sessions.c.id, calls.c.status != "running")
        .scalar_subquery()
    )
    rows = connection.execute(query.add_columns(total))
    return [(Session(*row[:-1]), int(row[-1] or 0)) for row in rows]


def _holds(connection: Connection, word: str, column: Column[str]) -> ColumnElement[bool]:
    """In any capitals. A database may fold only ASCII, so other letters are spelled both ways."""
    cases = [{case for case in (letter, letter.lower(), letter.upper()) if len(case) == 1} for letter in word]
    if all(letter.isascii() or len(each) == 1 for letter, each in zip(word, cases, strict=True)):
        return column.icontains(word, autoescape=True)
    sqlite = connection.dialect.name == "sqlite"
    escape = glob.escape if sqlite else re.escape
    pattern = "".join(f"[{''.join(each)}]" if len(each) > 1 else escape(*each) for each in cases)
    return column.op("GLOB", is_comparison=True)(f"*{pattern}*") if sqlite else column.regexp_match(pattern)


def count_calls(connection: Connection, session_id: str) -> int:
    return connection.scalar(select(func.count()).where(calls.c.session_id == session_id)) or 0


def idle_since(connection: Connection, moment: float, most: int) -> list[str]:
    running = exists().where(tables.leases.c.session_id == sessions.c.id)
    query = select(sessions.c.id).where(sessions.c.updated < moment, ~running).limit(most)
    return list(connection.scalars(query))


def erase(connection: Connection, session: Session) -> None:
    for table in (messages, tables.compactions, tables.attachments, tables.vectors):
        connection.execute(delete(table).where(table.c.session_id == session.id))
    ledger.detach(connection, session.id)
    connection.execute(delete(sessions).where(sessions.c.id == session.id))


def erase_some(connection: Connection, session_id: str) -> bool:
    """One file, or else the newest messages, so that what is left is still a conversation."""
    for table, most in ((tables.attachments, 1), (messages, _ERASED_AT_ONCE)):
        mine = table.c.session_id == session_id
        if ids := connection.scalars(
            select(table.c.id).where(mine).order_by(table.c.id.desc()).limit(most)
        ).all():
            connection.execute(delete(table).where(mine, table.c.id >= ids[-1]))
            return True
    return False


def try_writing(connection: Connection) -> None:
    """Stores a row and takes it away again, which fails if the database is locked or full."""
    probe = Session(uuid.uuid4().hex, title=" " * _PROBE_CHARS)
    connection.execute(insert(sessions), values_of(probe))
    connection.execute(delete(sessions).where(sessions.c.id == probe.id))


def stored_bytes(connection: Connection, visitor: Visitor) -> tuple[int, int, int]:
    """What this visitor, this address and everyone have stored."""
    size = sessions.c.stored_bytes
    mine = func.sum(case((sessions.c.owner == visitor.id, size), else_=0))
    near = func.sum(case((sessions.c.address == visitor.address, size), else_=0))
    row = connection.execute(select(mine, near, func.sum(size))).one()
    return int(row[0] or 0), int(row[1] or 0), int(row[2] or 0)
