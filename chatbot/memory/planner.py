"""Reads what a prompt needs from the store, at a cost that does not grow with a session's length.

Everything here may block, so it runs on a worker thread unless the history `is_plain`.
"""

import asyncio
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache
from sqlalchemy import Connection

from chatbot.memory import compaction
from chatbot.memory.history import History, folded, size_of
from chatbot.memory.passages import Recalled
from chatbot.memory.prompt import Part, Prompt, build_prompt
from chatbot.memory.query import Query, query_for
from chatbot.memory.recaller import Recaller, RecallStatus
from chatbot.models.config import ConfigResolver, RequestConfig
from chatbot.options import SessionOptions
from chatbot.records import Attachment, Compaction, JsonObject, Message, Session
from chatbot.settings import Settings
from chatbot.store import attachments, compactions, leases, ledger, messages, sessions
from chatbot.store.database import Database
from chatbot.store.leases import Lease
from chatbot.tokens.remote import RemoteCounter

HISTORY_CACHE = 64_000_000  # about how many bytes; some 800 chats of 20 turns
_PAGE = 400
_PLAIN_MESSAGES = 200
_ATTEMPTS = 7
_CALLS = 8
_LEANED_ON = 8  # messages before a follow-up

T = TypeVar("T")
Loaded = tuple[History, RequestConfig]
ToolSchemas = Callable[[list[Attachment]], tuple[JsonObject, ...]]


