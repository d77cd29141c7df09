"""The usage table and its plot."""

from dataclasses import dataclass
from typing import Any

from chatbot.locales import Language
from chatbot.models.prices import format_cost
from chatbot.records import Call
from chatbot.sessions.snapshot import Snapshot
from chatbot.ui.tab import Tab
from chatbot.ui.views.templates import text

_COLUMNS = ("turn", "input", "output", "total", "cost", "source")
_DETAILS = ("purpose", "cached", "reasoning", "predicted", "first_token", "speed")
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
    return {"table": _table(rows, tab.language, tab.details, free), "bars": _bars(now, rows[::-1])}


def _table(rows: list[tuple[Call, int]], language: Language, details: bool, free: bool) -> str:
    import pandas as pd

    names = _COLUMNS + _DETAILS if details else _COLUMNS
    cells = [_cells(call, total, language, free)[: len(names)] for call, total in rows]
    table = pd.DataFrame(cells, columns=[text(language, f"column_{name}") for name in names], dtype=object)
    return table.to_html(index=False, border=0, escape=True, justify="right")


def _cells(call: Call, total: int, language: Language, free: bool) -> list[str]:
    about = "≈" if call.source == "estimated" and call.input_tokens else ""
    cost = (
        text(language, "free" if free else "unknown")
        if call.cost is None
        else format_cost(call.cost, call.currency or "")
    )
    writing = (call.seconds or 0) - (call.first_token_seconds or 0)
    return [
        f"{call.turn} · {text(language, 'purpose_summary')}" if call.purpose == "summary" else str(call.turn),
        f"{about}{call.input_tokens:,}",
        f"{about}{call.output_tokens:,}",
        f"{total:,}",
        _UNKNOWN if call.status == "rejected" else cost,
        text(language, "source_rejected" if call.status == "rejected" else f"source_{call.source}"),
        text(language, f"purpose_{call.purpose}"),
        _UNKNOWN if call.cached_tokens is None else f"{call.cached_tokens:,}",
        _UNKNOWN if call.reasoning_tokens is None else f"{call.reasoning_tokens:,}",
        f"{call.predicted_input:,}",
        _UNKNOWN if call.first_token_seconds is None else f"{call.first_token_seconds:.2f} s",
        f"{call.output_tokens / writing:,.0f}/s" if call.output_tokens and writing > 0.05 else _UNKNOWN,
    ]


def _bars(now: Snapshot, rows: list[tuple[Call, int]]) -> list[Bar]:
    """One for each question: the input of its last reply."""
    bars: dict[int, Bar] = {}
    moments = sorted(made.created for made in now.compactions if made.kind in ("summary", "window"))
    first = rows[0][0].started if rows and now.more_calls else 0
    moments = [moment for moment in moments if moment > first]
    for call, total in rows:
        if call.purpose != "summary" and call.input_tokens:
            earlier = bars.get(call.question_id)
            compacted = bool(earlier and earlier.compacted) or bool(moments and moments[0] <= call.started)
            moments = [moment for moment in moments if moment > call.started]
            bars[call.question_id] = Bar(call.turn, call.input_tokens, total, compacted)
    return list(bars.values())
