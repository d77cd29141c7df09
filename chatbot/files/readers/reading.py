"""What a reader gives back, and why it may refuse."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

MAX_TEXT_CHARS = 10_000_000
MAX_PIXELS = 64_000_000
DETAIL_PIXELS = {"high": 2**21, "medium": 2**19, "low": 2**17}  # the most that an image is sent with


@dataclass(slots=True)
class Reading:
    """The fields are those of `Attachment`."""

    text: str = ""
    notes: dict[str, Any] = field(default_factory=dict)
    data: bytes = b""
    source: bytes = b""


class Unreadable(Exception):
    """Its one argument is an entry of `locales/files.toml`."""


def joined(blocks: Iterable[str], joint: str = "\n\n") -> str:
    """Stops reading as soon as there is too much."""
    kept, length = [], 0
    for block in filter(None, blocks):
        kept.append(block)
        length += len(block) + len(joint)
        if length > MAX_TEXT_CHARS:
            raise Unreadable("too_long")
    return joint.join(kept)


def table(rows: Iterable[Iterable[str]]) -> str:
    """A row to a line, with bars between its cells, so that an empty cell keeps its place."""
    cleaned = ([" ".join(cell.replace("|", "\\|").split()) for cell in row] for row in rows)
    return joined((f"| {' | '.join(row)} |" for row in cleaned if any(row)), "\n")
