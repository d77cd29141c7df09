"""Context windows that were learned from servers."""

from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from chatbot.store.tables import calls, windows


class LearnedWindow(NamedTuple):
    tokens: int
    reported: int | None  # the window that the server itself gave at the time
    expires: float


def everything(connection: Connection) -> dict[str, LearnedWindow]:
    rows = connection.execute(select(windows))
    return {row.key: LearnedWindow(row.tokens, row.reported, row.expires) for row in rows}


def put(connection: Connection, key: str, window: LearnedWindow) -> None:
    connection.execute(delete(windows).where(windows.c.key == key))
    connection.execute(insert(windows).values(key=key, **window._asdict()))


def erase(connection: Connection) -> None:
    connection.execute(delete(windows))


def disregard_bills(connection: Connection, session_id: str, model: str) -> None:
    """Bills for prompts that were cut must not correct later predictions."""
    mine = (calls.c.session_id == session_id, calls.c.model == model)
    connection.execute(update(calls).where(*mine).values(setup=""))
