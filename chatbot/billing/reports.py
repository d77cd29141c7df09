"""What was spent, and on what. Currencies are never added together. Each call blocks."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from operator import attrgetter
from typing import Any

from sqlalchemy import Connection

from chatbot.billing.pricing import itemise
from chatbot.models.prices import Price
from chatbot.store import invites, ledger, quotas, tallies
from chatbot.store.database import Database
from chatbot.store.tallies import BRIEF, DELETED, FIGURES, FREE, Grouping, Selection, Sums

__all__ = ["Grouping", "Sums"]

LISTED_CHATS = 20
KINDS = ("replies", "thinking", "summaries", "recall", "tools")
_FIGURES_OF = attrgetter(*FIGURES)
_EPOCH = date(1970, 1, 1)


@dataclass(frozen=True, slots=True)
class UsageRow:
    key: tuple[str, ...]  # one for each grouping
    currency: str | None  # None if these calls were free, or have no known price
    free: bool
    sums: Sums
    title: str | None = None  # of the session, unless it was deleted
    caveats: tuple[str, ...] = ()  # of the price
    name: str | None = None  # of the visitor, if invited

    @property
    def cost(self) -> Decimal | None:
        return self.sums.cost if self.currency or self.free else None

    def of_kind(self, kind: str) -> tuple[int, Decimal]:
        """Tokens and cost."""
        if kind != "replies":
            return getattr(self.sums, f"{kind}_tokens"), getattr(self.sums, f"{kind}_cost")
        tokens, costs = zip(*map(self.of_kind, KINDS[1:]), strict=True)
        return self.sums.tokens - sum(tokens), self.sums.cost - sum(costs)


@dataclass(frozen=True, slots=True)
class Days:
    """From the first to the last, both included, in a time zone. None leaves an end open."""

    first: date | None = None
    last: date | None = None
    zone: tzinfo | None = None  # None: this machine's

    def start_of(self, day: date) -> float:
        return datetime.combine(day, time(), self.zone).timestamp()

    def selection(self, visitors: Collection[str] | None) -> Selection:
        since = self.start_of(self.first) if self.first else None
        return Selection(since, self.start_of(self.last + timedelta(1)) if self.last else None, visitors)


@dataclass(frozen=True, slots=True)
class Spending:
    """Each list has a row for each currency."""

    today: list[UsageRow]
    month: list[UsageRow]
    whole: list[UsageRow]  # the chosen range, as are the rest
    by_day: list[UsageRow]
    by_model: list[UsageRow]
    by_chat: Sequence[UsageRow] = ()  # the dearest
    more_chats: bool = False

    def with_chats(self, dearest: Sequence[UsageRow]) -> "Spending":
        return replace(self, by_chat=dearest[:LISTED_CHATS], more_chats=len(dearest) > LISTED_CHATS)


class Reports:
    def __init__(self, database: Database) -> None:
        self._database = database

    def usage(
        self, by: Sequence[Grouping], days: Days, visitors: Collection[str] | None = None
    ) -> list[UsageRow]:
        """In the order of their keys. With no visitors named, everyone's."""
        with self._database.reading() as connection:
            rows = _in_order(_rows(connection, by, days, visitors))
            names = invites.names(connection) if "visitor" in by else {}
        return [replace(row, name=names.get(row.key[by.index("visitor")])) for row in rows] if names else rows

    def spending(self, visitors: Collection[str], days: Days) -> Spending:
        today = datetime.now(days.zone).date()
        month = Days(today.replace(day=1), today, days.zone)
        with self._database.reading() as connection:
            both = _rows(connection, ["day", "model"], days, visitors)
            by_day = added(both, keep=0)
            lately = by_day if days == month else _rows(connection, ["day"], month, visitors, BRIEF)
        return Spending(
            added(row for row in lately if row.key == (today.isoformat(),)),
            added(lately),
            added(by_day),
            by_day,
            _dearest_first(added(both, keep=1)),
        )

    def dearest_chats(self, visitors: Collection[str], days: Days) -> list[UsageRow]:
        with self._database.reading() as connection:
            return _dearest_first(_rows(connection, ["session"], days, visitors, BRIEF, LISTED_CHATS + 1))

    def tally_old_calls(self, price_of: Callable[[str], Price | None], free: bool) -> None:
        """A database from before there were tallies has calls that they lack. `free` is for the unpriced."""
        with self._database.reading() as connection:
            if not tallies.is_empty(connection) or not ledger.has_spent(connection):
                return
        with self._database.writing() as connection:
            quotas.lock(connection)
            if tallies.is_empty(connection):  # another replica may have been first
                tallies.fill(connection, _old_rows(connection, price_of, free))


