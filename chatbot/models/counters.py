"""A counter for any model, at once: the bundled vocabulary stands in until the right one is on disk."""

import logging
import threading
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from chatbot.errors import SetupError
from chatbot.models.catalogue import Catalogue, ModelSpec
from chatbot.models.dialect import Dialect
from chatbot.models.local_servers import Engine
from chatbot.records import ChatMessage, JsonObject
from chatbot.tokens import sources
from chatbot.tokens.counter import Counter, is_fault, kind
from chatbot.tokens.framing import RuleFraming
from chatbot.tokens.remote import RemoteCounter
from chatbot.tokens.sources import LoadedVocabulary
from chatbot.tokens.vocabulary import bundled

log = logging.getLogger(__name__)
T = TypeVar("T")

FIRST_USE_SECONDS = 3  # how long `count_tokens` gives a download; a turn gives it none


class Counters:
    """`tokenizer`, a hub name or a folder, replaces the catalogue's choice for every hosted model."""

    def __init__(self, catalogue: Catalogue, tokenizer: str | None = None) -> None:
        if tokenizer and not sources.is_source(tokenizer):
            raise SetupError(
                f"CHATBOT_TOKENIZER: {tokenizer} is neither a hub name (org/name) "
                "nor a folder that holds tokenizer.json"
            )
        self.catalogue = catalogue
        self._tokenizer = tokenizer
        self._lock = threading.Lock()
        # By source. A value of None is on its way, or not to be had.
        self._found: dict[str | None, LoadedVocabulary | None] = {None: None}
        self._counters: dict[tuple[str, bool], Counter] = {}  # by model, and whether its vocabulary is here

    def get(self, model: str, wait: float = 0) -> Counter:
        """Ask for each turn: the answer changes when a download lands. Only a first call can `wait`."""
        spec = self.catalogue.spec(model)
        source = self._tokenizer or spec.vocabulary
        # Looked up without the lock, so that one model's loading holds up no other.
        if counter := self._counters.get((model, self._found.get(source) is not None)):
            return counter
        with self._lock:
            if source is not None and source not in self._found:
                self._find(source, wait)
            found = self._found[source]
            entry = (model, found is not None)
            if entry not in self._counters:
                self._counters[entry] = _counter(spec, found, bool(self._tokenizer) or spec.own_template)
            return self._counters[entry]

    def from_folder(self, model: str, folder: Path) -> Counter:
        """The counter for a model that runs here, from its own files."""
        found = _attempt(f"load the tokenizer of {model}", lambda: sources.in_folder(folder))
        return _counter(self.catalogue.spec(model), found, own_template=True)

    def from_server(
        self, model: str, engine: Engine, bare: str, identity: str, dialect: Dialect
    ) -> Counter | None:
        """The server's own counts, or at least its vocabulary, unless the owner has chosen one. Blocks."""
        spec = self.catalogue.spec(model)
        if self._tokenizer or any(entry.vocabulary for entry in spec.own):
            return None

        def count(messages: list[ChatMessage], tools: Sequence[JsonObject], thinking: bool) -> int:
            request = {"messages": messages} | (dialect.thinking_on if thinking else dialect.thinking_off)
            return engine.count(bare, request | ({"tools": list(tools)} if tools else {}))

        if engine.counts:
            return _attempt(f"have {model} count", lambda: RemoteCounter(spec.template, identity, count))
        vocabulary = _attempt(f"read the vocabulary of {model}", lambda: engine.vocabulary(bare))
        return Counter(RuleFraming(vocabulary, spec.template, exact=False)) if vocabulary else None

    def _find(self, source: str, wait: float) -> None:
        def fetch() -> None:
            self._found[source] = _attempt(f"download the vocabulary {source}", lambda: sources.fetch(source))

        self._found[source] = _attempt(f"load the vocabulary {source}", lambda: sources.on_disk(source))
        if self._found[source] is None and sources.is_remote(source):
            # A daemon, because tiktoken downloads with no time-out and must not hold up an exit.
            thread = threading.Thread(target=fetch, name="vocabulary", daemon=True)
            thread.start()
            thread.join(wait)


def _counter(spec: ModelSpec, found: LoadedVocabulary | None, own_template: bool) -> Counter:
    def stand_in() -> RuleFraming:
        return RuleFraming(bundled(), spec.template, exact=False)

    if found is None:
        return Counter(stand_in())
    framing = RuleFraming(found.vocabulary, spec.template, exact=spec.template_known)
    if own_template:
        framing = _attempt(f"use the chat template of {spec.name}", lambda: _own(spec, found)) or framing
    return Counter(framing, stand_in)


def _own(spec: ModelSpec, found: LoadedVocabulary) -> RuleFraming | None:
    from chatbot.tokens.chat_template import TemplateFraming, read_template

    template = read_template(found.folder) if found.folder else None
    return TemplateFraming(found.vocabulary, spec.template, *template) if template else None


def _attempt(what: str, action: Callable[[], T | None]) -> T | None:
    try:
        return action()
    except BaseException as error:
        if not is_fault(error):
            raise
        log.warning("Could not %s (%s): token counts are estimates.", what, kind(error))
        return None


@cache
def _shipped() -> Counters:
    return Counters(Catalogue())


def count_tokens(
    messages: Sequence[ChatMessage],
    model: str = "qwen-plus",
    tools: Sequence[Any] | None = None,
    thinking: bool = False,
) -> int:
    """The input tokens of a request: messages in OpenAI's form, with LangChain tools or OpenAI schemas."""
    counter = _shipped().get(model, wait=FIRST_USE_SECONDS)
    return counter.request(messages, [_schema(tool) for tool in tools or ()], thinking)


def _schema(tool: Any) -> JsonObject:
    if isinstance(tool, dict) and "function" in tool:
        return tool

    from langchain_core.utils.function_calling import convert_to_openai_tool

    return convert_to_openai_tool(tool)
