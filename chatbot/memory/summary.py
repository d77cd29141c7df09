"""The requests that write a summary. Each fits the window, however much there is to summarise."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from chatbot.locales import Language, say
from chatbot.memory.history import History, groups_of
from chatbot.memory.prompt import SUMMARY_HEADER, Prompt, bare_prompt, quoted
from chatbot.memory.terms import language_of
from chatbot.models.config import RequestConfig
from chatbot.records import Message, PromptInput
from chatbot.tokens.counter import Counter

_SLACK = 16  # tokens that can appear where texts are joined


@dataclass(frozen=True, slots=True)
class SummaryRequest:
    prompt: PromptInput
    tokens: int  # of the request
    covers: int  # tokens of transcript
    reaches: Message | None  # the last message that is summarised whole once this request is answered
    rest: "deque[tuple[str, Message | None]]"


class Transcript:
    """The messages to summarise, handed out in pieces."""

    def __init__(self, messages: Sequence[Message], counter: Counter, words: int, older: bool) -> None:
        self._counter = counter
        self._words = words
        self._older = older
        self._left: deque[tuple[str, Message | None]] = deque(
            ("\n".join(map(quoted, group)), group[-1]) for group in groups_of(messages)
        )
        self._language = _language(messages)

    def __bool__(self) -> bool:
        return bool(self._left)

    def next_request(self, previous: str, limit: int) -> SummaryRequest | None:
        """The next request of at most `limit` tokens, or None if there is no room for any text."""
        counter = self._counter
        room = full = limit - self._count(self._prompt(previous, "")) - _SLACK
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
        prompt = self._prompt(previous, "\n".join(texts))
        return SummaryRequest(prompt, self._count(prompt), full - room, reaches, rest)

    def advance(self, done: SummaryRequest) -> None:
        self._left = done.rest

    def _prompt(self, previous: str, transcript: str) -> PromptInput:
        language = self._language
        earlier = say("summary.previous", language, summary=previous) if previous else ""
        task = say("summary.older", language) if self._older else ""
        task += say("summary.task", language, words=self._words)
        question = earlier + say("summary.transcript", language, text=transcript) + task
        return PromptInput(say("summary.role", language), question=Message("user", question))

    def _count(self, prompt: PromptInput) -> int:
        assert prompt.question is not None
        return self._counter.request(
            [{"role": "system", "content": prompt.system}, prompt.question.to_openai()]
        )


def continuing_prompt(history: History, config: RequestConfig, cut: Message) -> Prompt | None:
    """The chat's own request as far as the cut, then the task. None where a transcript is safer."""
    head = [message for message in history.messages if message.position <= cut.position]
    said = [message for message in head if message.sendable]
    # A model that took the task for part of the chat gets a transcript next time.
    failed = history.attempts and history.attempts[0].kind == "failed" and not history.attempts[0].cause
    if failed or not history.complete or not said or said[-1].role != "assistant":
        return None
    language = _language(head)
    task = say("summary.aside", language) + say("summary.task", language, words=summary_words(config))
    question = Message("user", task)
    config.counter.record(question)
    pins = [pin for pin in history.pins if pin.position <= cut.position]
    return bare_prompt(replace(history, messages=head, pins=pins).asked(question), config)


def summary_words(config: RequestConfig) -> int:
    return min(config.summary_tokens, (config.verbatim_tokens or config.window) // 2) // 3


def whole_price(tokens: int, config: RequestConfig) -> tuple[int, Decimal | None]:
    """About what summarising so many tokens takes. Each piece also reads and writes a summary."""
    summary = summary_words(config) * 4 // 3
    pieces = tokens // (config.window - 2 * config.summary_tokens) + 1
    read = tokens // pieces + summary
    return pieces * (read + summary), pieces * config.price.cost(read, summary) if config.price else None


def _language(messages: Sequence[Message]) -> Language:
    asked = [message.content[:200] for message in messages if message.role == "user"]
    return language_of("\n".join(asked[-20:]))


def summary_size(summary: str, counter: Counter) -> int:
    return counter.text(SUMMARY_HEADER + summary) if summary else 0
