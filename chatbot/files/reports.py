"""Exports for people: the conversation as Markdown, and its usage as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from chatbot.locales import Language, say
from chatbot.records import Call, Message

_USAGE_FIELDS = (
    "turn",
    "purpose",
    "model",
    "status",
    "source",
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "reasoning_tokens",
    "predicted_input",
    "counted_output",
    "cost",
    "currency",
    "first_token_seconds",
    "seconds",
)
_AFTER_TOTAL = ("written_tokens", "held_tokens", "held_cost")  # so that the earlier columns keep their places


def iso_time(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")


def markdown(title: str, branch: Iterable[Message], language: Language) -> Iterator[str]:
    yield f"# {title}\n"
    for message in branch:
        files = [f"📎 {file[0]}" for file in (message.notes or {}).get("files", [])]
        if message.role != "tool" and (message.content or files):
            lines = [f"## {say(f'page.role_{message.role}', language)}", *files, message.content]
            if message.status != "done":
                lines.append(f"*{say(f'page.status_{message.status}', language)}*")
            yield from (f"\n{line}\n" for line in lines)


def usage_csv(calls: Iterable[Call]) -> Iterator[str]:
    """With a byte-order mark, without which Excel misreads Chinese."""
    yield "\ufeff" + _row(["time_utc", *_USAGE_FIELDS, "total_tokens", *_AFTER_TOTAL])
    total = 0
    for call in calls:
        total += call.input_tokens + call.output_tokens
        time = datetime.fromtimestamp(call.started, UTC).strftime("%Y-%m-%d %H:%M:%S")
        yield _row([time, *_cells(call, _USAGE_FIELDS), total, *_cells(call, _AFTER_TOTAL)])


def _cells(call: Call, names: Iterable[str]) -> list[object]:
    return [csv_cell(getattr(call, name)) for name in names]


def _row(cells: list[object]) -> str:
    csv.writer(out := io.StringIO()).writerow(cells)
    return out.getvalue()


def csv_cell(value: object) -> object:
    if isinstance(value, str):
        # Excel runs a cell that starts like a formula, and in some locales splits cells at a semicolon.
        text = " ".join(value.replace(";", ",").split())
        return f"'{text}" if text[:1] in tuple("=+-@＝＋－＠") else text
    if isinstance(value, float):
        return f"{value:.3f}"
    return value if value is None or isinstance(value, int) else f"{value:f}"
