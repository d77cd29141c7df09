"""What the tray's template calls."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

from chatbot.files.attachments import details_of
from chatbot.files.decoding import ENCODINGS
from chatbot.models.prices import format_cost

_MOST_RANGES = 12


def ranges(numbers: list[int]) -> str:
    """Such as "2-4, 7"."""
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda at: at[1] - at[0])]
    named = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
    return ", ".join(named[:_MOST_RANGES]) + (" …" if named[_MOST_RANGES:] else "")


FILE_FILTERS: dict[str, Callable[..., Any]] = {
    "ranges": ranges,
    "details": details_of,
    "encoding": ENCODINGS.get,
    "cost": format_cost,
}
