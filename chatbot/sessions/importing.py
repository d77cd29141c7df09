"""Sessions in. Each chat is imported whole or not at all, and touches no budget. Everything here blocks."""

import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from sqlalchemy import Connection

from chatbot.errors import ChatError
from chatbot.files.export import SessionExport, is_ours
from chatbot.files.imports import ChatFile, digest, only_chat, read_chat, require_within_limits, title_given
from chatbot.files.message_lists import LeftOut
from chatbot.locales import Language, say
from chatbot.memory.planner import Planner
from chatbot.records import JsonObject, Message, Session, Visitor
from chatbot.sessions.changes import SessionChanges
from chatbot.sessions.editing import MAX_TITLE_CHARS
from chatbot.store import attachments, compactions, leases, ledger, messages, sessions, transfer
from chatbot.store.database import Database
from chatbot.turns.question import title_of

MAX_CHATS = 100_000
NAMED_REFUSALS = 20
REPORT_SECONDS = 0.5
_ROWS_AT_ONCE = 5_000


@dataclass(slots=True)
class ImportReport:
    """Of an import so far."""

    imported: int = 0
    present: int = 0  # were here already
    refused: int = 0
    refusals: list[tuple[str, ChatError]] = field(
        default_factory=list
    )  # the first, each with its chat's title
    left_out: LeftOut = field(default_factory=Counter)
    session_id: str = ""  # of the chat that was last written in
    stopped_by: ChatError | None = None
    guessed: str = ""  # an encoding that is in doubt
    share_read: float = 0.0
    done: bool = False

    def lines(self, language: Language) -> list[str]:
        counts = {"imported": self.imported, "present": self.present, "refused": self.refused}
        lines = [say(f"imports.{name}", language, count=count) for name, count in counts.items() if count]
        lines += [f"- {title}: {error.sentence(language)}" for title, error in self.refusals]
        if self.refused > len(self.refusals):
            lines.append(say("imports.more", language, count=self.refused - len(self.refusals)))
        lines += [
            say(f"imports.left_{kind}", language, count=n) for kind, n in sorted((+self.left_out).items())
        ]
        if self.guessed:
            lines.append(say("imports.guessed", language, encoding=self.guessed))
        if self.stopped_by:
            lines.append(say("imports.stopped", language, cause=self.stopped_by.sentence(language)))
        return lines


