"""Brings back, verbatim, the old passages that bear on a question: more for a strong match than a weak one.

What comes back depends only on what is held, never on how it was added, so a draft's count is what is sent.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from chatbot.memory import ranking
from chatbot.memory.index import KeywordIndex
from chatbot.memory.passages import Origin, Recalled, Segment, pack, render
from chatbot.memory.query import Query
from chatbot.memory.ranking import Scores
from chatbot.memory.terms import bulk, search_terms, segments
from chatbot.memory.vectors import Vectors, unit
from chatbot.records import Attachment, Message

BATCH = 500  # segments indexed in one step, so that other threads get their turn
CANDIDATES = 300
LEAST_TOKENS = 100  # for the weakest match that is recalled at all
FULL_TOKENS = 2_000  # for the strongest, if the budget is no smaller
FACTS = np.dtype([("size", "f4"), ("message", "i4"), ("own", "?"), ("month", "i1"), ("asks", "?")])

Embed = Callable[[str], Scores]


class RecallIndex:
    """One session's large files, then its messages. Not for two threads at once."""

    def __init__(self, files: Iterable[Attachment] = ()) -> None:
        self.size = 0  # characters held
        self.segments: list[Segment] = []
        self.vectors = Vectors()
        self._messages: list[tuple[int, int, int]] = []  # id, position, and the number of its first segment
        self._words = KeywordIndex()
        self._facts = np.zeros(0, FACTS)
        for file in files:
            origin = Origin("file", file=file.name)
            self._add([Segment(text, origin) for text in segments(file.text)])

    @property
    def last_id(self) -> int:
        return self._messages[-1][0] if self._messages else 0

    @property
    def last_position(self) -> int:
        return self._messages[-1][1] if self._messages else 0

    def extend(self, messages: Iterable[Message]) -> None:
        """Adds the branch's next messages, oldest first."""
        added: list[Segment] = []
        for message in messages:
            self._messages.append((message.id, message.position, len(self.segments) + len(added)))
            if message.sendable:
                origin = Origin.of(message)
                added += [Segment(text, origin) for text in segments(message.text)]
        self._add(added)

    def truncate(self, position: int) -> None:
        """Forgets the messages after this position."""
        if self.last_position <= position:
            return
        end = self._end_of(position)
        while self.last_position > position:
            self._messages.pop()
        gone = [segment.text for segment in self.segments[end:]]
        self._words.remove_last(gone)
        self.size -= sum(map(len, gone))
        del self.segments[end:]
        self._facts = self._facts[:end]
        self.vectors.resize(end)

    def recall(
        self,
        query: Query,
        budget: int,
        count: Callable[[str], int],
        upto: int,
        skip: Collection[int] = (),
        embed: Embed | None = None,
    ) -> Recalled | None:
        """From the files, and the messages up to this position but for those in `skip`."""
        end = self._end_of(upto)
        if not end or budget <= 0:
            return None
        allowed = ~np.isin(self._facts["message"][:end], list(skip))
        matches = [self._match(reading, query, allowed, embed) for reading in query.readings]
        strength = max(each for _, each in matches)
        if strength < 0:
            return None
        scores = np.max([scores * (1 + min(each, 1)) for scores, each in matches if each >= 0], 0)
        if not scores.any():
            return None
        best = int(np.flatnonzero(scores == scores.max())[-1])
        wanted = min(budget, round(LEAST_TOKENS + max(budget, FULL_TOKENS) * min(1, strength) ** 3))
        spread = ranking.with_neighbours(scores, self._facts["size"]) * allowed
        spread[self._facts["asks"][:end]] *= ranking.ENDS_ASKING
        ranked = self._ranked(spread, best)
        chosen = pack(ranked, wanted, budget, count, query.language)
        # Tokens can merge or split where segments meet, so only a count of the whole block is sure.
        while scores[list(chosen)].any():
            recalled = render(chosen, query.language)
            if count(recalled.text) <= budget:
                terms = search_terms(" ".join(query.readings[:2][-1]))
                return replace(recalled, terms=tuple(terms), best=self.segments[best].text)
            chosen.popitem()
        return None

    def _match(
        self, reading: Sequence[str], query: Query, allowed: np.ndarray, embed: Embed | None
    ) -> tuple[Scores, float]:
        """Each segment's score, and the strength of the best."""
        terms = search_terms("\n".join(reading))
        words = ranking.match_words(self._words, terms, self._facts["size"], allowed)
        cosines = None
        if embed:
            cosines = self.vectors.cosines(unit(np.sum([*map(embed, reading)], 0)), len(allowed))
        if cosines is not None:
            cosines *= allowed
        scores = ranking.blend(words, cosines, self.vectors.made(len(allowed)))
        if query.personal:
            scores[self._facts["own"][: len(allowed)]] *= ranking.OWN_WORDS
        if query.month:
            scores[self._facts["month"][: len(allowed)] == query.month] *= ranking.NAMED_MONTH
        looks_back = query.personal or query.past
        strengths = [] if cosines is None else [ranking.strength(words, float(cosines.max()), looks_back)]
        if cosines is None or not self.vectors.covers(len(allowed)):
            strengths.append(ranking.strength(words, None, looks_back))
        return scores, max(strengths)

    def _ranked(self, scores: Scores, best: int) -> dict[int, Segment]:
        """The best match itself, then by score. Ties go to the newer."""
        floor = np.partition(scores, -CANDIDATES)[-CANDIDATES] if len(scores) > CANDIDATES else 0
        rows = np.flatnonzero(scores >= max(floor, ranking.FAINTEST * scores.max()))
        order = rows[np.argsort(scores[rows], kind="stable")][::-1][:CANDIDATES]
        return {row: self.segments[row] for row in (best, *order.tolist())}

    def _end_of(self, position: int) -> int:
        """The number of the first segment after this position."""
        later = bisect_right(self._messages, position, key=lambda held: held[1])
        return self._messages[later][2] if later < len(self._messages) else len(self.segments)

    def _add(self, added: list[Segment]) -> None:
        if not added:
            return
        texts = [segment.text for segment in added]
        for start in range(0, len(texts), BATCH):
            self._words.add(texts[start : start + BATCH])
        self.segments += added
        self.size += sum(map(len, texts))
        self._facts = np.append(self._facts, np.array([*map(_facts, added)], FACTS))
        self.vectors.resize(len(self.segments))


def _facts(segment: Segment) -> tuple[int, int, bool, int, bool]:
    text, origin = segment.text, segment.origin
    month = int(origin.day[5:7] or 0)
    return bulk(text), origin.id or 0, origin.role == "user", month, text.rstrip().endswith(("?", "？"))
