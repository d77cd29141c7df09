"""The ledger, summed as calls end, so that a report reads few rows.

A row covers a quarter of an hour, since every time zone's day starts on one.
"""

import uuid
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, fields
from decimal import Decimal
from itertools import groupby
from typing import Any, Literal

from sqlalchemy import Connection, bindparam, case, func, insert, literal_column, null, select, update

from chatbot.records import Call
from chatbot.store.tables import sessions, tallies

Grouping = Literal["day", "model", "session", "visitor"]
Row = dict[str, Any]

QUARTER_SECONDS = 900
QUARTERS_A_DAY = 96
DELETED = "deleted"  # starts what stands in for the id of a deleted session
FREE = "free"  # stands in for a currency
REPORTED = "server"  # a call's `priced_by`, when the cost is the server's own figure
_ZERO = Decimal(0)


@dataclass(slots=True)
class Sums:
    """Thinking, summaries, recall and tools are parts of the whole. The rest is replies."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: Decimal = _ZERO
    cached_tokens: int = 0
    cache_saving: Decimal = _ZERO
    held_tokens: int = 0
    held_cost: Decimal = _ZERO
    thinking_tokens: int = 0
    thinking_cost: Decimal = _ZERO
    summaries_tokens: int = 0
    summaries_cost: Decimal = _ZERO
    recall_tokens: int = 0
    recall_cost: Decimal = _ZERO
    tools_tokens: int = 0
    tools_cost: Decimal = _ZERO

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True, slots=True)
class Selection:
    since: float | None = None
    until: float | None = None
    visitors: Collection[str] | None = None  # None: everyone


@dataclass(frozen=True, slots=True)
class Group:
    key: tuple[Any, ...]  # a day is a number of days since 1970
    currency: str  # empty if unpriced
    caveats: str
    title: str | None  # of the session
    sums: Sums


FIGURES = tuple(field.name for field in fields(Sums))
BRIEF = FIGURES[:4]

_c = tallies.c
_KEY = ("visitor", "quarter", "session_id", "model", "currency")
_ADD = (
    update(tallies)
    .where(*(_c[name] == bindparam(f"_{name}") for name in _KEY))
    .values({name: _c[name] + bindparam(f"_{name}", type_=_c[name].type) for name in FIGURES})
)
_INSERT = insert(tallies)


def row_of(visitor: str, session_id: str | None, call: Call, count: int = 1) -> Row:
    """`call` may hold the sums of `count` like calls."""
    key = (
        visitor,
        int(call.started // QUARTER_SECONDS),
        DELETED if session_id is None else session_id,
        call.model[:255],
        "" if call.cost is None else call.currency or FREE,
    )
    sums = _sums_of(call, count)
    row = dict(zip(_KEY, key, strict=True)) | {name: getattr(sums, name) for name in FIGURES}
    return row | {"caveats": "" if call.priced_by == REPORTED else call.priced_by}


def add(connection: Connection, row: Row, sign: int = 1) -> None:
    row = row | {name: sign * row[name] for name in FIGURES}
    if not connection.execute(_ADD, {f"_{name}": row[name] for name in (*_KEY, *FIGURES)}).rowcount:
        connection.execute(_INSERT, row)


def is_empty(connection: Connection) -> bool:
    return connection.scalar(select(_c.quarter).limit(1)) is None


def fill(connection: Connection, rows: Iterable[Row]) -> None:
    """Into an empty table, in the order of their quarters."""
    for _, batch in groupby(rows, lambda row: row["quarter"] // QUARTERS_A_DAY):
        merged: dict[tuple[Any, ...], Row] = {}
        for row in batch:
            first = merged.setdefault(tuple(row[name] for name in _KEY), row)
            if first is not row:
                first.update({name: first[name] + row[name] for name in FIGURES})
        connection.execute(_INSERT, list(merged.values()))


def detach(connection: Connection, session_id: str) -> None:
    gone = f"{DELETED}-{uuid.uuid4().hex[:12]}"
    connection.execute(update(tallies).where(_c.session_id == session_id).values(session_id=gone))


def span(connection: Connection) -> tuple[int, int]:
    """The moments at which the first and the last quarter start."""
    first, last = (connection.scalar(select(end(_c.quarter))) or 0 for end in (func.min, func.max))
    return first * QUARTER_SECONDS, last * QUARTER_SECONDS


def summed(
    connection: Connection,
    selection: Selection,
    by: Sequence[Grouping] = (),
    offsets: Sequence[tuple[float, int]] = ((0, 0),),
    figures: Sequence[str] = FIGURES,
    dearest: int | None = None,
) -> list[Group]:
    """`offsets` holds each moment from which the time zone has a new offset, and that offset in seconds."""
    shifts = [(_c.quarter >= start // QUARTER_SECONDS, by // QUARTER_SECONDS) for start, by in offsets]
    shift = case(*reversed(shifts[1:]), else_=shifts[0][1]) if shifts[1:] else shifts[0][1]
    keys = {
        "day": (_c.quarter + shift) // QUARTERS_A_DAY,
        "model": _c.model,
        "session": _c.session_id,
        "visitor": _c.visitor,
    }
    names = [f"by_{name}" for name in by]
    query = (
        select(
            *(keys[name].label(f"by_{name}") for name in by),
            _c.currency,
            func.max(_c.caveats).label("caveats"),
            *(func.sum(_c[name]).label(f"all_{name}") for name in figures),
        )
        .where(*_conditions(selection))
        .group_by(*map(literal_column, names), _c.currency)
    )
    if dearest:
        query = query.order_by(*(literal_column(f"all_{n}").desc() for n in ("cost", "input_tokens")))
    groups = query.limit(dearest).subquery()
    titled = select(groups, null())
    if "session" in by:
        titled = select(groups, sessions.c.title).outerjoin(sessions, sessions.c.id == groups.c.by_session)
    kinds = [type(getattr(Sums(), name)) for name in figures]  # a server's sum of integers is a decimal
    size = len(by)
    found = []
    for row in connection.execute(titled):
        sums = {
            name: kind(value) for name, kind, value in zip(figures, kinds, row[size + 2 : -1], strict=True)
        }
        found.append(Group(row[:size], row[size], row[size + 1], row[-1], Sums(**sums)))
    return found


def _conditions(selection: Selection) -> list[Any]:
    conditions: list[Any] = []
    if selection.visitors is not None:
        conditions.append(_c.visitor.in_(selection.visitors))
    if selection.since is not None:
        conditions.append(_c.quarter >= int(selection.since // QUARTER_SECONDS))
    if selection.until is not None:
        conditions.append(_c.quarter < -int(-selection.until // QUARTER_SECONDS))
    return conditions


def _sums_of(call: Call, count: int) -> Sums:
    cost, tokens = call.cost or _ZERO, call.input_tokens + call.output_tokens
    sums = Sums(
        count,
        call.input_tokens,
        call.output_tokens,
        cost,
        call.cached_tokens or 0,
        call.cache_saving or _ZERO,
        call.held_tokens,
        call.held_cost or _ZERO,
    )
    if call.purpose == "summary":
        sums.summaries_tokens, sums.summaries_cost = tokens, cost
        return sums
    output_cost = _share(cost, call.output_tokens, tokens) if call.output_cost is None else call.output_cost
    sums.thinking_tokens = min(call.reasoning_tokens or 0, call.output_tokens)
    sums.thinking_cost = _share(output_cost, sums.thinking_tokens, call.output_tokens)
    sums.recall_tokens = min(call.recalled_tokens, call.input_tokens)
    sums.recall_cost = _share(cost - output_cost, sums.recall_tokens, call.input_tokens)
    if call.purpose == "tool":
        sums.tools_tokens = tokens - sums.thinking_tokens - sums.recall_tokens
        sums.tools_cost = cost - sums.thinking_cost - sums.recall_cost
    else:
        sums.tools_tokens = min(call.schema_tokens, call.input_tokens - sums.recall_tokens)
        sums.tools_cost = _share(cost - output_cost, sums.tools_tokens, call.input_tokens)
    return sums


def _share(cost: Decimal, part: int, whole: int) -> Decimal:
    return round(cost * part / whole, 12) if part else _ZERO
