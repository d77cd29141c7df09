"""Counts from a server that can count. Each message is asked for once, and a draft never waits long."""

import hashlib
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from cachetools import LRUCache

from chatbot.records import ChatMessage, JsonObject, Message
from chatbot.tokens.counter import Counter
from chatbot.tokens.framing import RuleFraming, TemplateRule, to_json
from chatbot.tokens.measured import MeasuredFraming
from chatbot.tokens.vocabulary import bundled

T = TypeVar("T")
# The input tokens of a request: its messages, its tools, and whether thinking is on.
CountRequest = Callable[[list[ChatMessage], Sequence[JsonObject], bool], int]

DRAFT_SECONDS = 0.012
MOST_CHARS = 400_000  # of a longer text, the rest is taken to be like its beginning
MOST_WAITING = 32
CHARS_PER_TOKEN = 64  # at most

_asking = ThreadPoolExecutor(4, "count")


@dataclass(slots=True)
class Hurry:
    deadline: float
    guessed: bool = False  # a count was not there in time; it will be if asked for again


_hurry: ContextVar[Hurry | None] = ContextVar("hurry", default=None)


@contextmanager
def hurried(seconds: float = DRAFT_SECONDS) -> Iterator[Hurry]:
    """Within this block, servers are waited for this long in all. After that, new text is estimated."""
    token = _hurry.set(hurry := Hurry(time.monotonic() + seconds))
    try:
        yield hurry
    finally:
        _hurry.reset(token)


class _Late(BaseException):
    """No Exception, so that it is not taken for a fault of the server's."""


class _RemoteFraming(MeasuredFraming):
    def __init__(self, rule: TemplateRule, name: str, count: CountRequest) -> None:
        self._request = count
        self._lock = threading.Lock()
        self._counts: LRUCache[bytes, int] = LRUCache(4_096)
        self._waiting: dict[bytes, Future[int]] = {}
        super().__init__(bundled(), rule, name)
        self._around = self._count([{"role": "user", "content": "a"}]) - 1

    def text(self, text: str) -> int:
        head = text[:MOST_CHARS]
        tokens = self._count([{"role": "user", "content": head}]) - self._around if head else 0
        return tokens * len(text) // max(1, len(head))

    def _count(
        self, messages: list[ChatMessage], tools: Sequence[JsonObject] = (), thinking: bool = False
    ) -> int:
        key = hashlib.sha256(to_json([messages, tools, thinking]).encode(errors="replace")).digest()

        def ask() -> int:
            try:
                tokens = self._request(messages, tools, thinking)
                with self._lock:
                    self._counts[key] = tokens
                return tokens
            finally:
                with self._lock:
                    self._waiting.pop(key, None)

        hurry = _hurry.get()
        with self._lock:
            if (known := self._counts.get(key)) is not None:
                return known
            if hurry and key not in self._waiting and len(self._waiting) < MOST_WAITING:
                self._waiting[key] = _asking.submit(ask)
            coming = self._waiting.get(key)
        if hurry is None:
            return ask()
        if coming and wait([coming], max(0, hurry.deadline - time.monotonic())).done:
            return coming.result()
        hurry.guessed = True
        raise _Late


class RemoteCounter(Counter):
    """Streamed output is counted by the stand-in until it is billed, since that runs on the event loop."""

    def __init__(self, rule: TemplateRule, name: str, count: CountRequest) -> None:
        self._estimate = RuleFraming(bundled(), rule, exact=False)
        super().__init__(_RemoteFraming(rule, name, count), lambda: self._estimate)

    def clip(self, text: str, tokens: int) -> str:
        head = text[: (tokens + 1) * CHARS_PER_TOKEN]
        if self.text(head) <= tokens:
            return head
        return head[: bisect_right(range(1, len(head)), tokens, key=lambda end: self.text(head[:end]))]

    def record(self, message: Message) -> None:
        super().record(message)
        if (hurry := _hurry.get()) and hurry.guessed:
            message.counter = ""  # so that it is counted again when it is next read

    def record_all(self, messages: Sequence[Message]) -> None:
        """These counts are stored, so they are waited for even in a hurry."""
        if messages:
            with ThreadPoolExecutor(8, "recount") as threads:
                list(threads.map(self.record, messages))

    def _run(self, count: Callable[[RuleFraming], T]) -> T:
        try:
            return super()._run(count)
        except _Late:
            return count(self._estimate)
