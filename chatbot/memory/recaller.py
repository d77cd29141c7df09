"""Keeps each session's recall index in step with the store, and searches it.

The index needs numpy, so its modules are imported when a session first has something to recall.
"""

import threading
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Literal

from cachetools import LRUCache
from sqlalchemy import Connection

from chatbot.memory.history import History
from chatbot.memory.passages import Recalled
from chatbot.memory.query import Query
from chatbot.records import Session
from chatbot.settings import Settings
from chatbot.store import attachments, messages
from chatbot.store.database import Database
from chatbot.tokens.counter import Counter

if TYPE_CHECKING:
    from chatbot.memory.meaning import Meaning
    from chatbot.memory.recall import RecallIndex

INDEX_CACHE = 150_000_000  # about how many bytes
KEPT_SEARCHES = 8


@dataclass(frozen=True, slots=True)
class RecallStatus:
    """Of recall by meaning, for one session. Until it is ready, words serve for what has no vector."""

    state: Literal["off", "unneeded", "loading", "unavailable", "indexing", "ready"] = "unneeded"
    share: float = 0.0  # of the download, or of the session's vectors

    @property
    def indexing(self) -> bool:
        return self.state in ("loading", "indexing")


@dataclass(frozen=True, slots=True)
class _Extent:
    """What an index should hold."""

    revision: int
    upto: int  # a position
    files: frozenset[int]


@dataclass(slots=True)
class _Entry:
    session: Session
    index: "RecallIndex | None" = None
    holds: _Extent | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)
    searches: dict[object, Recalled | None] = field(default_factory=dict)
    outdated: bool = False  # vectors have come since some of those searches


class Recaller:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._by_meaning = settings.recall_by_meaning and settings.recall_tokens > 0
        self._meaning: Meaning | None = None
        self._lock = threading.Lock()
        self._entries: LRUCache[str, _Entry] = LRUCache(INDEX_CACHE, _bytes)

    def search(
        self,
        history: History,
        query: Query,
        counter: Counter,
        budget: int,
        upto: int,
        skip: Collection[int] = (),
    ) -> Recalled | None:
        """Search the branch up to this position, and the large files. Blocks."""
        extent = _extent(history, upto)
        if not upto and not extent.files:
            return None
        entry = self._entry(history.session)
        asked = extent, query, budget, upto, counter.key, frozenset(skip)
        with entry.lock:
            index = self._update(entry, extent)
            searches = entry.searches
            if asked not in searches:
                if len(searches) >= KEPT_SEARCHES:
                    del searches[next(iter(searches))]
                embed = self._meaning.embed if self._meaning else None
                searches[asked] = index.recall(query, budget, counter.text, upto, skip, embed)
            found = searches[asked]
        self._catch_up(entry, extent)
        return found

    def take_in_vectors(self, session_id: str) -> None:
        """A search is otherwise answered as it was before, so that a message goes as its draft was priced."""
        with self._lock:
            entry = self._entries.get(session_id)
        if entry and entry.outdated:
            entry.outdated, entry.searches = False, {}

    def give_way(self) -> None:
        if self._meaning:
            self._meaning.give_way()

    def warm(self, history: History) -> None:
        """Index what the next question may recall from. Blocks."""
        entry = self._entry(history.session)
        with entry.lock:
            self._update(entry, _extent(history))

    def status(self, history: History, needed: bool) -> RecallStatus:
        """Also starts what is missing. It never waits."""
        if not self._by_meaning or not needed:
            return RecallStatus("unneeded" if self._by_meaning else "off")
        return self._catch_up(self._entry(history.session), _extent(history))

    def forget(self, session_id: str) -> None:
        with self._lock:
            self._entries.pop(session_id, None)

    def close(self) -> None:
        self._by_meaning = False
        if self._meaning:
            self._meaning.close()

    def _entry(self, session: Session) -> _Entry:
        with self._lock:
            entry = self._entries.get(session.id)
            if entry is None or entry.session.created != session.created:
                entry = self._entries[session.id] = _Entry(session)
            return entry

    def _catch_up(self, entry: _Entry, extent: _Extent) -> RecallStatus:
        if not self._by_meaning:
            return RecallStatus("off")
        from chatbot.memory.meaning import Meaning

        with self._lock:
            meaning = self._meaning = self._meaning or Meaning(self._database)
        current = entry.holds is not None and entry.holds.revision >= extent.revision
        share = entry.index.vectors.share if entry.index else 0.0
        if current and share == 1 and meaning.embed:
            return RecallStatus("ready", 1.0)
        meaning.request(entry.session.id, partial(self._step, meaning, entry, extent))
        if meaning.state == "ready":
            return RecallStatus("indexing", share)
        return RecallStatus(meaning.state, meaning.downloaded)

    def _step(self, meaning: "Meaning", entry: _Entry, extent: _Extent) -> bool:
        with entry.lock:
            newer = entry.holds if entry.holds and entry.holds.revision >= extent.revision else extent
            index = self._update(entry, newer)
        more = meaning.fill(entry.session, index, entry.lock, partial(setattr, entry, "outdated", True))
        self._weigh(entry)
        return more

    def _update(self, entry: _Entry, extent: _Extent) -> "RecallIndex":
        """The caller holds the entry's lock."""
        from chatbot.memory.recall import RecallIndex

        index, held, session_id = entry.index, entry.holds, entry.session.id
        if index and held == extent:
            return index
        with self._database.reading() as connection:
            if not (index and held and held.files == extent.files):
                files = (attachments.get(connection, session_id, each) for each in sorted(extent.files))
                index = RecallIndex(filter(None, files))
            index.truncate(extent.upto)
            # If its newest message is on the current branch, so are all before it.
            while index.last_id and not _is_active(connection, session_id, index.last_id):
                index.truncate(index.last_position - 1)
            added = messages.branch(connection, session_id, index.last_position, extent.upto)
        index.extend(added)
        entry.index, entry.holds = index, extent
        self._weigh(entry)
        return index

    def _weigh(self, entry: _Entry) -> None:
        with self._lock:
            if self._entries.get(entry.session.id) is entry:
                self._entries[entry.session.id] = entry


def _extent(history: History, upto: int = 0) -> _Extent:
    """Turns still in the prompt are held too, so that their vectors are there when they leave it.

    What follows the last reply is not, since it may yet be refused.
    """
    turn = history.question.turn if history.question else None
    replies = (
        m for m in reversed(history.messages) if m.role == "assistant" and m.sendable and m.turn != turn
    )
    settled = next((reply.position for reply in replies), history.covered)
    return _Extent(history.session.revision, max(upto, settled), history.large_files)


def _is_active(connection: Connection, session_id: str, message_id: int) -> bool:
    message = messages.get(connection, session_id, message_id)
    return message is not None and message.active


def _bytes(entry: _Entry) -> int:
    # A small index is weighed high: it is quick to build again, so few need be kept.
    held = 6 * entry.index.size + entry.index.vectors.bytes if entry.index else 0
    return min(INDEX_CACHE, 2_500_000 + held)
