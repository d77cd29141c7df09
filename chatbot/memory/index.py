"""BM25 over numbered texts, by SQLite's FTS5 in memory. A search reads a bounded number of postings.

Rows cross to SQLite and back as one JSON value: each step of a cursor gives up the interpreter's lock, and
on a busy server getting it back takes longer than the work.
"""

import json
import sqlite3
import weakref
from collections.abc import Iterable
from typing import Any

from chatbot.memory.terms import indexed, is_character

RARE = 300  # a term in fewer texts than this finds them all
MAX_SCORED = 600  # texts found by rare terms
MAX_READ = 6000  # postings of all the terms that count toward a score
NEWEST = 100  # texts found by common terms alone

COUNT = """
SELECT json_group_array(json((
    SELECT json_array(count(*), min(rowid), term.value)
    FROM (SELECT rowid FROM texts WHERE texts MATCH term.value ORDER BY rowid DESC LIMIT ?)
))) FROM json_each(?) AS term
"""
FIND = """
SELECT json_group_array(rowid) FROM (SELECT rowid FROM texts WHERE texts MATCH ? ORDER BY rowid DESC LIMIT ?)
"""
# The plus keeps SQLite from running the search anew for each candidate.
SCORE = """
SELECT json_group_array(json_array(rowid, score)) FROM (
    SELECT rowid, -bm25(texts) AS score FROM texts
    WHERE texts MATCH ? AND +rowid IN (SELECT value FROM json_each(?))
    ORDER BY score DESC, rowid DESC LIMIT ?
)
"""
ROWS = "json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(?)"


def by_chance(occurring: list[str], terms: list[str]) -> bool:
    """Unrelated Chinese texts share a character or two: without a word, half of them must occur."""
    return all(map(is_character, occurring)) and 2 * len(occurring) < sum(map(is_character, terms))


class KeywordIndex:
    """Not for two threads at once."""

    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
        weakref.finalize(self, self._db.close)
        self._db.execute(
            "CREATE VIRTUAL TABLE texts USING fts5(terms, content='', tokenize='porter unicode61')"
        )

    def add(self, texts: Iterable[tuple[int, str]]) -> None:
        self._write(f"INSERT INTO texts(rowid, terms) SELECT {ROWS}", texts)

    def remove(self, texts: Iterable[tuple[int, str]]) -> None:
        """The index keeps no copy, so it needs each text as it was added."""
        self._write(f"INSERT INTO texts(texts, rowid, terms) SELECT 'delete', {ROWS}", texts)

    def search(self, terms: list[str], limit: int) -> dict[int, float]:
        """The best texts' numbers and scores. Ties go to the higher number."""
        quoted = {f'"{term}"': term for term in terms}
        rare, common = self._by_rarity(list(quoted))
        if by_chance([quoted[term] for term in rare | common], terms):
            return {}
        found = self._read(FIND, " OR ".join(rare), MAX_SCORED) if rare else []
        found += self._newest(list(common))
        scored, room = [], MAX_READ
        for term, count in (rare | common).items():
            room -= count if count < RARE else self._count([term], room + 1)[0][0]
            if room < 0:
                break
            scored.append(term)
        if not scored:  # each term is nearly everywhere, and tells no text from another
            return dict.fromkeys(found[:limit], 1.0)
        return dict(self._read(SCORE, " OR ".join(scored), json.dumps(found), limit))

    def _by_rarity(self, terms: list[str]) -> tuple[dict[str, int], dict[str, int]]:
        """The terms that occur, with their counts: those that may find texts, then the others."""
        rare: dict[str, int] = {}
        common: dict[str, int] = {}
        # Where counting stopped early, the rarer term is the one that had to reach further back.
        for count, _, term in sorted(row for row in self._count(terms, RARE) if row[0]):
            fits = count < RARE and sum(rare.values()) + count <= MAX_SCORED
            (rare if fits else common)[term] = count
        return rare, common

    def _newest(self, common: list[str]) -> list[int]:
        """The newest texts that have the three rarest of these terms, or failing that two, or one."""
        for size in range(min(len(common), 3), 0, -1):
            if found := self._read(FIND, " AND ".join(common[:size]), NEWEST):
                return found
        return []

    def _count(self, terms: list[str], limit: int) -> list[Any]:
        return self._read(COUNT, limit, json.dumps(terms))

    def _read(self, query: str, *values: object) -> list[Any]:
        return json.loads(self._db.execute(query, values).fetchone()[0])

    def _write(self, statement: str, texts: Iterable[tuple[int, str]]) -> None:
        rows = [(number, indexed(text)) for number, text in texts]
        self._db.execute(statement, (json.dumps(rows, ensure_ascii=False),))
