"""Which of a list of texts hold a term.

Spaced words go in SQLite's FTS5, which stems them. Chinese is kept as an array of characters instead: sorting
four million of them takes a twentieth of a second, where FTS5 takes three to index their pairs.
"""

import json
import sqlite3
import weakref
from collections.abc import Sequence

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from chatbot.memory.terms import UNSPACED, spaced

Rows = NDArray[np.intp]

UNSORTED = 200_000  # characters that are scanned before all are sorted again
CACHED_ROWS = 300_000  # a draft asks for the same terms at each keystroke

# Rows cross to SQLite and back as one JSON value: each step of a cursor gives up the interpreter's lock, and
# on a busy server getting it back takes longer than the work.
_FIND = "SELECT json_group_array(rowid) FROM texts WHERE texts MATCH ?"
_ROWS = "key + ?, value FROM json_each(?)"


class KeywordIndex:
    """Texts are numbered from 0 as they are added. Not for two threads at once."""

    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
        weakref.finalize(self, self._db.close)
        self._db.execute(
            "CREATE VIRTUAL TABLE texts USING fts5(terms, content='', tokenize='porter unicode61')"
        )
        self._units = bytearray()  # in UTF-16, the texts that are not plain ASCII
        self._starts = np.zeros(1, np.intp)  # where each text starts in the units, and the last one ends
        self._sorted = 0  # how many units the next two are good for
        self._places = np.zeros(0, np.int32)  # of the units, by their value
        self._bounds = np.zeros(0, np.intp)  # where each value's places start
        self._found: LRUCache[str, Rows] = LRUCache(
            CACHED_ROWS, lambda rows: min(CACHED_ROWS, 500 + len(rows))
        )

    def __len__(self) -> int:
        return len(self._starts) - 1

    def add(self, texts: Sequence[str]) -> None:
        self._write(f"INSERT INTO texts(rowid, terms) SELECT {_ROWS}", texts)
        units = [b"" if text.isascii() else _utf16(f"{text}\n") for text in texts]
        ends = self._starts[-1] + np.cumsum([len(each) // 2 for each in units], dtype=np.intp)
        self._starts = np.concatenate([self._starts, ends])
        self._units += b"".join(units)

    def remove_last(self, texts: Sequence[str]) -> None:
        """FTS5 keeps no copy, so it needs each text as it was added."""
        self._starts = self._starts[: len(self._starts) - len(texts)]
        del self._units[2 * self._starts[-1] :]
        self._sorted = min(self._sorted, len(self._units) // 2)
        self._write(f"INSERT INTO texts(texts, rowid, terms) SELECT 'delete', {_ROWS}", texts)

    def rows_with(self, term: str) -> Rows:
        if (rows := self._found.get(term)) is None:
            rows = self._found[term] = self._scan(term) if UNSPACED.match(term) else self._look_up(term)
        return rows

    def _look_up(self, term: str) -> Rows:
        return np.array(json.loads(self._db.execute(_FIND, (f'"{term}"',)).fetchone()[0]), np.intp)

    def _scan(self, term: str) -> Rows:
        units, wanted = np.frombuffer(self._units, "<u2"), np.frombuffer(_utf16(term), "<u2")
        places = self._places_of(int(wanted[0]), units)
        for offset, unit in enumerate(wanted[1:], 1):
            places = places[units[places + offset] == unit]  # each text's line break ends a match in time
        rows = np.searchsorted(self._starts, places, side="right") - 1
        return rows[np.diff(rows, prepend=-1) > 0]

    def _places_of(self, unit: int, units: NDArray[np.uint16]) -> Rows:
        if len(units) - self._sorted > UNSORTED:
            self._places = np.argsort(units, kind="stable").astype(np.int32)
            self._bounds = np.append(0, np.bincount(units, minlength=2**16).cumsum())
            self._sorted = len(units)
        known = (
            self._places[self._bounds[unit] : self._bounds[unit + 1]] if self._sorted else self._places[:0]
        )
        since = self._sorted + np.flatnonzero(units[self._sorted :] == unit)
        return np.concatenate([known[known < self._sorted], since])

    def _write(self, statement: str, texts: Sequence[str]) -> None:
        self._found.clear()
        self._db.execute(statement, (len(self), json.dumps(list(map(spaced, texts)), ensure_ascii=False)))


def _utf16(text: str) -> bytes:
    return text.encode("utf-16-le", errors="replace")
