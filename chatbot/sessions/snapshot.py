"""One reading of a session for display. Page load, session switch and a live turn all draw from it."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection

from chatbot.billing.budget import Budget, payer
from chatbot.billing.remaining import RemainingBudget
from chatbot.errors import ChatError
from chatbot.memory.planner import ContextSize, Planner
from chatbot.memory.recaller import RecallStatus
from chatbot.models.config import RequestConfig
from chatbot.records import Attachment, Call, Compaction, Message, Session, Totals, Visitor
from chatbot.store import attachments, compactions, ledger, messages, sessions
from chatbot.store.database import Database
from chatbot.turns.events import TurnState
from chatbot.turns.manager import POLL_SECONDS, TurnManager
from chatbot.turns.pacing import Pacer

STEP_TURNS = 5  # the first turn shown moves on this many at a time, so most turns redraw nothing old
PAGE_TURNS = 20
PAGE_CALLS = 40
HEAD_START_SECONDS, RUSH_WAIT_SECONDS = 0.02, 1.5
_MESSAGES_PER_TURN = 60


@dataclass(frozen=True, slots=True)
class Snapshot:
    session: Session
    config: RequestConfig
    context: ContextSize
    totals: Totals
    running: bool
    messages: list[Message]  # the latest of the current branch
    versions: dict[int, list[int]]  # for a question that was edited or retried, the ids of all its versions
    undone: int | None  # a question that was undone and can be brought back
    compactions: list[Compaction]  # the latest, oldest first
    calls: list[Call]  # the latest, oldest first
    more_calls: bool
    waiting_files: list[Attachment]
    left: RemainingBudget | None
    checkpoint: Compaction | None
    pins: list[Message]
    state: TurnState | None = None  # when the turn runs in this process
    error: ChatError | None = None  # of a turn that was being watched as it ended
    summarising: bool = False  # behind a reply; it keeps nothing from being sent or changed
    recall: RecallStatus | None = None  # None while a turn is being followed
    rush: bool = False  # many turns wait to start, so only what cannot wait should be drawn

    @property
    def last_question(self) -> int:
        """Its id, or 0. An action names it, so that one chosen on a stale view can be refused."""
        return next((message.id for message in reversed(self.messages) if message.role == "user"), 0)

    @property
    def spent(self) -> Totals:
        """On the latest turn."""
        if self.state:
            return self.state.spent
        last = next((call.question_id for call in reversed(self.calls) if call.question_id), None)
        return Totals().plus(*(call for call in self.calls if call.question_id == last))

    def live(self, state: TurnState, rush: bool = False) -> "Snapshot":
        shown, calls = self.messages, self.calls
        if reply := state.reply:
            shown = [m for m in shown if m.id != reply.id]
            if reply.status == "running" or reply.content or reply.reasoning or reply.tool_calls:
                shown = sorted([*shown, reply], key=lambda message: message.position)
        if call := state.call:
            calls = sorted([*(c for c in calls if c.id != call.id), call], key=lambda each: each.id)
        return replace(
            self,
            messages=shown,
            calls=calls,
            context=state.context,
            totals=state.totals,
            state=state,
            rush=rush,
        )


class SnapshotReader:
    def __init__(
        self, database: Database, planner: Planner, budget: Budget, turns: TurnManager, pacer: Pacer
    ) -> None:
        self._database = database
        self._planner = planner
        self._budget = budget
        self._turns = turns
        self._pacer = pacer

    async def watch(
        self, session_id: str, visitor: Visitor, pages: int, call_pages: int
    ) -> AsyncGenerator[Snapshot, None]:
        """The session now, then each change until no turn is running."""
        read = partial(self._read, session_id, visitor, pages, call_pages)
        run_small = self._database.run if pages or call_pages > 1 else self._database.run_briefly
        while True:
            if stream := self._turns.stream_of(session_id):
                stored, version = None, -1
                # The call goes first, and one frame may then show both the question and the first words.
                with suppress(TimeoutError):
                    async with asyncio.timeout(RUSH_WAIT_SECONDS if self._pacer.rush else HEAD_START_SECONDS):
                        await stream.begun.wait()
                async with aclosing(stream.follow()) as states:
                    async for state in states:
                        if state.phase == "done" or state.answered:
                            break
                        if stored is None or state.store_version > version:
                            version = state.store_version
                            stored = await run_small(read, state)
                        # One that is already out of date would only delay the next.
                        if state is stream.state or state.phase == "compacting" or stream.freed.is_set():
                            yield stored.live(state, self._pacer.rush)
            at_hand = await self._planner.at_hand(session_id)
            snapshot = await (run_small if at_hand else self._database.run)(read)
            yield replace(snapshot, error=stream.state.error) if stream else snapshot
            if not (snapshot.running or snapshot.summarising):
                return
            if not self._turns.stream_of(session_id):
                await asyncio.sleep(POLL_SECONDS)

    async def with_recall(self, snapshot: Snapshot) -> Snapshot:
        """A running turn's frames leave it out, since it takes building the prompt again."""
        if snapshot.recall:
            return snapshot
        planner = self._planner
        recall = await planner.run_for_session(
            lambda each: planner.recall_status(planner.current(each)), snapshot.session.id, as_drafted=True
        )
        return replace(snapshot, recall=recall)

    async def history(self, session_id: str) -> list[Message]:
        """What the user and the assistant said on the current branch."""
        said = await self._database.read(messages.branch, session_id)
        if (stream := self._turns.stream_of(session_id)) and (reply := stream.state.reply):
            said = [reply if message.id == reply.id else message for message in said]
        return [m for m in said if m.role == "user" or (m.role == "assistant" and m.content)]

    def _read(
        self,
        session_id: str,
        visitor: Visitor,
        pages: int = 0,
        call_pages: int = 1,
        state: TurnState | None = None,
    ) -> Snapshot:
        """Blocks. With the state of a running turn, the prompt need not be built again."""
        request = None if state else self._planner.current(session_id)
        with self._database.reading() as connection:
            session = sessions.get(connection, session_id)
            idle = request and not request.history.asking  # else its files leave out those in the tray
            files = (
                request.history.files if request and idle else attachments.on_branch(connection, session_id)
            )
            shown, versions, undone = _latest_turns(connection, session_id, pages)
            marks = compactions.latest(connection, session_id, max(len(shown), call_pages * PAGE_CALLS // 2))
            calls = ledger.latest(connection, session_id, call_pages * PAGE_CALLS + 1)
            checkpoint = (
                request.history.checkpoint if request else compactions.current(connection, session_id)
            )
            pins = request.history.pins if request else messages.pinned(connection, session_id)
            config = request.config if request else self._planner.config(session, files)
            left = self._budget.left(connection, payer(session, visitor), config)
        if request:
            context, running, totals = request.context, request.history.leased, request.history.totals
        elif state:
            context, running, totals = state.context, True, state.totals
        return Snapshot(
            session,
            config,
            context,
            totals,
            running,
            shown,
            versions,
            undone,
            [mark for mark in reversed(marks) if not mark.undone],
            calls[-call_pages * PAGE_CALLS :],
            len(calls) > call_pages * PAGE_CALLS,
            [file for file in files if not file.sent],
            left,
            checkpoint,
            pins,
            summarising=request is not None and request.history.summarising,
            recall=self._planner.recall_status(request) if request else None,
        )


def _latest_turns(
    connection: Connection, session_id: str, pages: int
) -> tuple[list[Message], dict[int, list[int]], int | None]:
    tip = messages.tip(connection, session_id)
    last = tip.turn if tip else 0
    first = max(1, (last - STEP_TURNS) // STEP_TURNS * STEP_TURNS + 1 - pages * PAGE_TURNS)
    questions = messages.questions(connection, session_id, first, last + 1)
    after = min((each.position - 1 for each in questions if each.active), default=0) if first > 1 else 0
    shown = (
        messages.latest(connection, session_id, (last - first + 1) * _MESSAGES_PER_TURN, after) if tip else []
    )
    siblings: dict[int | None, list[int]] = defaultdict(list)
    for each in questions:
        siblings[each.parent_id].append(each.id)
    versions = {
        q.id: sorted(siblings[q.parent_id]) for q in questions if q.active and len(siblings[q.parent_id]) > 1
    }
    return shown, versions, next(reversed(siblings[tip.id if tip else None]), None)
