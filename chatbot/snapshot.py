"""One reading of a session for display. Page load, session switch and a live turn all draw from it."""

from collections import defaultdict
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from chatbot.asking import payer
from chatbot.budget import Left
from chatbot.core import Core
from chatbot.errors import ChatError
from chatbot.events import Context, Frame
from chatbot.options import Shape
from chatbot.records import Attachment, Call, Compaction, Message, Session, Totals, Visitor
from chatbot.store import attachments, compactions, ledger, messages, sessions

STEP_TURNS = 5  # the first turn shown moves on this many at a time, so most turns redraw nothing old
PAGE_TURNS = 20
PAGE_CALLS = 40
_MESSAGES_PER_TURN = 60


@dataclass(frozen=True, slots=True)
class Snapshot:
    session: Session
    shape: Shape
    context: Context
    totals: Totals
    running: bool
    messages: list[Message]  # the latest of the current branch
    versions: dict[int, list[int]]  # for a question that was edited or retried, the ids of all its versions
    undone: int | None  # a question that was undone and can be brought back
    compactions: list[Compaction]  # the latest, oldest first
    calls: list[Call]  # the latest, oldest first
    more_calls: bool
    waiting_files: list[Attachment]
    left: Left | None
    checkpoint: Compaction | None
    pins: list[Message]
    frame: Frame | None = None  # when the turn runs in this process
    error: ChatError | None = None  # of a turn that was being watched as it ended

    @property
    def spent(self) -> Totals:
        """On the latest turn."""
        if self.frame:
            return self.frame.spent
        last = next((call.question_id for call in reversed(self.calls) if call.question_id), None)
        return Totals().plus(*(call for call in self.calls if call.question_id == last))

    def live(self, frame: Frame) -> "Snapshot":
        shown, calls = self.messages, self.calls
        if reply := frame.reply:
            shown = [m for m in shown if m.id != reply.id]
            if reply.status == "running" or reply.content or reply.reasoning or reply.tool_calls:
                shown = sorted([*shown, reply], key=lambda message: message.position)
        if call := frame.call:
            calls = sorted([*(c for c in calls if c.id != call.id), call], key=lambda each: each.id)
        return replace(
            self, messages=shown, calls=calls, context=frame.context, totals=frame.totals, frame=frame
        )


def read_snapshot(
    core: Core,
    session_id: str,
    visitor: Visitor,
    pages: int = 0,
    call_pages: int = 1,
    frame: Frame | None = None,
) -> Snapshot:
    """Blocks. With the frame of a running turn, the prompt need not be built again."""
    plan = None if frame else core.planner.current(session_id)
    with core.database.reading() as connection:
        session = sessions.get(connection, session_id)
        files = plan.thread.files if plan else attachments.on_branch(connection, session_id)
        shown, versions, undone = _latest_turns(connection, session_id, pages)
        marks = compactions.latest(connection, session_id, max(len(shown), call_pages * PAGE_CALLS // 2))
        calls = ledger.latest(connection, session_id, call_pages * PAGE_CALLS + 1)
        checkpoint = plan.thread.checkpoint if plan else compactions.current(connection, session_id)
        pins = plan.thread.pins if plan else messages.pinned(connection, session_id)
        left = core.budget.left(connection, payer(session, visitor))
    if plan:
        shape, context, running, totals = plan.shape, plan.context, plan.thread.leased, plan.thread.totals
    elif frame:
        shape, context, running, totals = (
            core.planner.shape(session, files),
            frame.context,
            True,
            frame.totals,
        )
    return Snapshot(
        session,
        shape,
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
