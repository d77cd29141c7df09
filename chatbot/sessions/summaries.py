"""A visitor's own changes to the summary, and what the Memory tab offers. Each blocks."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache

from sqlalchemy import Connection

from chatbot.errors import ChatError, StaleError
from chatbot.files.decoding import storable
from chatbot.memory.history import History, size_of
from chatbot.memory.planner import Planner
from chatbot.memory.savings import TurnCost, turn_cost
from chatbot.memory.summary import whole_price
from chatbot.records import Compaction, Visitor
from chatbot.sessions.changes import SessionChanges
from chatbot.settings import Settings
from chatbot.store import compactions, leases, messages
from chatbot.store.database import Database

VERBATIM_CHOICES = 2_000, 4_000, 8_000, 50_000
_UNDOABLE = 50  # compactions that are looked through for one to bring back


@dataclass(frozen=True, slots=True)
class Unread:
    """Turns that were left to recall, and about what summarising them would take."""

    turns: int
    tokens: int
    cost: Decimal | None


@dataclass(frozen=True, slots=True)
class MemoryOffers:
    restorable: int | None  # the undone summary that would come back next
    unread: Unread | None
    turn_costs: list[TurnCost]  # the leanest first
    default_verbatim: int


class SummaryEditor:
    def __init__(
        self, database: Database, changes: SessionChanges, planner: Planner, settings: Settings
    ) -> None:
        self._database = database
        self._changes = changes
        self._planner = planner
        self._settings = settings
        self._stretch = lru_cache(64)(self._measure_stretch)

    def edit(self, session_id: str, visitor: Visitor, summary: str, seen: int | None) -> None:
        """`seen` is the id of the summary that the edit began from."""
        request = self._planner.current(session_id)
        history, config, summary = request.history, request.config, storable(summary).strip()
        if history.checkpoint is None or history.tip is None:
            raise StaleError() if seen else ChatError("service.no_summary")
        if summary == history.checkpoint.summary:
            return
        if len(config.counter.clip(summary, config.limit // 3)) < len(summary):
            raise ChatError("service.summary_too_large", most=config.limit // 3)
        edited = replace(
            history.checkpoint,
            kind="edit",
            summary=summary,
            branch_id=history.tip.id,
            at_position=history.tip.position,
            turns=0,
            rounds=0,
            tokens_before=request.prompt.tokens,
            spent_tokens=0,
            cost=None,
            measured=False,
            saved_cost=None,
            created=time.time(),
        )
        edited.tokens_after = self._planner.compacted(request, edited).prompt.tokens
        with self._changing(session_id, visitor, compactions.size(edited)) as (connection, current):
            tip = messages.tip(connection, session_id)
            if not (current and tip) or (current.id, tip.id) != (edited.id, edited.branch_id):
                raise StaleError()
            if seen not in (None, current.id):
                raise StaleError()
            compactions.add(connection, session_id, [edited])

    def undo(self, session_id: str, visitor: Visitor, seen: int | None) -> None:
        """`seen` is the id of the summary meant, so that a second click takes no other."""
        with self._changing(session_id, visitor) as (connection, current):
            if current and seen in (None, current.id):
                compactions.save(connection, session_id, replace(current, undone=True), "undone")
            elif seen is None:
                raise ChatError("service.no_summary")
            elif seen not in (each.id for each in _undone(connection, session_id, current)):
                raise StaleError()

    def restore(self, session_id: str, visitor: Visitor, compaction_id: int) -> None:
        with self._changing(session_id, visitor) as (connection, current):
            undone = {each.id: each for each in _undone(connection, session_id, current)}
            if chosen := undone.get(compaction_id):
                compactions.save(connection, session_id, replace(chosen, undone=False), "undone")
            elif not current or current.id != compaction_id:
                raise StaleError()

    def offers(self, session_id: str) -> MemoryOffers:
        request, settings = self._planner.answered(session_id), self._settings
        history, config = request.history, request.config
        with self._database.reading() as connection:
            undone = _undone(connection, session_id, history.checkpoint)
        default = settings.min_new_token_count
        most = config.window * settings.trigger_ratio  # past this, it is the window that decides
        choices = {each for each in VERBATIM_CHOICES if default != each < most}
        costs = [
            turn_cost(history, replace(config, verbatim_tokens=choice), request.prompt, settings)
            for choice in sorted({None, config.verbatim_tokens, *choices}, key=lambda each: each or default)
        ]
        unread = None
        if history.checkpoint and history.checkpoint.unread_upto:
            turns, tokens = self._unread_size(history, history.checkpoint)
            unread = Unread(turns, *whole_price(tokens, config))
        return MemoryOffers(undone[-1].id if undone else None, unread, costs, default)

    def _unread_size(self, history: History, checkpoint: Compaction) -> tuple[int, int]:
        """Turns and tokens. They were never counted, and are taken to be as dense as the latest turns."""
        session = history.session
        turns, length = self._stretch(
            session.id, session.created, checkpoint.id, checkpoint.unread_after, checkpoint.unread_upto
        )
        after = history.messages[0].position - 1 if history.messages else 0
        with self._database.reading() as connection:
            known = compactions.text_length(connection, session.id, after, messages.END)
        return turns, length * size_of(history.messages) // max(1, known)

    def _measure_stretch(
        self, session_id: str, _created: float, _id: int, after: int, upto: int
    ) -> tuple[int, int]:
        with self._database.reading() as connection:
            first, last = (messages.tip(connection, session_id, position) for position in (after + 1, upto))
            turns = last.turn - first.turn + 1 if first and last else 0
            return turns, compactions.text_length(connection, session_id, after, upto)

    @contextmanager
    def _changing(
        self, session_id: str, visitor: Visitor, stores: int = 0
    ) -> Iterator[tuple[Connection, Compaction | None]]:
        """One transaction, with the summary in force."""
        with self._changes.begin(session_id, visitor, stores) as (connection, _):
            if leases.get(connection, session_id, summary=True):  # it builds on the present one
                raise ChatError("memory.being_written")
            yield connection, compactions.current(connection, session_id)


def _undone(connection: Connection, session_id: str, current: Compaction | None) -> list[Compaction]:
    """Those that would replace the summary in force, newest first."""
    latest = compactions.latest(connection, session_id, _UNDOABLE)
    return [each for each in latest if each.undone and each.id > (current.id if current else 0)]
