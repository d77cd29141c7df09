"""The transaction that accepts a message and takes its session's lease. A refused message changes nothing."""

from dataclasses import replace

from sqlalchemy import Connection

from chatbot.billing.budget import Budget, payer
from chatbot.billing.pricing import need_of
from chatbot.errors import BusyError, StaleError
from chatbot.memory.planner import PreparedRequest
from chatbot.records import Visitor
from chatbot.store import attachments, compactions, leases, messages, sessions
from chatbot.store.leases import Lease
from chatbot.turns.fit import require_fit, require_pins_fit
from chatbot.turns.question import require_vision, title_of


class SessionChanged(Exception):
    """The session changed after it was read."""


def accept(
    connection: Connection,
    budget: Budget,
    request: PreparedRequest,
    lease: Lease,
    visitor: Visitor,
    seen: int | None,
) -> None:
    """Take the session's lease and store the question, if there is one."""
    history, question = request.history, request.history.question
    session = sessions.claim(connection, lease.session_id, visitor)
    if leases.get(connection, session.id):
        raise BusyError()
    if session.revision != history.session.revision + 1:
        raise SessionChanged
    require_current(connection, session.id, seen)
    who = payer(session, visitor)
    if question:
        check_sendable(connection, budget, request, visitor)
        budget.admit_bytes(connection, who, messages.size(question))
    budget.admit_request(connection, who)
    budget.admit_turn(connection, who)
    leases.take(connection, lease)
    if question:
        messages.leave(connection, session.id, question.position - 1)
        messages.put(connection, session.id, [question])
        if (edit := history.checkpoint) and edit.kind == "edit" and not edit.id:  # carried over by a Retry
            compactions.add(connection, session.id, [replace(edit, branch_id=question.id)])
        attachments.mark_sent(connection, session.id, history.files, question.id)
        if not session.title:
            sessions.touch(connection, session.id, title=title_of(question))


def require_current(connection: Connection, session_id: str, seen: int | None) -> None:
    """`seen` is the last question in the view that an action was chosen on. None is no check."""
    if seen is not None and seen != messages.last_question_id(connection, session_id):
        raise StaleError()


def check_sendable(connection: Connection, budget: Budget, request: PreparedRequest, visitor: Visitor) -> int:
    """Refuse a request that the window, a cap or a budget cannot take. Gives the output that they allow."""
    require_vision(request)
    require_fit(request)
    if (question := request.history.question) and question.pinned:
        require_pins_fit([*request.history.pins, question], request.config)
    prompt, history = request.prompt, request.history
    need = need_of(request.config, prompt.input, prompt.counted, prompt.tokens)
    return budget.require(connection, payer(history.session, visitor), need, history.totals)
