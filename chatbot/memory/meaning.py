"""Recall by meaning. One background thread loads the encoder, then gives each segment its vector."""

import logging
import threading
import time
from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256
from typing import Literal

import numpy as np

from chatbot.errors import StoreError
from chatbot.memory import encoder
from chatbot.memory.recall import Embed, RecallIndex
from chatbot.memory.vectors import unit
from chatbot.records import Session
from chatbot.store import vectors
from chatbot.store.database import Database

log = logging.getLogger(__name__)

LOOKED_UP = 500  # segments in one step, when the store has their vectors
ENCODED = 16  # and when it has not
REST = 0.5  # of the time just worked, so that encoding takes at most two thirds of one core
SEND_SECONDS = 0.1  # of rest, while a message is on its way to the model and back
RETRY_SECONDS = 600

EncoderState = Literal["loading", "ready", "unavailable"]
Step = Callable[[], bool]  # does a little of one session's work, and says whether more is left


class Meaning:
    def __init__(self, database: Database) -> None:
        self.state: EncoderState = "loading"
        self.downloaded = 0.0  # the share of the encoder
        self.embed: Embed | None = None  # once it is ready
        self._database = database
        self._encoder: encoder.Encoder | None = None
        self._waiting: dict[str, Step] = {}  # by session id; they take turns
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._rest_until = 0.0
        self._thread: threading.Thread | None = None
        self._retry_at = 0.0

    def request(self, session_id: str, step: Step) -> None:
        """Never blocks."""
        with self._lock:
            if self._closed.is_set() or time.monotonic() < self._retry_at:
                return
            self._waiting[session_id] = step
            if self._thread is None:
                self.state = "ready" if self._encoder else "loading"
                self._thread = threading.Thread(target=self._work, name="recall-vectors", daemon=True)
                self._thread.start()

    def give_way(self) -> None:
        """A message is being sent."""
        self._rest_until = time.monotonic() + SEND_SECONDS

    def close(self) -> None:
        self._closed.set()
        if (thread := self._thread) and self._encoder:  # a download is not waited for
            thread.join()

    def fill(
        self, session: Session, index: RecallIndex, lock: threading.Lock, on_change: Callable[[], None]
    ) -> bool:
        """Give the newest segments that lack one their vectors. False when there is no more to do."""
        with lock:
            wanted = {row: index.segments[row] for row in index.vectors.missing()[::-1][:LOOKED_UP].tolist()}
        if not wanted:
            return False
        digests = {row: _digest(segment.text) for row, segment in wanted.items()}
        with self._database.reading() as connection:
            found = vectors.find(connection, session.id, set(digests.values()))
        if not found:
            texts = {digests[row]: wanted[row].text for row in list(wanted)[:ENCODED]}
            found = {digest: self._encode(text) for digest, text in texts.items()}
            with self._database.writing() as connection:
                if not vectors.add(connection, session, found):
                    return False
        with lock:
            held = index.segments  # the branch may have changed meanwhile
            rows = [r for r in wanted if digests[r] in found and r < len(held) and held[r] is wanted[r]]
            on_change()
            index.vectors.put(rows, np.frombuffer(b"".join(found[digests[row]] for row in rows), np.int8))
        return True

    def _encode(self, text: str) -> bytes:
        assert self._encoder is not None
        began = time.monotonic()
        vector = bytes(self._encoder.encode([text])[0])
        self._closed.wait(REST * (time.monotonic() - began))
        self._closed.wait(self._rest_until - time.monotonic())
        return vector

    def _work(self) -> None:
        try:
            self._load()
        except Exception as error:
            log.warning("Recall goes by words alone: could not load %s (%r).", encoder.MODEL, error)
            self._give_up()
        while job := self._next():
            session_id, step = job
            try:
                if step():
                    with self._lock:
                        self._waiting.setdefault(session_id, step)
            except StoreError:
                pass  # the next look at the session asks again
            except Exception:
                log.exception("Could not make vectors for recall")
                self._give_up()

    def _load(self) -> None:
        if self._encoder is None:
            loaded = encoder.load(lambda share: setattr(self, "downloaded", share))
            self.embed = lru_cache(64)(lambda text: unit(loaded.encode([text])[0]))
            self._encoder, self.state = loaded, "ready"

    def _give_up(self) -> None:
        with self._lock:
            self.state, self._retry_at = "unavailable", time.monotonic() + RETRY_SECONDS
            self._waiting.clear()

    def _next(self) -> tuple[str, Step] | None:
        with self._lock:
            if self._waiting and not self._closed.is_set():
                session_id = next(iter(self._waiting))
                return session_id, self._waiting.pop(session_id)
            self._thread = None
            return None


def _digest(text: str) -> str:
    return sha256(f"{encoder.MODEL}\n{text}".encode(errors="replace")).hexdigest()[:32]
