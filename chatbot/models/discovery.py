"""Asks one server about itself, on threads of its own, and keeps the latest answer."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace

from chatbot.models.listing import ModelFacts, at, facts_of, rows_of
from chatbot.models.local_servers import ENGINES, Engine, Models, Rows
from chatbot.models.probe import NoAnswer, Probe

log = logging.getLogger(__name__)

LIST_SECONDS = 20
FRESH_SECONDS = 30  # people restart their own servers with another model or window
PATIENCE = 10  # a server that did not answer is left alone for this many times as long as that took
NOT_THERE = (200, 404, 405)


@dataclass(frozen=True, slots=True)
class Listing:
    url: str  # the owner's, with /v1 added if that was missing
    models: Models = field(default_factory=dict)
    engine: Engine | None = None
    kind: str | None = None  # names a dialect
    answered: bool = False  # at some time, even if only to say that it has no list
    failure: NoAnswer | None = None  # of the latest attempt

    def name_of(self, model: str) -> str:
        return self.engine.listed_as(model, self.models) if self.engine else model

    def facts(self, model: str) -> ModelFacts:
        return self.models.get(self.name_of(model)) or ModelFacts()


class Discovery:
    """`on_list` and `on_load` run on the asking thread, before anyone who waits is woken."""

    def __init__(
        self, url: str, key: str, known: bool, on_list: Callable[[], None], on_load: Callable[[str], None]
    ) -> None:
        self.listing = Listing(url)
        self._probe = Probe(url, key)
        self._known = known  # its address names a service, so it is none of the engines
        self._on_list = on_list
        self._on_load = on_load
        self._lock = threading.Lock()
        self._listing_lock = threading.Lock()
        # By model; None is the list alone.
        self._asking: dict[str | None, Future[None]] = {}
        self._due: dict[str | None, float] = {}

    def refresh(self, model: str | None = None, force: bool = False) -> Future[None] | None:
        """Ask for the list, and have this model loaded. None if what is known is fresh."""
        with self._lock:
            if (asking := self._asking.get(model)) and not asking.done():
                return asking
            if not force and time.monotonic() < self._due.get(model, 0):
                return None
            asking = self._asking[model] = Future()
            asking.set_running_or_notify_cancel()  # so one waiter's cancel ends nobody's wait
        threading.Thread(target=self._run, args=[model, force, asking], name="discovery", daemon=True).start()
        return asking

    def _run(self, model: str | None, force: bool, asking: Future[None]) -> None:
        try:
            with self._listing_lock:
                if force or time.monotonic() >= self._due.get(None, 0):
                    self._list()
            if model is not None:
                self._load(model)
        except Exception:
            log.exception("Could not read what a server says of itself")
        finally:
            asking.set_result(None)

    def _list(self) -> None:
        began = time.monotonic()
        try:
            before, self.listing = self.listing, self._read()
            if self.listing.engine is not before.engine:  # another program has the address now
                self._due.clear()
            self._due[None] = time.monotonic() + FRESH_SECONDS
        except Exception as error:  # an answer can have any shape
            failure = error if isinstance(error, NoAnswer) else NoAnswer(200)
            self.listing = replace(self.listing, failure=failure)
            took = time.monotonic() - began
            self._due[None] = began + PATIENCE * took if took > 1 else 0
            if failure.status in range(400, 500):  # some keys may chat, but not list
                self._due[None] = time.monotonic() + FRESH_SECONDS
        self._on_list()

    def _load(self, model: str) -> None:
        listing = self.listing
        if listing.failure:
            self._due[model] = self._due[None]
            return
        name, engine = listing.name_of(model), listing.engine
        if engine and name in listing.models:
            with suppress(NoAnswer):
                facts = engine.load(name, listing.models[name])
                with self._listing_lock:
                    self.listing = replace(self.listing, models=self.listing.models | {name: facts})
            self._on_load(model)
        fresh = FRESH_SECONDS if self.listing.facts(model).live else 0
        self._due[model] = time.monotonic() + fresh if engine else math.inf

    def _read(self) -> Listing:
        rows, before = self._rows(), self.listing
        plain = Listing(
            self._probe.base_url, {name: facts_of(row) for name, row in rows.items()}, answered=True
        )
        if any(at(row, "pricing", "prompt") is not None for row in rows.values()):
            routes = any("supported_parameters" in row for row in rows.values())
            return replace(plain, kind="openrouter" if routes else None)
        if before.engine:
            with suppress(NoAnswer):
                return replace(before, models=before.engine.models(rows, before.models), failure=None)
        for engine in (kind(self._probe) for kind in (() if self._known else ENGINES)):
            try:
                return replace(plain, models=engine.models(rows, {}), engine=engine, kind=engine.name)
            except NoAnswer as error:
                if error.status == 503:  # llama.cpp lists its model while it is still loading it
                    raise
                if error.status is None:  # it would leave the other questions hanging too
                    break
        return plain

    def _rows(self) -> Rows:
        try:
            return rows_of(self._probe.ask("models", seconds=LIST_SECONDS))
        except NoAnswer as error:
            if error.status not in NOT_THERE:
                raise
        with suppress(NoAnswer):
            if longer := self._probe.under_v1():
                rows = rows_of(longer.ask("models", seconds=LIST_SECONDS))
                self._probe = longer
                return rows
        return {}
