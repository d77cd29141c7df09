"""A report as a spreadsheet."""

import csv
import io
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from chatbot.billing.reports import KINDS, Grouping, UsageRow, is_deleted
from chatbot.files.imports import digest
from chatbot.files.reports import csv_cell

VISITORS_GROUPS: tuple[Grouping, ...] = ("day", "model", "session")
_FIGURES = ("calls", "input_tokens", "output_tokens", "cost", "currency", "price")
_MORE = ("cached_tokens", "cache_saving", "held_tokens", "held_cost")


def plain(cost: Decimal | None) -> str | None:
    """Every digit that matters, and no exponent."""
    return None if cost is None else f"{cost.normalize():f}"


def price_of(row: UsageRow) -> str:
    """Where its cost comes from, if not simply from the price list."""
    return "free" if row.free else " ".join(row.caveats) if row.currency else "unknown"


def usage_sheet(by: Sequence[Grouping], rows: Sequence[UsageRow], heads: Sequence[str] = ()) -> bytes:
    """With a byte-order mark, without which Excel misreads Chinese. `heads` renames the keys' columns."""
    out = io.StringIO()
    writer = csv.writer(out)
    titled = "session" in by
    kinds = [f"{kind}_{figure}" for kind in KINDS for figure in ("tokens", "cost")]
    writer.writerow([*(heads or by), *_FIGURES, *_MORE, *kinds, *(["title"] if titled else [])])
    for row in rows:
        sums = row.sums
        cells = [*map(csv_cell, row.key), sums.calls, sums.input_tokens, sums.output_tokens]
        cells += [plain(row.cost), row.currency, price_of(row)]
        pairs = [(sums.cached_tokens, sums.cache_saving), (sums.held_tokens, sums.held_cost)]
        for tokens, cost in (*pairs, *map(row.of_kind, KINDS)):
            cells += [tokens, None if row.cost is None else plain(cost)]
        writer.writerow([*cells, csv_cell(row.title)] if titled else cells)
    return out.getvalue().encode("utf-8-sig")


def visitors_sheet(rows: Sequence[UsageRow]) -> bytes:
    """A session's id would let whoever is handed the sheet into it, so its digest stands in."""
    return usage_sheet(VISITORS_GROUPS, [replace(row, key=_without_id(*row.key)) for row in rows])


def _without_id(day: str, model: str, session: str) -> tuple[str, ...]:
    return day, model, session if not session or is_deleted(session) else digest([session])
