"""The Spending panel: the days that it covers, and its figures as text."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from chatbot.billing.reports import KINDS, Days, Spending, UsageRow, is_deleted
from chatbot.errors import ChatError
from chatbot.locales import Language
from chatbot.models.prices import format_cost
from chatbot.ui.views.templates import text

MOST_BARS = 93
_YEARS = range(2000, 2200)


@dataclass(frozen=True, slots=True)
class DayBar:
    place: int
    parts: list[tuple[str, float]]  # each kind's height, as a share of the tallest bar
    label: str


@dataclass(frozen=True, slots=True)
class Plot:
    """Of one currency, or of the tokens that have none."""

    title: str
    first: date
    last: date
    places: int
    bars: list[DayBar]


def _zone_of(given: str) -> tzinfo:
    """Such as `480 Asia/Shanghai`: the minutes ahead of UTC serve if the name is unknown here."""
    minutes, _, name = given.partition(" ")
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(name)
    with suppress(ValueError, OverflowError):
        return timezone(timedelta(minutes=int(minutes)))
    return UTC


def days_of(first: str, last: str, browser_zone: str) -> Days:
    """By default, this month so far."""
    zone = _zone_of(browser_zone)
    today = datetime.now(zone).date()
    try:
        end = date.fromisoformat(last) if last else today
        start = date.fromisoformat(first) if first else end.replace(day=1)
    except ValueError:
        raise ChatError("spending.bad_range") from None
    if start > end or start.year not in _YEARS or end.year not in _YEARS:
        raise ChatError("spending.bad_range")
    return Days(start, end, zone)


def figures(spent: Spending, days: Days, language: Language) -> dict[str, Any]:
    priced = [row for row in spent.whole if row.currency]
    kinds = [
        (kind, tokens, " + ".join(format_cost(row.of_kind(kind)[1], row.currency or "") for row in priced))
        for kind in KINDS
        if (tokens := sum(row.of_kind(kind)[0] for row in spent.whole))
    ]
    units = list(dict.fromkeys(row.currency for row in spent.whole))
    return {
        "spent": spent,
        "days": days,
        "kinds": kinds,
        "plots": [_plot(spent.by_day, currency, days, language) for currency in units],
        "cost": partial(_cost, language),
        "is_deleted": is_deleted,
        "saved": _sum(priced, "cache_saving"),
        "held": _sum(priced, "held_cost"),
        "caveats": sorted({name for row in spent.whole for name in row.caveats}),
    }


def _cost(language: Language, rows: Sequence[UsageRow]) -> str:
    shown = [
        format_cost(row.sums.cost, row.currency) + "*" * bool(row.caveats)
        if row.currency
        else text(language, "free" if row.free else "spending.unpriced")
        for row in rows
        if not row.free or len(rows) == 1
    ]
    return " + ".join(shown) or "0"


def _sum(rows: Sequence[UsageRow], figure: str) -> str:
    values = ((getattr(row.sums, figure), row.currency or "") for row in rows)
    return " + ".join(format_cost(value, currency) for value, currency in values if value)


def _plot(by_day: Sequence[UsageRow], currency: str | None, days: Days, language: Language) -> Plot:
    rows = [(date.fromisoformat(row.key[0]), row) for row in by_day if row.currency == currency]
    first, last = days.first or rows[0][0], days.last or rows[-1][0]
    if (last - first).days >= MOST_BARS:  # leave out the empty ends of a long range
        first, last = rows[0][0], rows[-1][0]
    count = (last - first).days + 1
    step = -(-count // MOST_BARS)
    sums: dict[int, dict[str, Decimal]] = {}
    for day, row in rows:
        parts = sums.setdefault((day - first).days // step, dict.fromkeys(KINDS, Decimal(0)))
        for kind in KINDS:
            parts[kind] += row.of_kind(kind)[bool(currency)]
    top = max(sum(parts.values(), Decimal(0)) for parts in sums.values())

    def shown(value: Decimal) -> str:
        return format_cost(value, currency) if currency else text(language, "tokens", tokens=int(value))

    def label(place: int, value: Decimal) -> str:
        start = first + timedelta(place * step)
        return f"{start}{f' – {min(last, start + timedelta(step - 1))}' if step > 1 else ''}: {shown(value)}"

    bars = [
        DayBar(
            place,
            [(kind, float(value / top)) for kind, value in parts.items() if value > 0],
            label(place, sum(parts.values(), Decimal(0))),
        )
        for place, parts in sums.items()
    ]
    title = text(language, "spending.plot_days" if step > 1 else "spending.plot", days=step, most=shown(top))
    return Plot(title, first, last, -(-count // step), bars)
