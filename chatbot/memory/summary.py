"""The requests that write a summary. Each fits the window, however much there is to summarise."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from chatbot.locales import say
from chatbot.memory.prompt import SUMMARY_HEADER, quoted
from chatbot.memory.terms import language_of
from chatbot.memory.thread import blocks_of
from chatbot.records import Message, Wire
from chatbot.tokens.counting import Counter

_SLACK = 16  # tokens that can appear where texts are joined


@dataclass(frozen=True, slots=True)
class Piece:
    wire: list[Wire]
    tokens: int  # of the request
    covers: int  # tokens of transcript
    reaches: Message | None  # the last message that is summarised whole once this piece is
    rest: "deque[tuple[str, Message | None]]"


class Transcript:
    """The messages to summarise, handed out in pieces."""

    def __init__(self, messages: Sequence[Message], counter: Counter, summary_tokens: int) -> None:
        self._counter = counter
        self._summary_tokens = summary_tokens
        self._left: deque[tuple[str, Message | None]] = deque(
            ("\n".join(map(quoted, block)), block[-1]) for block in blocks_of(messages)
        )
        asked = [message.content[:200] for message in messages if message.role == "user"]
        self._language = language_of("\n".join(asked[-20:]))

    def __bool__(self) -> bool:
        return bool(self._left)

    def piece(self, previous: str, limit: int) -> Piece | None:
        """The next request of at most `limit` tokens, or None if there is no room for any text."""
        counter = self._counter
        room = full = limit - counter.request(self._request(previous, "")) - _SLACK
        if room < _SLACK:
            return None
        rest = self._left.copy()
        texts: list[str] = []
        reaches = None
        while rest and room > 0:
            text, last = rest[0]
            fitting = counter.clip(text, room)
            if len(fitting) < len(text):
                if not texts:
                    texts.append(fitting)
                    rest[0] = (text[len(fitting) :], last)
                    room = 0
                break
            texts.append(text)
            reaches = last
            rest.popleft()
            room -= counter.text(text) + 1
        wire = self._request(previous, "\n".join(texts))
        return Piece(wire, counter.request(wire), full - room, reaches, rest)

    def advance(self, piece: Piece) -> None:
        self._left = piece.rest

    def _request(self, previous: str, transcript: str) -> list[Wire]:
        language = self._language
        earlier = say("summary.previous", language, summary=previous) if previous else ""
        task = say("summary.task", language, words=self._summary_tokens // 3)
        return [
            {"role": "system", "content": say("summary.role", language)},
            {
                "role": "user",
                "content": earlier + say("summary.transcript", language, text=transcript) + task,
            },
        ]


def summary_size(summary: str, counter: Counter) -> int:
    return counter.text(SUMMARY_HEADER + summary) if summary else 0
