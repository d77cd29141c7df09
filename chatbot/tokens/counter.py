"""Counts for one model. A request is its messages plus some overhead, so history is counted once."""

import hashlib
import logging
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import TypeVar

from chatbot.records import ChatMessage, JsonObject, Message
from chatbot.tokens.framing import THINK_BLOCK, RuleFraming
from chatbot.tokens.images import image_tokens
from chatbot.tokens.vocabulary import blocks

log = logging.getLogger(__name__)
T = TypeVar("T")

REVISION = 1  # raise it when a change here alters a message's count, so that stored counts are redone
WORD = 48  # characters that `clip` looks ahead: a whole word can take fewer tokens than its beginning


class Counter:
    """Safe to share between threads. If its tokenizer or template fails, the stand-in takes over for good."""

    key: str  # stored per-message counts are valid while this is the same
    exact: bool  # False: a stand-in vocabulary or a guessed template
    tools_exact: bool  # False: how the server writes out tool schemas and calls is a guess

    def __init__(self, framing: RuleFraming, stand_in: Callable[[], RuleFraming] | None = None) -> None:
        self._stand_in = stand_in
        self._use(framing)

    def text(self, text: str) -> int:
        return self._run(lambda framing: framing.text(text))

    def block(self, block: str, first: bool) -> int:
        """One of the `blocks` of a text."""
        return self._run(lambda framing: framing.vocabulary.block(block, first))

    def clip(self, text: str, tokens: int) -> str:
        """The longest prefix within that many tokens. The rest of the text is never read."""
        kept = 0
        for block in blocks(text):
            size = self.block(block, first=not kept)
            if size > tokens:
                return text[: kept + self._fit(block, not kept, tokens)]
            kept += len(block)
            tokens -= size
        return text

    def message(self, message: ChatMessage) -> int:
        """One message with its framing and its tool calls."""
        plain = _plain(message)
        return self._run(lambda framing: framing.message(plain))

    def record(self, message: Message) -> None:
        """Count a message, and note the count on it."""
        message.tokens = self.message(message.to_openai()) + image_tokens(message.images)
        message.counter = self.key

    def record_all(self, messages: Sequence[Message]) -> None:
        for message in messages:
            self.record(message)

    def overhead(self, roles: Sequence[str], tools: Sequence[JsonObject] = (), thinking: bool = False) -> int:
        """What a request holds beyond the sum of its messages."""
        return self._run(lambda framing: framing.overhead(roles, tools, thinking))

    def request(
        self, messages: Sequence[ChatMessage], tools: Sequence[JsonObject] = (), thinking: bool = False
    ) -> int:
        plain = [_plain(message) for message in messages]

        def count(framing: RuleFraming) -> int:
            sent = _joined(plain) if framing.joins else plain
            roles = [message["role"] for message in sent]
            return sum(map(framing.message, sent)) + framing.overhead(roles, tools, thinking)

        return self._run(count)

    def reply(self, content: str, reasoning: str = "", tool_calls: Sequence[JsonObject] | None = None) -> int:
        """A call's output."""

        def count(framing: RuleFraming) -> int:
            thought = framing.vocabulary.count(reasoning) + THINK_BLOCK if reasoning else 0
            return thought + framing.vocabulary.count(framing.body(content, tool_calls))

        return self._run(count)

    def _fit(self, block: str, first: bool, tokens: int) -> int:
        def size(length: int) -> int:
            return self.block(block[:length], first)

        fits = bisect_right(range(1, len(block)), tokens, key=size)
        longer = range(min(fits + WORD, len(block) - 1), fits, -1)
        return next((length for length in longer if size(length) <= tokens), fits)

    def _use(self, framing: RuleFraming) -> None:
        self._framing = framing
        self.exact, self.tools_exact = framing.exact, framing.tools_exact
        identity = f"{REVISION} {framing.vocabulary.name} {framing.name}"
        self.key = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:16]

    def _run(self, count: Callable[[RuleFraming], T]) -> T:
        try:
            return count(self._framing)
        except BaseException as error:
            if self._stand_in is None or not is_fault(error):
                raise
            stand_in = self._stand_in()
            result = count(stand_in)  # if this raises too, the input was at fault and nothing changes
            log.warning("The tokenizer or its template failed (%s): counts are now estimates.", kind(error))
            self._use(stand_in)
            return result


class RunningCount:
    """A running count of streamed text. Only its last block is ever counted again."""

    def __init__(self, counter: Counter) -> None:
        self._counter = counter
        self._settled = 0
        self._first = True
        self._pieces: list[str] = []
        self._tokens: int | None = 0

    def add(self, piece: str) -> None:
        if piece:
            self._pieces.append(piece)
            self._tokens = None

    @property
    def tokens(self) -> int:
        if self._tokens is None:
            *whole, last = blocks("".join(self._pieces))
            for block in whole:
                self._settled += self._counter.block(block, self._first)
                self._first = False
            self._pieces = [last]
            self._tokens = self._settled + self._counter.block(last, self._first)
        return self._tokens


def is_fault(error: BaseException) -> bool:
    """A panic in a Rust tokenizer is not an Exception, and its class cannot be imported."""
    return isinstance(error, Exception) or kind(error) == "PanicException"


def kind(error: BaseException) -> str:
    """What a log may say of an error: its message could quote a conversation."""
    return type(error).__name__


def _plain(message: ChatMessage) -> ChatMessage:
    """The message with its content as one string."""
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        raise ValueError('a message must be a dict with a "role" and a "content"')
    content = message.get("content")
    if isinstance(content, str):
        return message
    parts = [] if content is None else content
    if not isinstance(parts, list) or not all(isinstance(part, dict) and "text" in part for part in parts):
        raise ValueError("only text can be counted: content must be a string or a list of text parts")
    return message | {"content": "".join(part["text"] for part in parts)}


def _joined(messages: list[ChatMessage]) -> list[ChatMessage]:
    joined = []
    for role, group in groupby(messages, key=lambda message: message["role"]):
        run = list(group)
        if role != "tool" and len(run) > 1:
            content = "\n".join(message["content"] for message in run)
            calls = [call for message in run for call in message.get("tool_calls") or ()]
            run = [{"role": role, "content": content, "tool_calls": calls}]
        joined += run
    return joined
