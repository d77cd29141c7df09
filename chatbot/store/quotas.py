"""What has been used of each limit, by period and scope. Changes take one lock, so none can overdraw."""

from collections.abc import Sequence
from typing import TypedDict

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from chatbot.store.tables import quotas


class Charge(TypedDict):
    period: str
    scopes: list[str]
    amount: int


_c = quotas.c
_WANTED = (_c.period == bindparam("during"), _c.scope.in_(bindparam("scopes", expanding=True)))
_USED = select(_c.scope, _c.amount).where(*_WANTED)
_ADD = update(quotas).where(*_WANTED).values(amount=_c.amount + bindparam("more"))
_LOCK = select(_c.amount).where(_c.period == "lock").with_for_update()


def lock(connection: Connection) -> None:
    """Held until the transaction ends. Take it after the session's row, never before."""
    connection.execute(_LOCK)


def used(connection: Connection, period: str, scopes: Sequence[str]) -> dict[str, int]:
    return {row.scope: row.amount for row in connection.execute(_USED, {"during": period, "scopes": scopes})}


def add(connection: Connection, period: str, scopes: Sequence[str], amount: int) -> None:
    """The caller holds the lock."""
    if connection.execute(_ADD, {"during": period, "scopes": scopes, "more": amount}).rowcount < len(scopes):
        missing = set(scopes) - set(used(connection, period, scopes))
        connection.execute(
            insert(quotas), [{"period": period, "scope": s, "amount": amount} for s in missing]
        )


def forget_before(connection: Connection, period: str) -> None:
    """Periods are ISO dates and minutes, so they sort by time, and all before the lock's row."""
    connection.execute(delete(quotas).where(_c.period < period))
