"""What has been used of each limit, by period and scope. Changes take one lock, so none can overdraw."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from sqlalchemy import BindParameter, Connection, bindparam, delete, func, insert, select, update

from chatbot.store.tables import quotas, reservations

Period = Literal["minute", "day", "month"]
Key = tuple[str, str]  # a period's name and a scope

APP = "app"
# Names sort by the time at which they end, and all before the lock's row.
_NAMES: dict[Period, str] = {"minute": "%Y-%m-%dT%H:%M", "day": "%Y-%m-%d", "month": "%Y-%m-month"}


@dataclass(slots=True)
class Use:
    """In requests, tokens or the store's units of money."""

    spent: int = 0
    held: int = 0
    extra: int = 0  # topped up


_c, _r = quotas.c, reservations.c
_PERIODS: BindParameter[str] = bindparam("periods", expanding=True)
_SCOPES: BindParameter[str] = bindparam("scopes", expanding=True)
_USED = select(_c.period, _c.scope, _c.amount, _c.held, _c.extra).where(
    _c.period.in_(_PERIODS), _c.scope.in_(_SCOPES)
)
_RESERVED = (
    select(_r.period, _r.scope, func.sum(_r.amount))
    .where(_r.period.in_(_PERIODS), _r.scope.in_(_SCOPES))
    .group_by(_r.period, _r.scope)
)
_ADD = (
    update(quotas)
    .where(_c.period == bindparam("during"), _c.scope == bindparam("whose"))
    .values(
        amount=_c.amount + bindparam("more"),
        held=_c.held + bindparam("more_held"),
        extra=_c.extra + bindparam("more_extra"),
    )
)
_OF_CALL = _r.call_id == bindparam("call")
_RESERVED_BY = select(_r.period, _r.scope).where(_OF_CALL)
_LOCK = select(_c.amount).where(_c.period == "lock").with_for_update()


def key(period: Period, moment: float, scope: str, currency: str = "") -> Key:
    name = datetime.fromtimestamp(moment, UTC).strftime(_NAMES[period])
    return name, f"{scope}/{currency}" if currency else scope


def currency_of(key: Key) -> str:
    """Empty where tokens or requests are counted."""
    return key[1].partition("/")[2]


def visitor_scope(visitor_id: str) -> str:
    return f"visitor:{visitor_id}"


def visitor_of(key: Key) -> str:
    return key[1].removeprefix("visitor:").partition("/")[0]


def lock(connection: Connection) -> None:
    """Held until the transaction ends. Take it after the session's row, never before."""
    connection.execute(_LOCK)


def used(connection: Connection, keys: Collection[Key]) -> dict[Key, Use]:
    """Those of them that are being counted."""
    return {(row[0], row[1]): Use(*row[2:]) for row in connection.execute(_USED, _among(keys))}


def start(connection: Connection, uses: Mapping[Key, Use]) -> None:
    """Start counting. The caller holds the lock."""
    rows = [
        {"period": period, "scope": scope, "amount": use.spent, "held": use.held, "extra": use.extra}
        for (period, scope), use in uses.items()
    ]
    if rows:
        connection.execute(insert(quotas), rows)


def add(connection: Connection, changes: Mapping[Key, Use]) -> None:
    """To those that are being counted, in one order, so that two transactions never wait for each other."""
    rows = [
        {"during": period, "whose": scope, "more": use.spent, "more_held": use.held, "more_extra": use.extra}
        for (period, scope), use in sorted(changes.items(), key=lambda change: change[0])
    ]
    if rows:
        connection.execute(_ADD, rows)


def reserved(connection: Connection, keys: Collection[Key]) -> dict[Key, int]:
    """What running calls have set aside."""
    return {(row[0], row[1]): int(row[2]) for row in connection.execute(_RESERVED, _among(keys))}


def reserve(connection: Connection, call_id: int, amounts: Mapping[Key, int]) -> None:
    """The caller holds the lock."""
    rows = [
        {"call_id": call_id, "period": period, "scope": scope, "amount": amount}
        for (period, scope), amount in amounts.items()
    ]
    if rows:
        connection.execute(insert(reservations), rows)


def release(connection: Connection, call_id: int, final: bool) -> list[Key]:
    """Free what a call set aside, and say where. Unless `final`, that is kept, for a later correction."""
    keys = [(period, scope) for period, scope in connection.execute(_RESERVED_BY, {"call": call_id})]
    if keys:
        lock(connection)
        change = delete(reservations) if final else update(reservations).values(amount=0)
        connection.execute(change.where(_OF_CALL), {"call": call_id})
    return keys


def forget_ended(connection: Connection, now: float) -> None:
    """With an ended period go the addresses that were counted in it."""
    today, minute = key("day", now, "")[0], key("minute", now, "")[0]
    connection.execute(delete(reservations).where(_r.period < today))
    connection.execute(delete(quotas).where(_c.period < minute, _c.period != today))


def _among(keys: Collection[Key]) -> dict[str, list[str]]:
    return {"periods": list({each[0] for each in keys}), "scopes": list({each[1] for each in keys})}
