"""What sending a message would do, and the transaction that accepts it. A refused message changes nothing."""

from dataclasses import dataclass, replace
from decimal import Decimal

from sqlalchemy import Connection

from chatbot.budget import output_within_cap
from chatbot.core import Core
from chatbot.errors import ChatError
from chatbot.files.decoding import storable
from chatbot.files.message_lists import MAX_MESSAGE_CHARS
from chatbot.memory.compaction import checkpoint_at, tokens_up_to
from chatbot.planner import Plan
from chatbot.records import Attachment, Message, Session, Visitor
from chatbot.store import attachments, leases, messages, sessions
from chatbot.store.leases import Lease

TITLE_CHARS = 60


@dataclass(frozen=True, slots=True)
class Draft:
    tokens: int
    exact: bool
    cost: Decimal | None  # of the input
    currency: str
    free: bool
    compacts: bool
    summary_input: int  # about what that compaction will be billed for; 0 if it buys no summary
    dearer_tier: bool
    refusal: ChatError | None


class Changed(Exception):
    """The session changed after it was read."""


def prepare(core: Core, session_id: str, text: str, replaces: int | None = None) -> Plan:
    """The plan for this message as the next turn, or as a new branch in place of an earlier question."""
    if len(text) > MAX_MESSAGE_CHARS:
        raise ChatError("service.message_too_long", length=len(text), most=MAX_MESSAGE_CHARS)
    question, upto, carried = Message("user", storable(text)), messages.END, []
    if replaces is not None:
        with core.database.reading() as connection:
            old = messages.reachable_question(connection, session_id, replaces)
            carried = [
                file for file in attachments.listed(connection, session_id) if replaces in file.questions
            ]
        if old is None:
            raise ChatError("service.no_such_message")
        question.preface, question.notes, upto = old.preface, old.notes, old.position - 1
    thread, shape = core.planner.load(session_id, upto)
    if waiting := [file for file in thread.files if not file.sent]:
        question.preface += "".join(map(enclosed, waiting))
        listed = [[file.name, file.tokens, file.inline] for file in waiting]
        question.notes = {"files": [*(question.notes or {}).get("files", []), *listed]}
    if not question.sendable:
        return core.planner.plan(thread, shape)
    messages.chain(thread.tip, [question], thread.session.last_id)
    if carried or waiting:
        going = [replace(file, questions=[*file.questions, question.id]) for file in (*carried, *waiting)]
        thread = replace(thread, files=[*(file for file in thread.files if file.sent), *going])
        shape = core.planner.shape(thread.session, thread.files)
    question.count(shape.counter)
    return core.planner.plan(thread.asked(question), shape)


def enclosed(file: Attachment) -> str:
    note = (
        f"Too large to include ({file.tokens} tokens). Use the recalled passages, or read it with read_file."
    )
    return f'<file name="{file.name}">\n{file.text if file.inline else note}\n</file>\n\n'


def foreseen(core: Core, plan: Plan) -> Plan:
    """The plan after any compaction whose result is known without asking a model."""
    if plan.cut and core.settings.memory == "window":
        return core.planner.plan(plan.thread.compacted(checkpoint_at(plan.thread, plan.cut, "")), plan.shape)
    return plan


def as_sent(core: Core, session_id: str, text: str, replaces: int | None = None) -> Plan:
    return foreseen(core, prepare(core, session_id, text, replaces))


def require_fit(plan: Plan) -> None:
    shape = plan.shape
    if plan.prompt.tokens > shape.limit:
        raise ChatError(
            "service.too_large", needed=plan.prompt.tokens, limit=shape.limit, window=shape.window
        )


def payer(session: Session, visitor: Visitor) -> Visitor:
    """A session spends its owner's budget, however it is reached."""
    return Visitor(session.owner or visitor.id, visitor.address)


def draft(core: Core, session_id: str, visitor: Visitor, text: str, replaces: int | None) -> Draft:
    plan = prepare(core, session_id, text, replaces)
    sent = foreseen(core, plan)
    refusal = None
    try:
        with core.database.reading() as connection:
            _require_means(connection, core, sent, visitor)
    except ChatError as error:
        refusal = error
    tokens, price = sent.prompt.tokens, sent.shape.price
    last = next((call.input_tokens for call in reversed(plan.thread.calls) if call.purpose != "summary"), 0)
    return Draft(
        tokens,
        sent.shape.counter.exact,
        price.cost(tokens, 0, 0, bool(sent.shape.thinking_budget)) if price else None,
        price.currency if price else "",
        free=core.provider.free,
        compacts=plan.cut is not None,
        summary_input=tokens_up_to(plan.thread, plan.cut) if plan.cut and sent is plan else 0,
        dearer_tier=price is not None and price.tier(tokens) > price.tier(last),
        refusal=refusal,
    )


def warm(core: Core, session_id: str) -> None:
    """Index what the next question may recall from."""
    thread, shape = core.planner.load(session_id)
    if not thread.leased:
        core.planner.recall(thread, shape, "", 0, thread.before.position if thread.before else thread.covered)


def accept(
    connection: Connection, core: Core, plan: Plan, sent: Plan, lease: Lease, visitor: Visitor
) -> None:
    """Take the session's lease and store the question, if there is one."""
    thread, question = plan.thread, plan.thread.question
    session = sessions.claim(connection, lease.session_id, visitor)
    if leases.get(connection, session.id):
        raise ChatError("service.busy")
    if session.revision != thread.session.revision + 1:
        raise Changed
    who = payer(session, visitor)
    if question:
        _require_means(connection, core, sent, visitor)
        core.budget.admit_bytes(connection, who, messages.size(question))
    core.budget.admit_request(connection, who)
    core.budget.admit_turn(connection, who)
    leases.take(connection, lease)
    if question:
        messages.leave(connection, session.id, question.position - 1)
        messages.put(connection, session.id, [question])
        attachments.mark_sent(connection, session.id, thread.files, question.id)
        if not session.title:
            sessions.touch(connection, session.id, title=title_of(question))


def title_of(first: Message) -> str:
    text = first.content.strip() or ", ".join(file[0] for file in (first.notes or {}).get("files", []))
    title = " ".join(text[: 10 * TITLE_CHARS].split())
    return title if len(title) <= TITLE_CHARS else title[: TITLE_CHARS - 1] + "…"


def _require_means(connection: Connection, core: Core, plan: Plan, visitor: Visitor) -> None:
    require_fit(plan)
    output_within_cap(plan.shape, plan.thread.totals, plan.prompt.tokens, 1, 1)
    core.budget.require(connection, payer(plan.thread.session, visitor), plan.prompt.tokens + 1)
