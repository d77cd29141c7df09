"""What reaches models by name. Opening one is instant: libraries and weights load later, on a thread."""

import asyncio
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import date
from importlib import import_module
from typing import TYPE_CHECKING, Literal

from chatbot.errors import ChatError
from chatbot.models.catalogue import Catalogue, ModelSpec
from chatbot.models.dialect import Dialect
from chatbot.models.prices import Price
from chatbot.records import JsonObject, PromptInput

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

    from chatbot.models.base import StreamingModel
    from chatbot.models.counters import Counters
    from chatbot.tokens.counter import Counter

log = logging.getLogger(__name__)

Pace = Callable[[], float]  # the least time between chunks, in seconds

GIVEN_PACE = 0.02


@dataclass(frozen=True)
class Status:
    state: Literal["asking", "loading", "downloading", "ready", "failed"]  # asking a server about itself
    done_bytes: int = 0
    total_bytes: int = 0
    error: ChatError | None = None


@dataclass(frozen=True, slots=True)
class ModelProfile:
    """One model on one server: the owner's word first, then the server's, then the shipped catalogue's."""

    identity: str  # its address and its name there
    max_input: int | None
    max_output: int | None
    price: Price | None
    tools: bool
    can_think: bool = False
    vision: bool = False
    free: bool = False
    parallel: bool = True
    bills_after_stop: bool = True
    server_window: int | None = None  # which no setting may exceed
    live: bool = True  # False: `server_window` may fall when the model is loaded
    default_window: int | None = None
    retires: date | None = None
    dialect: Dialect = field(default_factory=Dialect)

    @classmethod
    def listed(cls, spec: ModelSpec, price: Price | None) -> "ModelProfile":
        """By the catalogue alone."""
        return cls(spec.name, spec.max_input, spec.max_output, price, spec.tools, vision=bool(spec.vision))


class Provider(ABC):
    """What a call needs. A model that is not on the default server is named MODEL@SERVER."""

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """The models that the owner listed, the default first. It is "" until a server has named it."""

    @abstractmethod
    def profile(self, name: str) -> ModelProfile:
        """What is known now. It never waits."""

    @abstractmethod
    def counter(self, name: str) -> "Counter": ...

    @abstractmethod
    def chat_model(self, name: str) -> "BaseChatModel": ...

    def slot(self, name: str, on_place: Callable[[int], None]) -> AbstractAsyncContextManager[None]:
        """Held around each call."""
        return nullcontext()


class Server(Provider):
    """One place where models run."""

    built_in = False
    may_cut = False  # it might shorten a prompt without saying so

    def __init__(self, catalogue: Catalogue, counters: "Counters") -> None:
        self._catalogue = catalogue
        self._counters = counters
        self._status = Status("ready")
        self._lock = threading.Lock()
        self._loading: Future[ChatError | None] | None = None
        self._models: dict[str, BaseChatModel] = {}

    def found(self) -> tuple[str, ...]:
        """The models that it is known to have."""
        return self.names

    def may_have(self, name: str) -> bool:
        """Whether a session that chose this model stays on it."""
        return name in self.found()

    def offers(self, name: str) -> bool:
        """Whether a session may choose this model. It may wait for the server's list."""
        return name in self.found()

    def refresh(self, name: str | None = None, force: bool = False) -> Future[None] | None:
        """Ask the server for its list, and about this model. None if there is nothing to wait for."""
        return None

    def connect_ahead(self, name: str) -> None:
        """A call to this model is likely to come soon. Runs on the event loop, and returns at once."""

    def start(self) -> Future[ChatError | None]:
        return self._begin(again=False)

    def status(self) -> Status:
        return self._status

    async def ready(self) -> None:
        """Wait for the load. After a failed one, try again."""
        loading = self._begin(again=True)
        if error := loading.result() if loading.done() else await asyncio.wrap_future(loading):
            raise error.with_traceback(None)

    def counter(self, name: str) -> "Counter":
        return self._counters.get(name)

    def chat_model(self, name: str) -> "BaseChatModel":
        models = self._models  # discovery may swap it meanwhile
        if name not in models:
            models[name] = self._build(name)
        return models[name]

    def body(self, name: str, prompt: PromptInput, options: JsonObject) -> JsonObject:
        """The request that a call would make. Blocks."""
        from chatbot.models.prompt_template import template_for
        from chatbot.models.request_body import CallOptions

        template, values = template_for(prompt)
        # Not `chat_model`, which would keep a built-in model that has no weights yet.
        return self._build(name).body(template.format_messages(**values), CallOptions(**options))

    async def close(self) -> None:
        self._models = {}

    @abstractmethod
    def _build(self, name: str) -> "StreamingModel": ...

    def _load(self) -> None:
        """All that is slow, so that a turn finds it done."""
        for name in self.names:
            self.chat_model(name)
            self.counter(name)

    def _begin(self, again: bool) -> Future[ChatError | None]:
        with self._lock:
            if self._loading is None or (again and self._loading.done() and self._loading.result()):
                self._loading = Future()
                self._loading.set_running_or_notify_cancel()  # so one waiter's cancel ends nobody's wait
                self._report(Status("loading"))
                threading.Thread(target=self._run, args=[self._loading], name="provider", daemon=True).start()
            return self._loading

    def _run(self, loading: Future[ChatError | None]) -> None:
        error = None
        try:
            # Every thread enters LangChain through this module: two ways in deadlock on its circular imports.
            import_module("chatbot.models.prompt_template")
            self._load()
        except ChatError as fault:
            log.error("%s", fault)
            error = fault
        except BaseException:  # a panic in the engine is no Exception
            log.exception("Could not load %s", self.names[0])
            error = ChatError("models.load_failed", model=self.names[0])
        self._report(Status("failed" if error else "ready", error=error))
        loading.set_result(error)

    def _report(self, status: Status) -> None:
        """Only the built-in model takes long enough for a visitor to be told."""


class LangChainProvider(Server):
    """A LangChain model that a program has handed in."""

    def __init__(self, model: "BaseChatModel", counters: "Counters", deadline: float | None = None) -> None:
        super().__init__(counters.catalogue, counters)
        names = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
        self._name = next((name for name in names if name and isinstance(name, str)), model.get_name())
        self._model = model
        self._deadline = deadline

    @property
    def names(self) -> tuple[str, ...]:
        return (self._name,)

    def profile(self, name: str) -> ModelProfile:
        return ModelProfile.listed(self._catalogue.spec(name), self._catalogue.price(name, None))

    def _build(self, name: str) -> "StreamingModel":
        from chatbot.models.base import StreamingModel
        from chatbot.models.langchain_model import LangChainModel

        if isinstance(self._model, StreamingModel):
            return self._model
        return LangChainModel(
            model_name=name, pace=lambda: GIVEN_PACE, deadline_seconds=self._deadline, inner=self._model
        )
