"""Reads what a prompt needs from the store, at a cost that does not grow with a session's length.

Everything here blocks, so it runs on a worker thread.
"""

import threading
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial

from cachetools import LRUCache
from sqlalchemy import Connection

from chatbot.events import Context
from chatbot.memory import compaction
from chatbot.memory.prompt import Prompt, build_prompt
from chatbot.memory.recall import Archive, Recalled
from chatbot.memory.thread import Thread, size_of
from chatbot.options import Options, Shape, Shaper
from chatbot.records import Attachment, Message, Session
from chatbot.settings import Settings
from chatbot.store import attachments, compactions, leases, ledger, messages, sessions
from chatbot.store.database import Database
from chatbot.tools import Toolbox

# Both caches are bounded by about how many bytes they hold.
THREAD_CACHE = 24_000_000
ARCHIVE_CACHE = 150_000_000
_PAGE = 400
_ATTEMPTS = 7
_CALLS = 8


@dataclass(frozen=True, slots=True)
class Plan:
    thread: Thread
    shape: Shape
    prompt: Prompt
    context: Context
    cut: Message | None  # where a compaction is due, if one is


@dataclass(slots=True)
class _Shelf:
    archive: Archive = field(default_factory=Archive)
    lock: threading.Lock = field(default_factory=threading.Lock)
    holds: object = None  # the revision, last position and files that it was last stocked for
    last: tuple[object, Recalled | None] = None, None  # the last search, and what it found