def is_deleted(session_key: str) -> bool:
    return session_key.startswith(DELETED)


def _old_rows(
    connection: Connection, price_of: Callable[[str], Price | None], free: bool
) -> Iterator[tallies.Row]:
    prices: dict[str, Price | None] = {}
    for visitor, session_id, calls, count in ledger.in_groups(connection):
        if calls.model not in prices:
            prices[calls.model] = price_of(calls.model)
        if calls.cost is None and free:
            calls.cost = Decimal(0)
        elif calls.cost and calls.output_cost is None and (price := prices[calls.model]):
            itemise(calls, count, price)
        yield tallies.row_of(visitor, session_id, calls, count)


def _rows(
    connection: Connection,
    by: Sequence[Grouping],
    days: Days,
    visitors: Collection[str] | None,
    figures: Sequence[str] = FIGURES,
    dearest: int | None = None,
) -> list[UsageRow]:
    selection = days.selection(visitors)
    offsets = _offsets(connection, selection, days.zone) if "day" in by else [(0, 0)]
    return [
        UsageRow(
            tuple(
                (_EPOCH + timedelta(int(value))).isoformat() if name == "day" else value
                for name, value in zip(by, row.key, strict=True)
            ),
            None if row.currency in ("", FREE) else row.currency,
            row.currency == FREE,
            row.sums,
            row.title,
            tuple(filter(None, row.caveats.split(","))),
        )
        for row in tallies.summed(connection, selection, by, offsets, figures, dearest)
        if row.sums.calls
    ]


def _offsets(connection: Connection, selection: Selection, zone: tzinfo | None) -> list[tuple[int, int]]:
    """Each moment from which the zone has a new offset from UTC, over the time that has calls."""

    def offset(moment: int) -> int:
        local = datetime.fromtimestamp(moment, zone) if zone else datetime.fromtimestamp(moment).astimezone()
        return int((local.utcoffset() or timedelta()).total_seconds())

    first, last = tallies.span(connection)
    step, week = tallies.QUARTER_SECONDS, 7 * 86_400
    moment = max(first, int(selection.since or 0) // step * step)
    found = [(moment, offset(moment))]
    while moment < min(last, selection.until or last):
        if offset(moment + week) == found[-1][1]:
            moment += week
        elif offset(moment := moment + step) != found[-1][1]:
            found.append((moment, offset(moment)))
    return found


def added(rows: Iterable[UsageRow], keep: int | None = None) -> list[UsageRow]:
    """One row for each currency, and for each value of the part of the key that is kept."""
    groups = defaultdict(list)
    for row in rows:
        groups[() if keep is None else (row.key[keep],), row.currency, row.free].append(row)
    return _in_order(
        UsageRow(
            *alike,
            _sum_of(group),
            caveats=tuple(sorted({name for row in group for name in row.caveats})),
        )
        for alike, group in groups.items()
    )


def _sum_of(rows: Iterable[UsageRow]) -> Sums:
    figures: list[Any] = [sum(each) for each in zip(*(_FIGURES_OF(row.sums) for row in rows), strict=True)]
    return Sums(*figures)


def _in_order(rows: Iterable[UsageRow]) -> list[UsageRow]:
    return sorted(rows, key=lambda row: (row.key, row.currency is None, row.currency or "", row.free))


def _dearest_first(rows: Iterable[UsageRow]) -> list[UsageRow]:
    return sorted(rows, key=lambda row: (-row.sums.cost, -row.sums.tokens, row.key))
