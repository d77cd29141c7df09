"""A running turn holds its session's lease, so one turn runs per session across all processes."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from chatbot.records import MessageStatus
from chatbot.store import ledger, messages, sessions
from chatbot.store.tables import columns_of, leases, values_of

SECONDS = 10  # how long a silent process keeps its turns


@dataclass(slots=True)
class Lease:
    session_id: str
    token: str
    holder: str  # the process
    visitor: str
    address: str
    asking: bool  # False for a compaction on request
    expires: float = 0.0
    stop: bool = False
    summary: bool = False  # held by a summary that runs behind its reply, and blocks no turn


_c = leases.c
_ALL = select(*columns_of(leases, Lease))
_GET = _ALL.where(_c.session_id == bindparam("session"))
_MINE = _c.token.in_(bindparam("tokens", expanding=True))
_RELEASE = delete(leases).where(_c.session_id == bindparam("session"), _c.token == bindparam("held"))
_INSERT = insert(leases)


def of_session(connection: Connection, session_id: str) -> list[Lease]:
    return [Lease(*row) for row in connection.execute(_GET, {"session": session_id})]


def get(connection: Connection, session_id: str, summary: bool = False) -> Lease | None:
    """The turn's, or that of a summary behind a reply."""
    return next((lease for lease in of_session(connection, session_id) if lease.summary == summary), None)


def everything(connection: Connection) -> list[Lease]:
    return [Lease(*row) for row in connection.execute(_ALL)]


def take(connection: Connection, lease: Lease) -> None:
    """The caller holds the session's row and has seen that it has no lease."""
    lease.expires = time.time() + SECONDS
    connection.execute(_INSERT, values_of(lease))


def holds(connection: Connection, lease: Lease) -> bool:
    current = get(connection, lease.session_id, lease.summary)
    return current is not None and current.token == lease.token


def renew(connection: Connection, tokens: Sequence[str]) -> set[str]:
    """Gives the tokens that may go on: still held, and not asked to stop."""
    connection.execute(update(leases).where(_MINE).values(expires=time.time() + SECONDS), {"tokens": tokens})
    return set(connection.scalars(select(_c.token).where(_MINE, ~_c.stop), {"tokens": tokens}))


def ask_to_stop(connection: Connection, session_id: str) -> None:
    connection.execute(update(leases).where(_c.session_id == session_id).values(stop=True))


def release(connection: Connection, lease: Lease, unanswered: MessageStatus = "cut") -> bool:
    """End a turn, if it still has the lease. What it left open is cut off, with the figures last written."""
    session_id = lease.session_id
    sessions.touch(connection, session_id)
    if not connection.execute(_RELEASE, {"session": session_id, "held": lease.token}).rowcount:
        return False
    # Beside the session's other lease, each answers for its own kind of call.
    ledger.cut_running(connection, session_id, lease.summary if of_session(connection, session_id) else None)
    if lease.asking:
        messages.close_turn(connection, session_id, unanswered)
    return True
