"""The ledger: one row for each call, opened before it is sent. Totals are sums over these rows."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from sqlalchemy import (
    Connection,
    bindparam,
    case,
    delete,
    exists,
    func,
    insert,
    literal_column,
    select,
    update,
)

from chatbot.records import Call, Totals
from chatbot.store import quotas, tallies
from chatbot.store.columns import to_units
from chatbot.store.tables import calls, columns_of, leases, reservations, values_of

_IDS_A_QUERY = 500
_SUMMED = (
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "reasoning_tokens",
    "recalled_tokens",
    "schema_tokens",
    "held_tokens",
    "cost",
    "output_cost",
    "cache_saving",
    "held_cost",
)

_c = calls.c
_MINE = _c.session_id == bindparam("session")
_SPENT_HERE = (~_c.imported, _c.status.not_in(("running", "rejected")))
_CALLS = select(*columns_of(calls, Call))
_ALL = _CALLS.where(_MINE)
_LATEST = _ALL.order_by(_c.id.desc()).limit(bindparam("most"))
_RUNNING = _ALL.where(_c.id.in_(select(_c.id).where(_MINE, _c.status == "running")))
_INSERT = insert(calls)
_UPDATE = update(calls).where(_c.id == bindparam("call"))
_PROGRESS = _UPDATE.where(_c.status == "running")
_BOOKED = _CALLS.add_columns(_c.visitor, _c.session_id).where(_c.id == bindparam("call")).with_for_update()
_SUMS = select(
    _c.session_id,
    _c.currency,
    func.sum(_c.input_tokens),
    func.sum(_c.output_tokens),
    func.sum(_c.cost),
    func.sum(case((_c.cost.is_(None), _c.input_tokens), else_=0)),
    func.sum(_c.held_tokens),
    func.sum(_c.held_cost),
).group_by(_c.session_id, _c.currency)
_ENDED = _SUMS.where(_c.status != "running")
_TOTALS = _ENDED.where(_MINE)
_RUNNING_TOTALS = _SUMS.where(_MINE, _c.status == "running")


def open_call(
    connection: Connection, session_id: str, visitor_id: str, call: Call, reserved: Mapping[quotas.Key, int]
) -> None:
    row = {"session_id": session_id, "visitor": visitor_id, **values_of(call, "id")}
    call.id = connection.execute(_INSERT, row).inserted_primary_key[0]  # type: ignore[index]
    quotas.reserve(connection, call.id, reserved)


def note_progress(connection: Connection, running: Iterable[Call]) -> None:
    """Keep the figures of running calls fresh, so that a crash loses little."""
    names = ("counted_output", "output_tokens", "cost", "output_cost", "held_tokens", "held_cost")
    rows = [
        {"call": call.id, **{name: getattr(call, name) for name in names}}
        for call in running
        if call.status == "running"
    ]
    if rows:
        connection.execute(_PROGRESS, rows)


def settle(connection: Connection, call: Call, final: bool = True) -> None:
    """Record how a call ended, and turn its reservation into what it used and holds. Safe to repeat.

    It is not `final` when the call's own process has fallen silent, and may yet come back with the truth.
    """
    *values, visitor, session_id = connection.execute(_BOOKED, {"call": call.id}).one()
    before = Call(*values)
    if before.status != "running" and not final:
        return
    connection.execute(_UPDATE, {"call": call.id, **values_of(call, "id")})
    reserved = quotas.release(connection, call.id, final)
    changes: dict[quotas.Key, quotas.Use] = defaultdict(quotas.Use)
    for sign, each in ((-1, before), (1, call)):
        if each.status not in ("running", "rejected"):
            tallies.add(connection, tallies.row_of(visitor, session_id, each), sign)
            for key, use in _uses(each, visitor, reserved):
                changes[key].spent += sign * use.spent
                changes[key].held += sign * use.held
    quotas.add(connection, changes)


def _uses(
    call: Call, visitor: str, reserved: Collection[quotas.Key]
) -> Iterator[tuple[quotas.Key, quotas.Use]]:
    keys = set(reserved)
    if call.currency:
        # With or without a reservation, so that a budget that is lifted and set again has missed nothing.
        for scope in (quotas.APP, quotas.visitor_scope(visitor)):
            keys |= {quotas.key(period, call.started, scope, call.currency) for period in ("day", "month")}
    for key in keys:
        if not (currency := quotas.currency_of(key)):
            yield key, quotas.Use(call.input_tokens + call.output_tokens, call.held_tokens)
        elif currency == call.currency:
            yield key, quotas.Use(*(to_units(each or Decimal(0)) for each in (call.cost, call.held_cost)))


def cut_running(connection: Connection, session_id: str, summary: bool | None = None) -> None:
    """Close the calls that a turn left open: its summaries, its other calls, or by default both."""
    for row in connection.execute(_RUNNING, {"session": session_id}).all():
        if summary in (None, row.purpose == "summary"):
            _cut(connection, Call(*row))


def cut_abandoned(connection: Connection, before: float) -> None:
    """Close old calls that hold a reservation and belong to no turn, such as those of a killed command."""
    leased = exists().where(leases.c.session_id == _c.session_id)
    reserving = _c.id.in_(select(reservations.c.call_id))
    query = _CALLS.where(reserving, _c.status == "running", _c.started < before, ~leased)
    for row in connection.execute(query).all():
        _cut(connection, Call(*row))


def _cut(connection: Connection, call: Call) -> None:
    call.status = "cut"
    if not call.bills_after_stop:
        call.held_tokens, call.held_cost = 0, None
    settle(connection, call, final=False)


def restore(connection: Connection, session_id: str, spent: Sequence[Call]) -> None:
    """Add calls made elsewhere. They touch no budget and appear in no report."""
    rows: list[dict[str, Any]] = [
        {"session_id": session_id, **values_of(call, "id"), "imported": True} for call in spent
    ]
    if rows:
        connection.execute(_INSERT, rows)


def detach(connection: Connection, session_id: str) -> None:
    """A deleted session's calls still count, but no longer name it."""
    mine = _c.session_id == session_id
    connection.execute(delete(calls).where(mine, _c.imported))
    connection.execute(update(calls).where(mine).values(session_id=None))
    tallies.detach(connection, session_id)