class Planner:
    def __init__(self, database: Database, shaper: Shaper, toolbox: Toolbox, settings: Settings) -> None:
        self._database = database
        self._shaper = shaper
        self._toolbox = toolbox
        self._settings = settings
        self._lock = threading.Lock()
        self._threads: LRUCache[str, tuple[object, Thread]] = LRUCache(THREAD_CACHE, _thread_bytes)
        self._shelves: LRUCache[tuple[str, float], _Shelf] = LRUCache(ARCHIVE_CACHE, _shelf_bytes)

    def shape(self, session: Session, files: list[Attachment]) -> Shape:
        schemas = self._toolbox.schemas(with_files=any(not file.inline for file in files))
        return self._shaper.shape(Options(**session.options), schemas)

    def load(self, session_id: str, upto: int = messages.END) -> tuple[Thread, Shape]:
        """The session as it stands, or as it would if its branch ended at `upto`."""
        with self._database.reading() as connection:
            session = sessions.get(connection, session_id)
            with self._lock:
                key, thread = self._threads.get(session_id, (None, None))
            if thread and thread.session.revision == session.revision and not thread.leased:
                shape = self.shape(session, thread.files)
                if key == _key(session, shape, upto):
                    return replace(thread, session=session), shape
            files = attachments.on_branch(connection, session_id, upto)
            shape = self.shape(session, files)
            thread = self._read(connection, session, files, shape, upto)
        if session.revision:
            with self._lock:
                self._threads[session_id] = _key(session, shape, upto), thread
        return thread, shape

    def plan(self, thread: Thread, shape: Shape) -> Plan:
        settings = self._settings
        prompt = build_prompt(thread, shape, partial(self.recall, thread, shape), settings.recall_tokens)
        context = Context(
            prompt.parts, compaction.next_trigger(thread, shape, prompt, settings), prompt.left_out
        )
        return Plan(thread, shape, prompt, context, compaction.due_cut(thread, shape, prompt, settings))

    def current(self, session_id: str) -> Plan:
        plan = self.plan(*self.load(session_id))
        session = plan.thread.session
        if not plan.thread.asking and session.context_tokens != plan.prompt.tokens:
            self._database.write_later(sessions.note_context, session, plan.prompt.tokens)
        return plan

    def recall(
        self, thread: Thread, shape: Shape, question: str, budget: int, upto: int, skip: Collection[int] = ()
    ) -> Recalled | None:
        """Search the branch up to this position, and the large files."""
        if not upto and all(file.inline for file in thread.files):
            return None
        session = thread.session
        key = session.id, session.created
        with self._lock:
            if (shelf := self._shelves.get(key)) is None:
                shelf = self._shelves[key] = _Shelf()
        large = frozenset(file.id for file in thread.files if not file.inline)
        with shelf.lock:
            if shelf.holds != (wanted := (session.revision, upto, large)):
                self._stock(shelf, session.id, upto, large)
                shelf.holds = wanted
                with self._lock:
                    self._shelves[key] = shelf  # weighed again
            # A message is usually sent just as its draft was last priced.
            asked = wanted, question, budget, shape.counter.key, frozenset(skip)
            if shelf.last[0] != asked:
                shelf.last = asked, shelf.archive.recall(question, budget, shape.counter.text, skip)
            return shelf.last[1]

    def forget(self, session: Session) -> None:
        with self._lock:
            self._threads.pop(session.id, None)
            self._shelves.pop((session.id, session.created), None)

    def _stock(self, shelf: _Shelf, session_id: str, upto: int, large: frozenset[int]) -> None:
        if shelf.archive.file_ids - large:
            shelf.archive = Archive()
        archive = shelf.archive
        archive.truncate(upto)
        with self._database.reading() as connection:
            # If its newest message is on the current branch, so are all before it.
            while archive.last_id and not _is_active(connection, session_id, archive.last_id):
                archive.truncate(archive.last_position - 1)
            added = messages.branch(connection, session_id, archive.last_position, upto)
            files = [
                attachments.get(connection, session_id, each) for each in sorted(large - archive.file_ids)
            ]
        archive.extend(added)
        for file in filter(None, files):
            archive.add_file(file)

    def _read(
        self, connection: Connection, session: Session, files: list[Attachment], shape: Shape, upto: int
    ) -> Thread:
        checkpoint = compactions.current(connection, session.id, upto)
        covered = checkpoint.covers_position if checkpoint else 0
        recent, before = self._recent(connection, session.id, shape, covered, upto)
        anchor = None
        if recent and recent[0].role != "user":
            anchor = messages.question_of(connection, session.id, recent[0].turn)
        pins = messages.pinned(connection, session.id, upto)
        self._recount(session.id, [*pins, *filter(None, [anchor])], shape)
        tip = recent[-1] if recent else messages.tip(connection, session.id, upto)
        lease = leases.get(connection, session.id)
        return Thread(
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
        self, connection: Connection, session_id: str, shape: Shape, after: int, upto: int
    ) -> tuple[list[Message], Message | None]:
        """The newest messages, back to a question, until they overfill a window; and the one before them."""
        recent: list[Message] = []
        tokens = 0
        while page := messages.latest(connection, session_id, _PAGE, after, upto):
            self._recount(session_id, page, shape)
            for message in reversed(page):
                if tokens > shape.window and recent[-1].role == "user":
                    return recent[::-1], message
                recent.append(message)
                tokens += message.tokens if message.sendable else 0
            upto = page[0].position - 1
            if upto <= after:
                break
        return recent[::-1], None

    def _recount(self, session_id: str, loaded: list[Message], shape: Shape) -> None:
        """Count what was imported, cut off by a crash, or counted for another model."""
        stale = [m for m in loaded if m.counter != shape.counter.key and m.status != "running"]
        for message in stale:
            message.count(shape.counter)
        if stale:
            self._database.write_later(messages.save, [(session_id, m) for m in stale], "tokens", "counter")


def _is_active(connection: Connection, session_id: str, message_id: int) -> bool:
    message = messages.get(connection, session_id, message_id)
    return message is not None and message.active


def _key(session: Session, shape: Shape, upto: int) -> object:
    return session.created, shape.counter.key, shape.window, upto


def _thread_bytes(entry: tuple[object, Thread]) -> int:
    thread = entry[1]
    held = 6 * (size_of(thread.messages) + sum(file.tokens for file in thread.files if file.inline))
    return min(THREAD_CACHE, 20_000 + held + 600 * len(thread.messages))


def _shelf_bytes(shelf: _Shelf) -> int:
    # A small archive is weighed high: it is quick to build again, so few need be kept.
    return min(ARCHIVE_CACHE, 2_500_000 + 6 * shelf.archive.size)
