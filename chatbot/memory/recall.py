"""Brings back, verbatim and within a budget, the old passages that bear on a question.

What comes back depends only on what is held, never on how it was added, so a draft's count is what is sent.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice

from chatbot.locales import Language, say
from chatbot.memory.index import KeywordIndex
from chatbot.memory.terms import bulk, language_of, search_terms, segments
from chatbot.records import Attachment, Message

BATCH = 100  # segments indexed in one step, so that other threads get their turn
MATCHES = 150
# An answer often shares no word with the question, but stands next to a segment that does.
# A match lends a share of its score to segments on either side, halved for each stretch of text between.
NEIGHBOURS = 4
SHARE = 0.35
HALVING_BULK = 300
MAX_MISFITS = 4  # segments that did not fit before the block counts as full
FILE_SPAN = 2**32  # each file has its own run of segment numbers, after the conversation's


@dataclass(frozen=True)
class Passage:
    """Verbatim text, from a turn or from a file."""

    text: str
    turn: int | None
    file: str | None


@dataclass(frozen=True)
class Recalled:
    text: str  # opens the final user message and ends in a blank line; the question follows
    passages: tuple[Passage, ...]


@dataclass(frozen=True, slots=True)
class Origin:
    """The message or file that a segment was cut from."""

    role: str
    id: int | None = None
    turn: int | None = None
    file: str | None = None


@dataclass(frozen=True, slots=True)
class Segment:
    text: str
    origin: Origin
    fade: float  # what is left of a match's share beyond this segment


def cut(text: str, origin: Origin) -> Iterator[Segment]:
    for segment in segments(text):
        yield Segment(segment, origin, 0.5 ** (bulk(segment) / HALVING_BULK))


class RecallIndex:
    """One session's old messages and large files. Safe to call from several threads."""

    def __init__(self) -> None:
        self.size = 0  # characters held
        self.file_ids: set[int] = set()
        self._messages: list[tuple[int, int, int]] = []  # id, position, and the number of its first segment
        self._next = 0  # the number of the conversation's next segment
        self._segments: dict[int, Segment] = {}
        self._index = KeywordIndex()
        self._lock = threading.Lock()

    @property
    def last_id(self) -> int:
        return self._last()[0]

    @property
    def last_position(self) -> int:
        return self._last()[1]

    def extend(self, messages: Iterable[Message]) -> None:
        """Adds the branch's next messages, oldest first. One that is already held is passed over."""
        with self._lock:
            self._add(self._cut(list(messages)))

    def truncate(self, position: int) -> None:
        """Forgets the messages after this position."""
        with self._lock:
            end = self._next
            while self._messages and self.last_position > position:
                self._next = self._messages.pop()[2]
            for start in range(self._next, end, BATCH):
                gone = {
                    number: self._segments.pop(number).text
                    for number in range(start, min(start + BATCH, end))
                }
                self._index.remove(gone.items())
                self.size -= sum(map(len, gone.values()))

    def add_file(self, file: Attachment) -> None:
        with self._lock:
            if file.id not in self.file_ids:
                origin = Origin("file", file=file.name)
                self._add(enumerate(cut(file.text, origin), (file.id + 1) * FILE_SPAN))
                self.file_ids = self.file_ids | {file.id}  # a new set, as another thread may be reading it

    def recall(
        self, question: str, budget: int, count: Callable[[str], int], skip: Collection[int] = ()
    ) -> Recalled | None:
        """The best passages within `budget` tokens, or None. `skip` names messages already in the prompt."""
        terms = search_terms(question)
        if not terms or budget <= 0:
            return None
        with self._lock:
            matches = {
                number: score
                for number, score in self._index.search(terms, MATCHES).items()
                if self._segments[number].origin.id not in skip
            }
            ranked = {number: self._segments[number] for number in self._rank(matches)}
        ranked = {number: segment for number, segment in ranked.items() if segment.origin.id not in skip}
        language = language_of(question)
        chosen = pack(ranked, budget, count, language)
        # Tokens can merge or split where segments meet, so only a count of the whole block is sure.
        while chosen.keys() & matches:
            recalled = render(chosen, language)
            if count(recalled.text) <= budget:
                return recalled
            chosen.popitem()
        return None

    def _last(self) -> tuple[int, int, int]:
        return next(iter(self._messages[-1:]), (0, 0, 0))

    def _cut(self, messages: list[Message]) -> Iterator[tuple[int, Segment]]:
        for message in messages:
            if 0 < message.position <= self.last_position:
                continue
            self._messages.append((message.id, message.position, self._next))
            if message.sendable:
                origin = Origin(message.role, message.id, message.turn)
                for segment in cut(message.text, origin):
                    self._next += 1
                    yield self._next - 1, segment

    def _add(self, numbered: Iterator[tuple[int, Segment]]) -> None:
        while batch := dict(islice(numbered, BATCH)):
            self._index.add((number, segment.text) for number, segment in batch.items())
            self._segments.update(batch)
            self.size += sum(len(segment.text) for segment in batch.values())

    def _rank(self, matches: dict[int, float]) -> list[int]:
        scores: dict[int, float] = defaultdict(float)
        for number, score in matches.items():
            weight = score**2  # so that one strong match outweighs a crowd of weak ones
            scores[number] += weight
            for step in (-1, 1):
                share = SHARE * weight
                for other in range(number + step, number + step * (NEIGHBOURS + 1), step):
                    if other not in self._segments:
                        break
                    fade = self._segments[other].fade
                    scores[other] += share * fade**0.5  # measured to its middle
                    share *= fade
        return sorted(scores, key=lambda number: (scores[number], number), reverse=True)


def pack(
    ranked: dict[int, Segment], budget: int, count: Callable[[str], int], language: Language
) -> dict[int, Segment]:
    """The best segments that fit, best first."""
    room = budget - count(render({}, language).text)
    chosen: dict[int, Segment] = {}
    turns: set[int | None] = set()
    misfits = 0
    for number, segment in ranked.items():
        text, origin = segment.text, segment.origin
        if not text.strip():
            continue
        cost = count(f"{label(origin, origin.turn not in turns, language)}{text}\n")
        if cost <= room:
            chosen[number] = segment
            turns.add(origin.turn)
            room -= cost
        elif (misfits := misfits + 1) == MAX_MISFITS:
            break
    return chosen


def label(origin: Origin, opens_turn: bool, language: Language) -> str:
    turn = f"#{origin.turn} " if opens_turn and origin.turn is not None else ""
    return turn + say(f"recall.{origin.role}", language, name=origin.file) + (" " if language == "en" else "")


def render(chosen: dict[int, Segment], language: Language) -> Recalled:
    lines = [say("recall.header", language)]
    passages: list[Passage] = []
    # Segments that follow one another in one source are joined again.
    runs = groupby(enumerate(sorted(chosen)), lambda pair: (pair[1] - pair[0], chosen[pair[1]].origin))
    for (_, origin), run in runs:
        text = "".join(chosen[number].text for _, number in run).strip("\r\n")
        lines.append(label(origin, not passages or passages[-1].turn != origin.turn, language) + text)
        passages.append(Passage(text, origin.turn, origin.file))
    return Recalled("\n".join([*lines, say("recall.footer", language), "\n"]), tuple(passages))
