"""One way of reaching a model. Opening it is instant: libraries and weights load later, on a thread."""

import asyncio
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import SecretStr

from chatbot.errors import ChatError
from chatbot.models.catalogue import Catalogue
from chatbot.models.queue import Queue
from chatbot.models.server_errors import ErrorReporter
from chatbot.settings import Region, Settings
from chatbot.tokens.sources import HUB_NAME

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

    from chatbot.models.compatible import Client
    from chatbot.models.counters import Counters
    from chatbot.tokens.counter import Counter

log = logging.getLogger(__name__)

Pace = Callable[[], float]  # the least time between chunks, in seconds

HOSTS: dict[Region, str] = {
    "beijing": "dashscope.aliyuncs.com",
    "singapore": "dashscope-intl.aliyuncs.com",
    "virginia": "dashscope-us.aliyuncs.com",
}
OPENAI_URL = "https://api.openai.com/v1"
DASHSCOPE_MODEL = "qwen-plus"
BUILT_IN_MODELS = ("Qwen/Qwen3-0.6B", "HuggingFaceTB/SmolLM2-360M-Instruct")
BUILT_IN_WINDOW = 4096  # a CPU reads a longer prompt too slowly for a chat
GIVEN_PACE = 0.02


@dataclass(frozen=True)
class Status:
    state: Literal["loading", "downloading", "ready", "failed"]
    done_bytes: int = 0
    total_bytes: int = 0
    error: ChatError | None = None


class Provider(ABC):
    names: tuple[str, ...]  # the default first
    free = False
    region: Region | None = None
    default_window: int | None = None
    can_think = False

    def __init__(self, counters: "Counters") -> None:
        self._counters = counters
        self._status = Status("ready")
        self._lock = threading.Lock()
        self._loading: Future[ChatError | None] | None = None
        self._models: dict[str, BaseChatModel] = {}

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
        if name not in self._models:
            self._models[name] = self._build(name)
        return self._models[name]

    def slot(self, name: str, on_place: Callable[[int], None]) -> AbstractAsyncContextManager[None]:
        """Held around each call."""
        return nullcontext()

    async def close(self) -> None:
        self._models.clear()

    @abstractmethod
    def _build(self, name: str) -> "BaseChatModel": ...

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

    def _report(self, status: Status) -> None:  # noqa: B027
        """Only the built-in model takes long enough for a visitor to be told."""


class HostedProvider(Provider):
    def __init__(self, settings: Settings, catalogue: Catalogue, counters: "Counters", pace: Pace) -> None:
        super().__init__(counters)
        self.names = tuple(dict.fromkeys([settings.model or DASHSCOPE_MODEL, *settings.models]))
        self._dashscope = self.can_think = settings.provider != "openai"
        self._native = settings.provider == "tongyi"
        self.region = settings.region if self._dashscope else None
        key = settings.dashscope_api_key if self._dashscope else settings.api_key
        self._key = key.get_secret_value().strip() if key else ""
        path = "api/v1" if self._native else "compatible-mode/v1"
        own_url = f"https://{HOSTS[settings.region]}/{path}" if self._dashscope else OPENAI_URL
        self.url = settings.base_url or own_url
        self._stall_seconds = settings.stall_seconds
        self._stall_is_set = "stall_seconds" in settings.model_fields_set
        self._catalogue = catalogue
        self._pace = pace
        self._reporter = ErrorReporter(self._key, catalogue.current_model if self._dashscope else None)
        self._client: Client | None = None

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    def _build(self, name: str) -> "BaseChatModel":
        shared: dict[str, Any] = {
            "model_name": name,
            "pace": self._pace,
            "stall_seconds": self._stall_seconds,
            "stall_is_set": self._stall_is_set,
            "dialect": self._catalogue.dialect(name, self.url, "dashscope" if self._dashscope else None),
            "reporter": self._reporter,
        }
        if self._native:
            from chatbot.models.tongyi import TongyiModel

            vision = bool(self._catalogue.spec(name).vision)
            return TongyiModel(base_url=self.url, key=SecretStr(self._key), vision=vision, **shared)

        from chatbot.models.compatible import Client, CompatibleModel

        self._client = self._client or Client(self.url, self._key, self._stall_seconds)
        return CompatibleModel(client=self._client, **shared)


class BuiltInProvider(Provider):
    free = True
    default_window = BUILT_IN_WINDOW

    def __init__(self, settings: Settings, catalogue: Catalogue, counters: "Counters", pace: Pace) -> None:
        super().__init__(counters)
        self._sources = (settings.model,) if settings.model else BUILT_IN_MODELS
        self._catalogue = catalogue
        self._pace = pace
        self._queue = Queue(settings.queue_size)
        self._status = Status("loading")
        self._runner: Any = None
        self._counter: Counter | None = None
        self._choose(self._sources[0])

    def counter(self, name: str) -> "Counter":
        # An unknown name gives the stand-in, where a hub name would start a second download.
        return self._counter or self._counters.get("built-in")

    def slot(self, name: str, on_place: Callable[[int], None]) -> AbstractAsyncContextManager[None]:
        return self._queue.slot(on_place)

    async def close(self) -> None:
        """Let the weights go."""
        with self._lock:
            if self._runner is not None:
                self._models.clear()
                self._runner = self._loading = None

    def _choose(self, source: str) -> None:
        # Visitors see the name, and a folder's path is the owner's business.
        name = source if HUB_NAME.fullmatch(source) else Path(source).expanduser().resolve().name
        self.names = (name,)
        self.can_think = self._catalogue.spec(name).thinking

    def _load(self) -> None:
        from chatbot.models import download, local

        def progress(source: str, done: int, total: int) -> None:
            if source not in self.names:
                self._choose(source)
            self._report(Status("downloading", done, total))

        local.engine()  # before a download that would be of no use without it
        source, folder = download.fetch(self._sources, progress)
        self._choose(source)
        self._report(Status("loading"))
        self._counter = self._counters.from_folder(self.names[0], folder)
        self._runner = local.load_runner(folder)

    def _build(self, name: str) -> "BaseChatModel":
        from chatbot.models.local import LocalModel

        return LocalModel(model_name=self.names[0], pace=self._pace, runner=self._runner)

    def _report(self, status: Status) -> None:
        self._status = status


class GivenProvider(Provider):
    def __init__(self, model: "BaseChatModel", counters: "Counters") -> None:
        super().__init__(counters)
        names = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
        self.names = (next((name for name in names if name and isinstance(name, str)), model.get_name()),)
        self._model = model

    def _build(self, name: str) -> "BaseChatModel":
        from chatbot.models.base import StreamingModel
        from chatbot.models.given import GivenModel

        if isinstance(self._model, StreamingModel):
            return self._model
        return GivenModel(model_name=name, pace=lambda: GIVEN_PACE, inner=self._model)


def open_provider(settings: Settings, catalogue: Catalogue, counters: "Counters", pace: Pace) -> Provider:
    return (BuiltInProvider if settings.provider == "local" else HostedProvider)(
        settings, catalogue, counters, pace
    )
