"""The usage table and its plot."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, get_args

from chatbot.billing.pricing import REPORTED
from chatbot.locales import Language
from chatbot.models.prices import Caveat, format_cost
from chatbot.records import Call, Totals
from chatbot.sessions.snapshot import Snapshot
from chatbot.ui.tab import Tab
from chatbot.ui.views.templates import text, without_maker

_COLUMNS = ("turn", "input", "output", "total", "cost", "source")
_DETAILS = ("purpose", "cached", "reasoning", "predicted", "first_token", "speed", "written", "held")
_OWN_WORDS = ("written", "held", "model")
_UNKNOWN = "–"


@dataclass(frozen=True, slots=True)
class Bar:
    turn: int
    context: int
    total: int
    compacted: bool


def usage(now: Snapshot, tab: Tab, free: bool) -> dict[str, Any]:
    """A row for each call that has ended, with the session's total after it."""
    rows: list[tuple[Call, int]] = []
    total = now.totals.tokens
    for call in reversed(now.calls):
        if call.status != "running":
            rows.append((call, total))
            total -= call.input_tokens + call.output_tokens
    names: tuple[str, ...] = _COLUMNS + _DETAILS if tab.details else _COLUMNS
    if tab.details or any(call.model != now.config.model for call, _ in rows):
        names += ("model",)
    return {
        "table": _table(rows, tab.language, names, free),
        "notes": _notes(now.totals, [call for call, _ in rows], tab.language),
        "bars": _bars(now, rows[::-1]),
    }


def _table(rows: list[tuple[Call, int]], language: Language, names: tuple[str, ...], free: bool) -> str:
    cells = [_cells(call, total, language, free) for call, total in rows]
    heads = [text(language, f"{'spending.' if name in _OWN_WORDS else ''}column_{name}") for name in names]
    return _html(tuple(heads), tuple(tuple(each[name] for name in names) for each in cells))


@lru_cache(64)  # a turn's first frame has the same table as the frame before it
def _html(heads: tuple[str, ...], rows: tuple[tuple[str, ...], ...]) -> str:
    import pandas as pd

    table = pd.DataFrame(list(rows), columns=list(heads), dtype=object)
    return table.to_html(index=False, border=0, escape=True, justify="right")


def _cells(call: Call, total: int, language: Language, free: bool) -> dict[str, str]:
    about = "≈" if call.source == "estimated" and call.input_tokens else ""
    source: str = call.source
    if call.status == "rejected":
        cost, source = _UNKNOWN, "rejected"
    elif call.cost is not None and call.currency:
        mark = "†" if call.priced_by == REPORTED else "*" if call.priced_by else ""
        cost = format_cost(call.cost, call.currency) + mark
    elif free or call.cost == 0:
        cost = text(language, "free")
        source = "reported" if source == "billed" else source  # nobody sends a bill for it
    else:
        cost = text(language, "unknown")
    writing = (call.seconds or 0) - (call.first_token_seconds or 0)
    purpose = text(language, f"purpose_{call.purpose}")
    return {
        "turn": str(call.turn) if call.purpose in ("reply", "tool") else f"{call.turn} · {purpose}",
        "input": f"{about}{call.input_tokens:,}",
        "output": f"{about}{call.output_tokens:,}",
        "total": f"{total:,}",
        "cost": cost,
        "source": text(language, f"source_{source}"),
        "purpose": purpose,
        "cached": _count(call.cached_tokens),
        "reasoning": _count(call.reasoning_tokens),
        "predicted": _count(call.predicted_input),
        "first_token": _UNKNOWN if call.first_token_seconds is None else f"{call.first_token_seconds:.2f} s",
        "speed": f"{call.output_tokens / writing:,.0f}/s"
        if call.output_tokens and writing > 0.05
        else _UNKNOWN,
        "written": _count(call.written_tokens),
        "held": _count(call.held_tokens or None),
        "model": without_maker(call.model),
    }


def _count(tokens: int | None) -> str:
    return _UNKNOWN if tokens is None else f"{tokens:,}"


def _notes(totals: Totals, calls: list[Call], language: Language) -> list[str]:
    named = {name for call in calls for name in call.priced_by.split(",")}
    notes = [f"* {text(language, f'prices.{name}')}" for name in get_args(Caveat) if name in named]
    if REPORTED in named:
        notes.append(text(language, "spending.reported"))
    if totals.held_tokens:
        costs = " + ".join(format_cost(cost, currency) for currency, cost in totals.held_costs.items())
        most = costs or text(language, "tokens", tokens=totals.held_tokens)
        notes.append(text(language, "spending.held_note", most=most))
    return notes


def _bars(now: Snapshot, rows: list[tuple[Call, int]]) -> list[Bar]:
    """One for each question: the input of its last reply."""
    bars: dict[int, Bar] = {}
    moments = sorted(made.created for made in now.compactions if made.kind in ("summary", "window"))
    first = rows[0][0].started if rows and now.more_calls else 0
    moments = [moment for moment in moments if moment > first]
    for call, total in rows:
        if call.purpose in ("reply", "tool") and call.input_tokens:
            earlier = bars.get(call.question_id)
            compacted = bool(earlier and earlier.compacted) or bool(moments and moments[0] <= call.started)
            moments = [moment for moment in moments if moment > call.started]
            bars[call.question_id] = Bar(call.turn, call.input_tokens, total, compacted)
    return list(bars.values())
