"""Reads what a prompt needs from the store, at a cost that does not grow with a session's length.

Everything here blocks, so it runs on a worker thread.
"""

import asyncio
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache
from sqlalchemy import Connection

from chatbot.errors import TooLongError
from chatbot.memory import compaction
from chatbot.memory.history import History, size_of
from chatbot.memory.prompt import Part, Prompt, build_prompt
from chatbot.memory.recall import Recalled, RecallIndex
from chatbot.models.config import ConfigResolver, RequestConfig
from chatbot.options import SessionOptions
from chatbot.records import Attachment, JsonObject, Message, Session
from chatbot.settings import Settings
from chatbot.store import attachments, compactions, leases, ledger, messages, sessions
from chatbot.store.database import Database

# Both caches are bounded by about how many bytes they hold.
HISTORY_CACHE = 24_000_000
INDEX_CACHE = 150_000_000
_PAGE = 400
_ATTEMPTS = 7
_CALLS = 8

T = TypeVar("T")
ToolSchemas = Callable[[Session, list[Attachment]], tuple[JsonObject, ...]]


@dataclass(frozen=True, slots=True)
class ContextSize:
    parts: dict[Part, int]
    next_compaction: int
    left_out: int = 0

    @property
    def tokens(self) -> int:
        return sum(self.parts.values())

    def grown(self, tokens: int) -> "ContextSize":
        return replace(self, parts={**self.parts, "history": self.parts.get("history", 0) + tokens})


@dataclass(frozen=True, slots=True)
class PreparedRequest:
    history: History
    config: RequestConfig
    prompt: Prompt
    context: ContextSize
    cut: Message | None  # where a compaction is due, if one is

    def require_fit(self) -> None:
        config, needed = self.config, self.prompt.tokens
        if needed > config.limit:
            raise TooLongError("service.too_large", needed=needed, limit=config.limit, window=config.window)


@dataclass(slots=True)
class _CachedIndex:
    index: RecallIndex = field(default_factory=RecallIndex)
    lock: threading.Lock = field(default_factory=threading.Lock)
    holds: object = None  # the revision, last position and files that it was last built for
    last: tuple[object, Recalled | None] = None, None  # the last search, and what it found


