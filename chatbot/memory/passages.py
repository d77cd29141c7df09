"""Recalled text: the segments that it is cut from, and the dated block that the model reads."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from itertools import groupby

from chatbot.locales import Language, say
from chatbot.records import Message

MAX_MISFITS = 4  # segments that did not fit before the block counts as full
GAP = "…"


@dataclass(frozen=True, slots=True)
class Origin:
    """The message or file that a segment was cut from."""

    role: str
    id: int | None = None
    turn: int | None = None
    file: str | None = None
    day: str = ""

    @classmethod
    def of(cls, message: Message) -> "Origin":
        dated = message.created and not (message.notes or {}).get("undated")
        day = date.fromtimestamp(message.created).isoformat() if dated else ""
        return cls(message.role, message.id, message.turn, day=day)


@dataclass(frozen=True, slots=True)
class Segment:
    text: str
    origin: Origin


@dataclass(frozen=True, slots=True)
class Passage:
    """Verbatim text: segments that follow one another in one message or file."""

    text: str
    origin: Origin


@dataclass(frozen=True, slots=True)
class Recalled:
    text: str  # opens the final user message and ends in a blank line; the question follows
    passages: tuple[Passage, ...]
    terms: tuple[str, ...] = ()  # that were searched for
    best: str = ""  # the segment that matched best


def pack(
    ranked: dict[int, Segment], wanted: int, most: int, count: Callable[[str], int], language: Language
) -> dict[int, Segment]:
    """The best segments that fit in `wanted` tokens, best first. The first alone may take up to `most`."""
    room = wanted - count(render({}, language).text)
    chosen: dict[int, Segment] = {}
    days = {""}
    misfits = 0
    for number, segment in ranked.items():
        text, origin = segment.text, segment.origin
        if not text.strip():
            continue
        cost = count(f"{_label(origin, language)}{text}\n")
        if origin.day in days:
            cost += 1 - (number - 1 in chosen) - (number + 1 in chosen)  # a gap opens, or closes
        else:
            cost += count(_date_line(origin.day, max(days, key=lambda day: day[:4] == origin.day[:4])) + "\n")
        if cost <= room + (0 if chosen else most - wanted):
            chosen[number] = segment
            days.add(origin.day)
            room -= cost
        elif (misfits := misfits + 1) == MAX_MISFITS:
            break
    return chosen


def render(chosen: dict[int, Segment], language: Language) -> Recalled:
    lines = [say("recall.header", language)]
    passages: list[Passage] = []
    day, last_run = "", None
    # Numbers that follow one another stay the same distance from their places in the list.
    runs = groupby(enumerate(sorted(chosen)), lambda pair: (pair[1] - pair[0], chosen[pair[1]].origin))
    for (run, origin), numbered in runs:
        if origin.day != day:
            # The best passage's date is always whole.
            line = _date_line(origin.day, "" if origin.day == next(iter(chosen.values())).origin.day else day)
            lines.append(line if origin.day else say("recall.undated", language))
        elif passages and run != last_run:
            lines.append(GAP)
        day, last_run = origin.day, run
        text = "".join(chosen[number].text for _, number in numbered).strip("\r\n")
        lines.append(_label(origin, language) + text)
        passages.append(Passage(text, origin))
    return Recalled("\n".join([*lines, say("recall.footer", language), "\n"]), tuple(passages))


def _date_line(day: str, above: str) -> str:
    """Each digit is a token, so the year is not said again."""
    return f"{day[5:] if day[:4] == above[:4] else day}:"


def _label(origin: Origin, language: Language) -> str:
    return say(f"recall.{origin.role}", language, name=origin.file) + (" " if language == "en" else "")
