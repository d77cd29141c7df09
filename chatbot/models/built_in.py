"""The built-in model as a server: downloaded once, loaded on a thread, and used by one call at a time."""

import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chatbot.models.counters import Counters
from chatbot.models.provider import ModelProfile, Pace, Server, Status
from chatbot.models.queue import Queue
from chatbot.settings import Settings
from chatbot.tokens.counter import Counter, is_fault, kind
from chatbot.tokens.sources import HUB_NAME

if TYPE_CHECKING:
    from chatbot.models.base import StreamingModel

log = logging.getLogger(__name__)

BUILT_IN_MODELS = ("Qwen/Qwen3-0.6B", "HuggingFaceTB/SmolLM2-360M-Instruct")
BUILT_IN_WINDOW = 4096  # a CPU reads a longer prompt too slowly for a chat


class BuiltInServer(Server):
    built_in = True

    def __init__(self, source: str | None, settings: Settings, counters: Counters, pace: Pace) -> None:
        super().__init__(counters.catalogue, counters)
        self._sources = (source,) if source else BUILT_IN_MODELS
        self._name = _name_of(self._sources[0])
        self._pace = pace
        self._queue = Queue(settings.queue_size)
        self._deadline = settings.deadline_seconds
        self._status = Status("loading")
        self._runner: Any = None
        self._counter: Counter | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return (self._name,)

    def found(self) -> tuple[str, ...]:
        """Beside another default it is not offered, as that would take a download."""
        return self.names if self._loading else ()

    def profile(self, name: str) -> ModelProfile:
        spec = self._catalogue.spec(name)
        return replace(
            ModelProfile.listed(spec, self._catalogue.own_price(name)),
            can_think=spec.thinking,
            vision=False,
            free=True,
            parallel=False,
            bills_after_stop=False,
            default_window=BUILT_IN_WINDOW,
        )

    def counter(self, name: str) -> Counter:
        # An unknown name gives the stand-in, where a hub name would start a second download.
        return self._counter or self._counters.get("built-in")

    def slot(self, name: str, on_place: Callable[[int], None]) -> AbstractAsyncContextManager[None]:
        return self._queue.slot(on_place)

    async def close(self) -> None:
        """Let the weights go."""
        with self._lock:
            if self._runner is not None:
                self._models = {}
                self._runner = self._loading = None

    def _load(self) -> None:
        from chatbot.models import download, mistralrs_model

        mistralrs_model.engine()  # before a download that would be of no use without it
        # One that is on disk comes first, so that a start needs no network.
        *earlier, last = sorted(self._sources, key=lambda source: not download.on_disk(source))
        for source in earlier:
            try:
                return self._load_from(source)
            except BaseException as error:
                if not is_fault(error):
                    raise
                log.warning("Could not load %s (%s), so the next model is used.", source, kind(error))
        self._load_from(last)

    def _load_from(self, source: str) -> None:
        from chatbot.models import download, mistralrs_model

        self._name, self._counter = _name_of(source), None
        folder = download.fetch(source, lambda done, total: self._report(Status("downloading", done, total)))
        self._report(Status("loading"))
        self._counter = self._counters.from_folder(self._name, folder)
        self._runner = mistralrs_model.load_runner(folder)

    def _build(self, name: str) -> "StreamingModel":
        from chatbot.models.mistralrs_model import MistralrsModel

        return MistralrsModel(
            model_name=self._name, pace=self._pace, deadline_seconds=self._deadline, runner=self._runner
        )

    def _report(self, status: Status) -> None:
        self._status = status


def _name_of(source: str) -> str:
    """Visitors see the name, and a folder's path is the owner's business."""
    return source if HUB_NAME.fullmatch(source) else Path(source).expanduser().resolve().name