def latest(connection: Connection, session_id: str, most: int) -> list[Call]:
    """The newest calls, oldest first."""
    rows = connection.execute(_LATEST, {"session": session_id, "most": most}).all()
    return [Call(*row) for row in reversed(rows)]


def everything(connection: Connection, session_id: str) -> list[Call]:
    return [Call(*row) for row in connection.execute(_ALL.order_by(_c.id), {"session": session_id}).all()]


def totals(connection: Connection, session_id: str) -> Totals:
    """Sums over the calls that have ended."""
    return _totals(connection.execute(_TOTALS, {"session": session_id}).all())


def running_totals(connection: Connection, session_id: str) -> Totals:
    """With what they hold, this is the most that the session's running calls can come to."""
    return _totals(connection.execute(_RUNNING_TOTALS, {"session": session_id}).all())


def totals_by_session(connection: Connection, session_ids: Sequence[str]) -> dict[str, Totals]:
    rows = defaultdict(list)
    for start in range(0, len(session_ids), _IDS_A_QUERY):
        for row in connection.execute(
            _ENDED.where(_c.session_id.in_(session_ids[start : start + _IDS_A_QUERY]))
        ):
            rows[row.session_id].append(row)
    return {session_id: _totals(rows[session_id]) for session_id in session_ids}


def _totals(rows: Sequence[Any]) -> Totals:
    return Totals(
        sum(int(row[2]) for row in rows),
        sum(int(row[3]) for row in rows),
        {row.currency: row[4] for row in rows if row.currency and row[4] is not None},
        any(row[5] for row in rows),
        sum(int(row[6]) for row in rows),
        {row.currency: row[7] for row in rows if row.currency and row[7]},
    )


def has_spent(connection: Connection) -> bool:
    return connection.scalar(select(_c.id).where(*_SPENT_HERE).limit(1)) is not None


def in_groups(connection: Connection) -> Iterator[tuple[str, str | None, Call, int]]:
    """All spent here, oldest first: (visitor, session id, the sums of some like calls, their number)."""
    quarter = (_c.started // tallies.QUARTER_SECONDS).label("in_quarter")
    alike = (_c.visitor, _c.session_id, _c.purpose, _c.model, _c.currency, _c.priced_by)
    query = (
        select(*alike, quarter, func.count(), *(func.sum(_c[name]) for name in _SUMMED))
        .where(*_SPENT_HERE)
        .group_by(literal_column("in_quarter"), *alike, _c.output_cost.is_(None))
        .order_by(literal_column("in_quarter"))
    )
    for visitor, session_id, purpose, model, currency, priced_by, number, count, *sums in connection.execute(
        query
    ):
        call = Call(purpose, model, 0, 0, currency=currency, priced_by=priced_by)
        call.started = number * tallies.QUARTER_SECONDS
        for name, value in zip(_SUMMED, sums, strict=True):
            setattr(call, name, int(value or 0) if name.endswith("tokens") else value)
        yield visitor, session_id, call, count
