"""`chatbot usage`: what everyone has spent."""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from chatbot.cli.running import with_service
from chatbot.errors import SetupError

if TYPE_CHECKING:
    from chatbot.billing.reports import UsageRow
    from chatbot.service import Service


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--by", choices=("day", "model", "session", "visitor"), default="day")
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table")
    parser.add_argument("--since", type=_day, metavar="DAY", help="the first day, such as 2027-01-31")
    parser.add_argument("--until", type=_day, metavar="DAY", help="the last day, which is included")
    parser.add_argument(
        "--timezone", type=_zone, help="such as UTC or Asia/Shanghai (default: this machine's)"
    )


def run(arguments: argparse.Namespace) -> None:
    from chatbot.billing.report_csv import plain, usage_sheet

    if arguments.since and arguments.until and arguments.since > arguments.until:
        raise SetupError("--since is later than --until")
    rows = with_service(_read, arguments)
    if arguments.format == "csv":
        sys.stdout.buffer.write(usage_sheet([arguments.by], rows, ["key"]))
    elif arguments.format == "json":
        records = [
            {
                "key": row.key[0],
                "calls": row.sums.calls,
                "input_tokens": row.sums.input_tokens,
                "output_tokens": row.sums.output_tokens,
                "cost": plain(row.cost),
                "currency": row.currency,
            }
            for row in rows
        ]
        print(json.dumps(records, indent=2))
    else:
        print(_table(arguments.by, rows) if rows else "No calls.")


async def _read(service: "Service", arguments: argparse.Namespace) -> "list[UsageRow]":
    from chatbot.billing.reports import Days

    rows = await service.usage([arguments.by], Days(arguments.since, arguments.until, arguments.timezone))
    if arguments.by in ("session", "visitor"):
        rows = [replace(row, key=(row.name or row.key[0] or "none",)) for row in rows]
    return rows


def _table(by: str, rows: "Sequence[UsageRow]") -> str:
    from chatbot.billing.reports import KINDS, added
    from chatbot.locales import say
    from chatbot.models.prices import format_cost

    def cells(name: str, row: "UsageRow") -> list[str]:
        sums, currency = row.sums, row.currency
        cost = format_cost(sums.cost, currency) if currency else "free" if row.free else "unpriced"
        held = format_cost(sums.held_cost, currency) if currency else f"{sums.held_tokens:,} tokens"
        counts = (f"{each:,}" for each in (sums.calls, sums.input_tokens, sums.output_tokens))
        return [
            name,
            *counts,
            cost + "*" * bool(row.caveats),
            held if sums.held_tokens else "",
            row.title or "",
        ]

    totals = added(rows)
    held = "HELD" if any(row.sums.held_tokens for row in totals) else ""
    grid = [[by.upper(), "CALLS", "INPUT", "OUTPUT", "COST", held, "TITLE" if by == "session" else ""]]
    grid += [*(cells(row.key[0], row) for row in rows), *(cells("total", row) for row in totals)]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), title]).rstrip()
        for name, *figures, title in grid
    ]
    for row in totals:
        if currency := row.currency:
            parts = [(kind, row.of_kind(kind)[1]) for kind in KINDS] + [
                ("the cache saved", row.sums.cache_saving)
            ]
            if shown := [f"{name} {format_cost(cost, currency)}" for name, cost in parts if cost]:
                lines.append(f"In {currency}: {', '.join(shown)}")
    lines += [f"* {say(f'prices.{name}')}" for name in sorted({name for row in rows for name in row.caveats})]
    # A visitor's title must not steer the terminal.
    return "\n".join("".join(filter(str.isprintable, line)) for line in lines)


def _day(text: str) -> date:
    try:
        if 1970 < (day := date.fromisoformat(text)).year < 3000:
            return day
    except ValueError:
        pass
    raise argparse.ArgumentTypeError("must be a date, such as 2027-01-31")


def _zone(text: str) -> ZoneInfo:
    try:
        return ZoneInfo(text)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise argparse.ArgumentTypeError("must be a time zone, such as UTC or Asia/Shanghai") from None
