"""The ledger: one row for each call, opened before it is sent. Totals are sums over these rows."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from sqlalchemy import Connection, bindparam, case, func, insert, select, update

from chatbot.records import Call, Totals
from chatbot.store import quotas
from chatbot.store.tables import calls, columns_of, values_of

_c = calls.c
_MINE = _c.session_id == bindparam("session")
_ALL = select(*columns_of(calls, Call)).where(_MINE)
_LATEST = _ALL.order_by(_c.id.desc()).limit(bindparam("most"))
_INSERT = insert(calls)
_UPDATE = update(calls).where(_c.id == bindparam("call"))
_PROGRESS = _UPDATE.where(_c.status == "running")
_CHARGE = select(_c.charge).where(_c.id == bindparam("call"))
_TOTALS = (
    select(
        _c.currency,
        func.sum(_c.input_tokens),
        func.sum(_c.output_tokens),
        func.sum(_c.cost),
        func.sum(case((_c.cost.is_(None), _c.input_tokens), else_=0)),
    )
    .where(_MINE, _c.status != "running")
    .group_by(_c.currency)
)


def open_call(connection: Connection, session_id: str, call: Call, charge: quotas.Charge | None) -> None:
    if charge:
        quotas.add(connection, charge["period"], charge["scopes"], charge["amount"])
    row = {"session_id": session_id, "charge": charge, **values_of(call, "id")}
    call.id = connection.execute(_INSERT, row).inserted_primary_key[0]  # type: ignore[index]


def note_progress(connection: Connection, running: Iterable[Call]) -> None:
    """Keep the figures of running calls fresh, so that a crash loses little."""
    names = ("counted_output", "output_tokens", "cost")
    rows = [{"call": call.id, **{name: getattr(call, name) for name in names}} for call in running]
    if rows:
        connection.execute(_PROGRESS, rows)


def settle(connection: Connection, call: Call) -> None:
    """Record how a call ended and turn its reservation into what it used. Safe to repeat."""
    charge = connection.scalar(_CHARGE, {"call": call.id})
    if charge:
        quotas.lock(connection)
        charge = connection.scalar(_CHARGE, {"call": call.id})  # another process may have been first
        used = call.input_tokens + call.output_tokens
        quotas.add(connection, charge["period"], charge["scopes"], used - charge["amount"])
        charge["amount"] = used
    connection.execute(_UPDATE, {"call": call.id, "charge": charge, **values_of(call, "id")})


def restore(connection: Connection, session_id: str, spent: Sequence[Call]) -> None:
    """Add calls made elsewhere. They touch no budget."""
    rows: list[dict[str, Any]] = [
        {"session_id": session_id, **values_of(call, "id"), "imported": True} for call in spent
    ]
    if rows:
        connection.execute(_INSERT, rows)


def latest(connection: Connection, session_id: str, most: int) -> list[Call]:
    """The newest calls, oldest first."""
    rows = connection.execute(_LATEST, {"session": session_id, "most": most}).all()
    return [Call(*row) for row in reversed(rows)]


def everything(connection: Connection, session_id: str) -> list[Call]:
    return [Call(*row) for row in connection.execute(_ALL.order_by(_c.id), {"session": session_id}).all()]


def totals(connection: Connection, session_id: str) -> Totals:
    """Sums over the calls that have ended."""
    rows = connection.execute(_TOTALS, {"session": session_id}).all()
    costs: dict[str, Decimal] = {row[0]: row[3] for row in rows if row[0] and row[3] is not None}
    return Totals(
        sum(int(row[1]) for row in rows), sum(int(row[2]) for row in rows), costs, any(row[4] for row in rows)
    )