@dataclass(frozen=True, slots=True)
class ContextSize:
    parts: dict[Part, int]
    next_compaction: int
    left_out: int = 0
    images: int = 0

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
    behind: bool = False  # that one follows the reply, so this prompt is what is sent

    @property
    def summary_input(self) -> int:
        """About what the summary that is due will read."""
        return min(compaction.tokens_up_to(self.history, self.cut), self.config.window) if self.cut else 0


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
        self._recaller = Recaller(database, settings)

    async def run_for_session(
        self, work: Callable[..., T], session_id: str, *args: Any, as_drafted: bool = False
    ) -> T:
        """Run work that may wait while a session is indexed. One session takes one thread.

        `as_drafted` recalls what the same draft was priced with, whatever vectors have come since.
        """
        async with self._session_locks.setdefault(session_id, asyncio.Lock()):
            if as_drafted:
                self._recaller.give_way()
            else:
                self._recaller.take_in_vectors(session_id)
            return await self._database.run(work, session_id, *args)

    async def at_hand(self, session_id: str, text: str = "") -> Loaded | None:
        """The history, if it is cached and plain, so that a prompt for this text needs no thread."""
        if not self._database.on_own_disk:
            return None
        cached = self._cached(await self._database.read_briefly(sessions.get, session_id), messages.END)
        return cached if cached and is_plain(*cached, text) else None

    def config(self, session: Session, files: list[Attachment]) -> RequestConfig:
        schemas = self._tool_schemas(files)
        implied: JsonObject = {"tools": True} if any(file.by_tool for file in files) else {}
        return self._resolver.resolve(SessionOptions(**implied | session.options), schemas)

    def load(self, session_id: str, upto: int = messages.END) -> Loaded:
        """The session as it stands, or as it would if its branch ended at `upto`."""
        with self._database.reading() as connection:
            session = sessions.get(connection, session_id)
            if cached := self._cached(session, upto):
                return cached
            held = leases.of_session(connection, session_id)
            files = attachments.on_branch(connection, session_id, upto)
            if any(lease.asking for lease in held):  # what is in the tray is for the next message
                files = [file for file in files if file.sent]
            config = self.config(session, files)
            history = self._read(connection, session, files, held, config, upto)
        if session.revision:
            with self._lock:
                self._histories[session_id] = _key(session, config, upto), history
        return history, config

    def prepare(self, history: History, config: RequestConfig) -> PreparedRequest:
        settings, question = self._settings, history.question

        def recall(budget: int, upto: int, skip: Collection[int]) -> Recalled | None:
            if question is None or not (upto or history.large_files):
                return None
            earlier = [m for m in history.messages[-_LEANED_ON:] if m.position < question.position]
            if (query := query_for(question.content, earlier)) is None:
                return None
            return self._recaller.search(history, query, config.counter, budget, upto, skip)

        prompt = build_prompt(history, config, recall, settings.recall_tokens)
        trigger = compaction.next_trigger(history, config, prompt, settings)
        context = ContextSize(prompt.parts, trigger, prompt.left_out, len(prompt.input.images))
        cut = compaction.due_cut(history, config, prompt, settings)
        behind = cut is not None and compaction.can_follow(history, config, prompt, settings)
        return PreparedRequest(history, config, prompt, context, cut, behind)

    def compacted(self, request: PreparedRequest, made: Compaction) -> PreparedRequest:
        history, config = request.history.compacted(made, request.config.counter), request.config
        if not made.loop_after and any(file.sent and not file.by_tool for file in history.files):
            gone = {m.id for m in request.history.messages if m.position <= made.covers_position}
            files = [
                replace(f, notes=f.notes | {"summarised": True}) if gone & {*f.questions} else f
                for f in history.files
            ]
            now = self.config(history.session, files)
            history = replace(history, files=files)
            config = replace(config, schemas=now.schemas, tools_on=now.tools_on)
        return self.prepare(history, config)

    def after_window_trim(self, request: PreparedRequest) -> PreparedRequest:
        """The request after any compaction whose result is known without asking a model."""
        if request.cut and self._settings.memory == "window":
            return self.compacted(request, compaction.checkpoint_at(request.history, request.cut, ""))
        return request

    def current(self, session_id: str) -> PreparedRequest:
        request = self.prepare(*self.load(session_id))
        session = request.history.session
        if not request.history.asking and session.context_tokens != request.prompt.tokens:
            self._database.write_later(sessions.note_context, session, request.prompt.tokens)
        return request

    def answered(self, session_id: str) -> PreparedRequest:
        """As it will be once its running turn has ended."""
        history, config = self.load(session_id)
        return self.prepare(replace(history, asking=False), config)

    def for_retry(self, history: History, old: Message) -> History:
        """A Retry is asked for the sake of a summary edited since, so that goes with it, as a copy."""
        with self._database.reading() as connection:
            edit = compactions.current(connection, history.session.id)
            tip = messages.tip(connection, history.session.id)
        if not (edit and tip and old.active and tip.turn == old.turn):
            return history
        if edit.kind != "edit" or edit.branch_id < old.id or edit.covers_position != history.covered:
            return history
        return replace(history, checkpoint=replace(edit, id=0, at_position=old.position))

    def stretch(
        self, history: History, config: RequestConfig, after: int, upto: int, whole: bool
    ) -> list[Message]:
        """The messages between two positions. Unless `whole`, only the latest that overfill a window."""
        session_id = history.session.id
        with self._database.reading() as connection:
            if not whole:
                return self._recent(connection, session_id, config, after, upto)[0]
            loops = compactions.loops(connection, session_id, after, messages.END)
            return folded(messages.branch(connection, session_id, after, upto), loops, config.counter)

    def search(self, request: PreparedRequest, words: str, budget: int) -> Recalled | None:
        """For a tool: all before the question, and the large files."""
        history = request.history
        upto = history.question.position - 1 if history.question else 0
        return self._recaller.search(history, Query.of_tool(words), request.config.counter, budget, upto)

    def warm(self, session_id: str) -> None:
        """Index what the next question may recall from."""
        request = self.current(session_id)
        if _needs_recall(request) and not request.history.leased:
            self._recaller.warm(request.history)

    def recall_status(self, request: PreparedRequest) -> RecallStatus:
        return self._recaller.status(request.history, _needs_recall(request))

    def forget(self, session: Session) -> None:
        with self._lock:
            self._histories.pop(session.id, None)
        self._recaller.forget(session.id)

    def close(self) -> None:
        self._recaller.close()

    def _cached(self, session: Session, upto: int) -> Loaded | None:
        with self._lock:
            key, history = self._histories.get(session.id, (None, None))
        if history and history.session.revision == session.revision and not history.leased:
            config = self.config(session, history.files)
            if key == _key(session, config, upto):
                return replace(history, session=session), config
        return None

    def _read(
        self,
        connection: Connection,
        session: Session,
        files: list[Attachment],
        held: list[Lease],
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
            asking=any(lease.asking for lease in held),
            leased=any(not lease.summary for lease in held),
            summarising=any(lease.summary for lease in held),
        )

    def _recent(
        self, connection: Connection, session_id: str, config: RequestConfig, after: int, upto: int
    ) -> tuple[list[Message], Message | None]:
        """The newest messages, back to a question, until they overfill a window; and the one before them."""
        recent: list[Message] = []
        loops: list[Compaction] | None = None
        tokens = 0
        while page := messages.latest(connection, session_id, _PAGE, after, upto):
            self._recount(session_id, page, config)
            if loops is None and any(message.role == "tool" for message in page):
                loops = compactions.loops(connection, session_id, after, messages.END)
            for message in reversed(folded(page, loops or (), config.counter)):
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
        if stale:
            config.counter.record_all(stale)
            self._database.write_later(messages.save, [(session_id, m) for m in stale], "tokens", "counter")


def is_plain(history: History, config: RequestConfig, text: str = "") -> bool:
    """Even with this text it is short, has nothing to recall, and is counted without asking a server."""
    if history.files or history.checkpoint or isinstance(config.counter, RemoteCounter):
        return False
    size = size_of(history.messages) + len(text.encode(errors="replace"))
    return history.complete and size < config.limit // 2 and len(history.messages) <= _PLAIN_MESSAGES


def _needs_recall(request: PreparedRequest) -> bool:
    return bool(request.history.covered or request.prompt.left_out or request.history.large_files)


def _key(session: Session, config: RequestConfig, upto: int) -> object:
    return session.created, config.counter.key, config.window, upto


def _history_bytes(entry: tuple[object, History]) -> int:
    history = entry[1]
    held = 6 * (size_of(history.messages) + sum(file.tokens for file in history.files if file.inline))
    return min(HISTORY_CACHE, 20_000 + held + 600 * len(history.messages))