class Importer:
    def __init__(self, database: Database, changes: SessionChanges, planner: Planner, expires: bool) -> None:
        self._database = database
        self._changes = changes
        self._planner = planner
        self._expires = expires

    def fill(self, session_id: str, visitor: Visitor, document: object) -> None:
        """An empty session, from one chat."""
        chat = read_chat(only_chat(document), Counter(), True, self._count)
        require_within_limits(chat)
        self._store(session_id, visitor, chat)
        self._planner.current(session_id)  # counts it, so that lists show its context

    def import_file(
        self, visitor: Visitor, owners: Sequence[str], source: ChatFile, open_session: str
    ) -> Iterator[ImportReport]:
        """Makes a session of each chat that `owners` lack, and reports from time to time.

        Other apps' chats take the model, caps and other settings of `open_session`, as a new chat would.
        Raises if the file's only chat, or its start, cannot be read.
        """
        known: dict[str, list[str]] = defaultdict(list)  # session ids by origin
        with self._database.reading() as connection:
            for session_id, origin in transfer.origins(connection, owners):
                known[origin].append(session_id)
                known[digest([session_id])].append(session_id)
            settings = sessions.get(connection, open_session).options
        settings.pop("system_prompt", None)  # they were held without it
        report, most = ImportReport(), source.most
        newest, due = -1.0, time.monotonic() + REPORT_SECONDS
        try:
            for number, (given, alone) in enumerate(_with_alone(source), 1):
                if most and number > MAX_CHATS:
                    raise ChatError("imports.too_many_chats", most=MAX_CHATS)
                if chat := self._read(given, number, alone, most, report):
                    chat.origin = chat.origin or _fingerprint(chat)
                    chat.options = chat.options if is_ours(given) else settings | chat.options
                    session_id = self._import(visitor, chat, known, report)
                    if chat.updated > newest:
                        newest, report.session_id = chat.updated, session_id
                if time.monotonic() > due and not alone:
                    yield replace(report, share_read=source.share_read)
                    due = time.monotonic() + REPORT_SECONDS
        except ChatError as error:
            if not (report.session_id or report.refused):
                raise
            report.stopped_by = error
        if not (report.session_id or report.refused):
            raise ChatError("files.no_messages")
        if report.session_id:
            self._planner.current(report.session_id)  # the others are counted when they are opened
        yield replace(report, guessed=source.guessed, share_read=1.0, done=True)

    def _read(
        self, given: object, number: int, alone: bool, most: int | None, report: ImportReport
    ) -> SessionExport | None:
        left_out: LeftOut = Counter()
        try:
            chat = read_chat(given, left_out, alone, self._count)
            if most:
                require_within_limits(chat)
        except ChatError as error:
            if alone:
                raise
            report.refused += 1
            if len(report.refusals) < NAMED_REFUSALS:
                report.refusals.append(
                    (f"#{number} {' '.join(title_given(given).split())[:60]}".strip(), error)
                )
            return None
        report.left_out.update(left_out)
        return chat

    def _import(
        self, visitor: Visitor, chat: SessionExport, known: dict[str, list[str]], report: ImportReport
    ) -> str:
        """A chat that has grown elsewhere replaces its earlier import, unless that was used here."""
        origin, outgrown = chat.origin, None
        with self._database.reading() as connection:
            for session_id in known[origin]:
                said = _said(chat.messages)
                stored = list(transfer.records(connection, session_id, Message))
                session = sessions.get(connection, session_id)
                if session.revision and said <= _said(stored):
                    report.present += 1
                    return session_id
                if stored and _said(stored) < said and _is_unused(connection, session, stored):
                    outgrown = session
        session_id = str(uuid.uuid4())
        self._store(session_id, visitor, chat, origin, outgrown)
        known[origin].append(session_id)
        report.imported += 1
        return session_id

    def _store(
        self,
        session_id: str,
        visitor: Visitor,
        given: SessionExport,
        origin: str = "",
        outgrown: Session | None = None,
    ) -> None:
        size = sum(map(messages.size, given.messages)) + sum(map(attachments.size, given.files))
        size += sum(map(compactions.size, given.compactions))
        extra = sum(messages.ROW_BYTES + len(call.model.encode()) for call in given.calls)
        extra += len(str(given.options).encode())
        asked = [message for message in given.messages if message.role == "user"] or given.messages
        title = " ".join(given.title.split())[:MAX_TITLE_CHARS] or (title_of(asked[0]) if asked else "")
        # Where idle sessions expire, an old date would have the chat erased as soon as it came.
        dates = {"created": given.created, "updated": 0 if self._expires else given.updated}
        dates = {name: moment for name, moment in dates.items() if 0 < moment <= time.time()}
        brought = self._usable(given.options)
        with self._changes.begin(session_id, visitor, size + extra) as (connection, session):
            if session.last_id:
                raise ChatError("service.not_empty")
            options = session.options | brought
            if outgrown and sessions.get(connection, outgrown.id).revision == outgrown.revision:
                title, options = outgrown.title, options | outgrown.options
                sessions.erase(connection, outgrown)
            for start in range(0, len(given.messages), _ROWS_AT_ONCE):
                messages.put(connection, session_id, given.messages[start : start + _ROWS_AT_ONCE])
            compactions.add(connection, session_id, given.compactions)
            ledger.restore(connection, session_id, given.calls)
            attachments.add(connection, session_id, given.files)
            sessions.touch(
                connection, session_id, extra, title=title, options=options, origin=origin, **dates
            )

    def _usable(self, options: JsonObject) -> JsonObject:
        """A chat from an app with other models starts on the default, as any new chat does."""
        if "model" in options and self._planner.config(Session("", options=options), []).withdrawn:
            return {name: value for name, value in options.items() if name != "model"}
        return options

    def _count(self, text: str) -> int:
        return self._planner.config(Session(""), []).counter.text(text)


def _with_alone(chats: Iterable[object]) -> Iterator[tuple[object, bool]]:
    """Each chat, and whether the file has no other. A fault comes after the chats before it."""
    held: list[object] = []
    alone = True
    try:
        for chat in chats:
            if held:
                alone = False
                yield held.pop(), alone
            held.append(chat)
    except ChatError:
        if held and not alone:
            yield held.pop(), alone
        raise
    if held:
        yield held.pop(), alone


def _fingerprint(chat: SessionExport) -> str:
    """Tells apart chats that come without an id."""
    about = repr((chat.options, [file.name for file in chat.files]))
    return digest(chain([about], (f"{message.role} {message.text}" for message in chat.messages)))


def _said(said: Iterable[Message]) -> set[tuple[int, str, str]]:
    return {(message.position, message.role, message.text) for message in said}


def _is_unused(connection: Connection, session: Session, stored: Sequence[Message]) -> bool:
    """Nothing was sent, pinned, attached or summarised in it."""
    return not (
        any(message.pinned for message in stored)
        or ledger.latest(connection, session.id, 1)
        or attachments.listed(connection, session.id)
        or compactions.latest(connection, session.id, 1)
        or leases.get(connection, session.id)
    )