class Planner:
    def __init__(
        self, database: Database, resolver: ConfigResolver, tool_schemas: ToolSchemas, settings: Settings
    ) -> None:
        self._database = database
        self._resolver = resolver
        self._tool_schemas = tool_schemas
        self._session_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._settings = settings
        self._lock = threading.Lock()
        self._histories: LRUCache[str, tuple[object, History]] = LRUCache(HISTORY_CACHE, _history_bytes)
        self._indexes: LRUCache[tuple[str, float], _CachedIndex] = LRUCache(INDEX_CACHE, _index_bytes)

    async def run_for_session(self, work: Callable[..., T], session_id: str, *args: Any) -> T:
        """Run work that may wait while a session is indexed. One session takes one thread."""
        async with self._session_locks.setdefault(session_id, asyncio.Lock()):
            return await self._database.run(work, session_id, *args)

    def config(self, session: Session, files: list[Attachment]) -> RequestConfig:
        schemas = self._tool_schemas(session, files)
        return self._resolver.resolve(SessionOptions(**session.options), schemas)

    def load(self, session_id: str, upto: int = messages.END) -> tuple[History, RequestConfig]:
        """The session as it stands, or as it would if its branch ended at `upto`."""
        with self._database.reading() as connection:
            session = sessions.get(connection, session_id)
            with self._lock:
                key, history = self._histories.get(session_id, (None, None))
            if history and history.session.revision == session.revision and not history.leased:
                config = self.config(session, history.files)
                if key == _key(session, config, upto):
                    return replace(history, session=session), config
            files = attachments.on_branch(connection, session_id, upto)
            config = self.config(session, files)
            history = self._read(connection, session, files, config, upto)
        if session.revision:
            with self._lock:
                self._histories[session_id] = _key(session, config, upto), history
        return history, config

    def prepare(self, history: History, config: RequestConfig) -> PreparedRequest:
        settings = self._settings
        prompt = build_prompt(history, config, partial(self.recall, history, config), settings.recall_tokens)
        context = ContextSize(
            prompt.parts, compaction.next_trigger(history, config, prompt, settings), prompt.left_out
        )
        return PreparedRequest(
            history, config, prompt, context, compaction.due_cut(history, config, prompt, settings)
        )

    def after_window_trim(self, request: PreparedRequest) -> PreparedRequest:
        """The request after any compaction whose result is known without asking a model."""
        if request.cut and self._settings.memory == "window":
            checkpoint = compaction.checkpoint_at(request.history, request.cut, "")
            return self.prepare(request.history.compacted(checkpoint), request.config)
        return request

    def warm(self, session_id: str) -> None:
        """Index what the next question may recall from."""
        history, config = self.load(session_id)
        if not history.leased:
            self.recall(
                history, config, "", 0, history.before.position if history.before else history.covered
            )

    def current(self, session_id: str) -> PreparedRequest:
        request = self.prepare(*self.load(session_id))
        session = request.history.session
        if not request.history.asking and session.context_tokens != request.prompt.tokens:
            self._database.write_later(sessions.note_context, session, request.prompt.tokens)
        return request

    def recall(
        self,
        history: History,
        config: RequestConfig,
        question: str,
        budget: int,
        upto: int,
        skip: Collection[int] = (),
    ) -> Recalled | None:
        """Search the branch up to this position, and the large files."""
        if not upto and all(file.inline for file in history.files):
            return None
        session = history.session
        key = session.id, session.created
        with self._lock:
            if (cached := self._indexes.get(key)) is None:
                cached = self._indexes[key] = _CachedIndex()
        large = frozenset(file.id for file in history.files if not file.inline)
        with cached.lock:
            if cached.holds != (wanted := (session.revision, upto, large)):
                self._update_index(cached, session.id, upto, large)
                cached.holds = wanted
                with self._lock:
                    self._indexes[key] = cached  # weighed again
            # A message is usually sent just as its draft was last priced.
            asked = wanted, question, budget, config.counter.key, frozenset(skip)
            if cached.last[0] != asked:
                cached.last = asked, cached.index.recall(question, budget, config.counter.text, skip)
            return cached.last[1]

    def forget(self, session: Session) -> None:
        with self._lock:
            self._histories.pop(session.id, None)
            self._indexes.pop((session.id, session.created), None)

    def _update_index(self, cached: _CachedIndex, session_id: str, upto: int, large: frozenset[int]) -> None:
        if cached.index.file_ids - large:
            cached.index = RecallIndex()
        index = cached.index
        index.truncate(upto)
        with self._database.reading() as connection:
            # If its newest message is on the current branch, so are all before it.
            while index.last_id and not _is_active(connection, session_id, index.last_id):
                index.truncate(index.last_position - 1)
            added = messages.branch(connection, session_id, index.last_position, upto)
            files = [attachments.get(connection, session_id, each) for each in sorted(large - index.file_ids)]
        index.extend(added)
        for file in filter(None, files):
            index.add_file(file)

    def _read(
        self,
        connection: Connection,
        session: Session,
        files: list[Attachment],
        config: RequestConfig,
        upto: int,
    ) -> History:
        checkpoint = compactions.current(connection, session.id, upto)
        covered = checkpoint.covers_position if checkpoint else 0
        recent, before = self._recent(connection, session.id, config, covered, upto)
        anchor = None
        if recent and recent[0].role != "user":
            anchor = messages.question_of(connection, session.id, recent[0].turn)
        pins = messages.pinned(connection, session.id, upto)
        self._recount(session.id, [*pins, *filter(None, [anchor])], config)
        tip = recent[-1] if recent else messages.tip(connection, session.id, upto)
        lease = leases.get(connection, session.id)
        return History(
            session=session,
            tip=tip,
            messages=recent,
            before=before,
            checkpoint=checkpoint,
            anchor=anchor if anchor and anchor.sendable else None,
            pins=pins,
            attempts=compactions.latest(connection, session.id, _ATTEMPTS, upto),
            files=files,
            calls=ledger.latest(connection, session.id, _CALLS),
            totals=ledger.totals(connection, session.id),
            asking=lease is not None and lease.asking,
            leased=lease is not None,
        )

    def _recent(
        self, connection: Connection, session_id: str, config: RequestConfig, after: int, upto: int
    ) -> tuple[list[Message], Message | None]:
        """The newest messages, back to a question, until they overfill a window; and the one before them."""
        recent: list[Message] = []
        tokens = 0
        while page := messages.latest(connection, session_id, _PAGE, after, upto):
            self._recount(session_id, page, config)
            for message in reversed(page):
                if tokens > config.window and recent[-1].role == "user":
                    return recent[::-1], message
                recent.append(message)
                tokens += message.tokens if message.sendable else 0
            upto = page[0].position - 1
            if upto <= after:
                break
        return recent[::-1], None

    def _recount(self, session_id: str, loaded: list[Message], config: RequestConfig) -> None:
        """Count what was imported, cut off by a crash, or counted for another model."""
        stale = [m for m in loaded if m.counter != config.counter.key and m.status != "running"]
        for message in stale:
            config.counter.record(message)
        if stale:
            self._database.write_later(messages.save, [(session_id, m) for m in stale], "tokens", "counter")


def _is_active(connection: Connection, session_id: str, message_id: int) -> bool:
    message = messages.get(connection, session_id, message_id)
    return message is not None and message.active


def _key(session: Session, config: RequestConfig, upto: int) -> object:
    return session.created, config.counter.key, config.window, upto


def _history_bytes(entry: tuple[object, History]) -> int:
    history = entry[1]
    held = 6 * (size_of(history.messages) + sum(file.tokens for file in history.files if file.inline))
    return min(HISTORY_CACHE, 20_000 + held + 600 * len(history.messages))


def _index_bytes(cached: _CachedIndex) -> int:
    # A small index is weighed high: it is quick to build again, so few need be kept.
    return min(INDEX_CACHE, 2_500_000 + 6 * cached.index.size)
