"""Changes to a session that call no model. Each blocks, and is one transaction."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from chatbot.asking import payer
from chatbot.core import Core
from chatbot.errors import ChatError
from chatbot.files.attachments import clean_name
from chatbot.files.decoding import storable
from chatbot.memory.compaction import choose_cut
from chatbot.memory.thread import size_of
from chatbot.options import Options, Shape
from chatbot.records import Attachment, Message, Session, Visitor
from chatbot.store import attachments, compactions, leases, messages, sessions

MAX_TITLE_CHARS = 200
MAX_FILES = 20


@contextmanager
def changing(
    core: Core, session_id: str, visitor: Visitor, stores: int = 0, idle: bool = True
) -> Iterator[tuple[Connection, Session]]:
    """Only a change that stores something may create the session, or be refused for lack of storage."""
    with core.database.writing() as connection:
        session = sessions.claim(connection, session_id, visitor)
        if session.revision == 1 and not stores:
            raise ChatError("service.empty_session")
        if idle and leases.get(connection, session_id):
            raise ChatError("service.busy")
        if stores:
            core.budget.admit_bytes(connection, payer(session, visitor), stores)
        yield connection, session


def admit(core: Core, session_id: str, visitor: Visitor) -> None:
    """Count a request before costly work, such as reading an upload, that may end without any change."""
    with core.database.writing() as connection:
        core.budget.admit_request(connection, payer(sessions.get(connection, session_id), visitor))


def message(core: Core, session_id: str, message_id: int) -> Message:
    with core.database.reading() as connection:
        return _existing(connection, session_id, message_id)


def set_options(core: Core, session_id: str, visitor: Visitor, changes: dict[str, Any]) -> None:
    clean = {key: storable(value) if isinstance(value, str) else value for key, value in changes.items()}
    size = messages.ROW_BYTES + len(str(clean).encode())
    with changing(core, session_id, visitor, size, idle=False) as (connection, session):
        kept = {
            key: value
            for key, value in session.options.items()
            if key != "model" or value in core.provider.names
        }
        options = Options.checked(kept | clean)
        core.shaper.check(options)
        sessions.touch(connection, session_id, size, options=options.stored())


def rename(core: Core, session_id: str, visitor: Visitor, title: str) -> None:
    title = " ".join(storable(title).split())
    if not 0 < len(title) <= MAX_TITLE_CHARS:
        raise ChatError("service.bad_title", most=MAX_TITLE_CHARS)
    with changing(core, session_id, visitor, idle=False) as (connection, _):
        sessions.touch(connection, session_id, title=title)


def undo(core: Core, session_id: str, visitor: Visitor, question_id: int) -> Message:
    """Step back to before the last question, which is given back. Its branch stays stored."""
    with changing(core, session_id, visitor) as (connection, _):
        tip = messages.tip(connection, session_id)
        question = messages.question_of(connection, session_id, tip.turn) if tip else None
        if question is None or question.id != question_id:
            raise ChatError("service.no_such_message")
        messages.leave(connection, session_id, question.position - 1)
        return question


def switch(core: Core, session_id: str, visitor: Visitor, question_id: int) -> None:
    """Go to another version of a question, or back to one that was undone."""
    with changing(core, session_id, visitor) as (connection, _):
        question = messages.reachable_question(connection, session_id, question_id)
        if question is None:
            raise ChatError("service.no_such_message")
        messages.enter(connection, session_id, question)


def pin(core: Core, session_id: str, visitor: Visitor, message_id: int, pinned: bool) -> None:
    thread, shape = core.planner.load(session_id)
    with changing(core, session_id, visitor, idle=False) as (connection, _):
        chosen = _existing(connection, session_id, message_id)
        if pinned:
            if chosen.role == "tool" or not (chosen.active and chosen.sendable):
                raise ChatError("service.no_such_message")
            others = (each for each in messages.pinned(connection, session_id) if each.id != message_id)
            require_pins_fit([*others, chosen], shape)
        messages.save(connection, [(thread.session.id, replace(chosen, pinned=pinned))], "pinned")


def require_pins_fit(pins: Sequence[Message], shape: Shape) -> None:
    needed = sum(shape.counter.message(each.wire()) for each in pins)
    room = max(0, shape.limit // 2 - shape.counter.text(shape.system_prompt))
    if needed > room:
        raise ChatError("service.pins_too_large", needed=needed, most=room)


def can_compact(core: Core, session_id: str) -> bool:
    plan = core.planner.current(session_id)
    return choose_cut(plan.thread, plan.shape, plan.prompt) is not None


def edit_summary(core: Core, session_id: str, visitor: Visitor, summary: str) -> None:
    plan = core.planner.current(session_id)
    thread, shape, summary = plan.thread, plan.shape, storable(summary).strip()
    if thread.checkpoint is None or thread.tip is None:
        raise ChatError("service.no_summary")
    if len(shape.counter.clip(summary, shape.limit // 3)) < len(summary):
        raise ChatError("service.summary_too_large", most=shape.limit // 3)
    edited = replace(
        thread.checkpoint,
        kind="edit",
        summary=summary,
        turns=0,
        rounds=0,
        spent_tokens=0,
        cost=None,
        created=time.time(),
    )
    edited.tokens_before, edited.at_position = plan.prompt.tokens, thread.tip.position
    edited.tokens_after = core.planner.plan(thread.compacted(edited), shape).prompt.tokens
    with changing(core, session_id, visitor, messages.ROW_BYTES + len(summary.encode())) as (connection, _):
        if compactions.current(connection, session_id) != thread.checkpoint:
            raise ChatError("service.busy")
        compactions.add(connection, session_id, [edited])


def undo_summary(core: Core, session_id: str, visitor: Visitor) -> None:
    with changing(core, session_id, visitor) as (connection, _):
        checkpoint = compactions.current(connection, session_id)
        if checkpoint is None:
            raise ChatError("service.no_summary")
        compactions.undo(connection, checkpoint)


def attach(core: Core, session_id: str, visitor: Visitor, name: str, text: str) -> Attachment:
    """Keep a file for the next message. One too large to send turns the tools on, so that it can be read."""
    thread, shape = core.planner.load(session_id)
    file = Attachment(_free_name(clean_name(name), thread.files), text, shape.counter.text(text))
    with changing(core, session_id, visitor, attachments.size(file), idle=False) as (connection, session):
        held = attachments.listed(connection, session_id)
        if len(held) >= MAX_FILES:
            raise ChatError("service.too_many_files", most=MAX_FILES)
        taken = size_of(thread.pins) + shape.counter.text(shape.system_prompt) + shape.summary_tokens
        taken += sum(each.tokens for each in held if each.inline)
        file.inline = taken + file.tokens <= shape.limit * 7 // 8  # the rest is for the question
        attachments.add(connection, session_id, [file])
        if not file.inline:
            sessions.touch(connection, session_id, options=session.options | {"tools": True})
    return file


def detach(core: Core, session_id: str, visitor: Visitor, file_id: int) -> None:
    with changing(core, session_id, visitor, idle=False) as (connection, _):
        file = attachments.get(connection, session_id, file_id)
        if file and not file.sent:
            attachments.remove(connection, session_id, file)


def erase(core: Core, session_ids: Sequence[str], idle_since: float = math.inf) -> None:
    for session_id in session_ids:
        with core.database.writing() as connection:
            sessions.touch(connection, session_id)
            if leases.get(connection, session_id):
                raise ChatError("service.busy")
            session = sessions.get(connection, session_id)
            if session.updated < idle_since:
                sessions.erase(connection, session)
        core.planner.forget(session)
    core.database.scrub()


def _existing(connection: Connection, session_id: str, message_id: int) -> Message:
    found = messages.get(connection, session_id, message_id)
    if found is None:
        raise ChatError("service.no_such_message")
    return found


def _free_name(name: str, files: Sequence[Attachment]) -> str:
    """The model asks for a large file by name, so no two may share one."""
    taken = {file.name for file in files}
    return next(
        each for n in range(1, len(taken) + 2) if (each := name if n == 1 else f"{n}-{name}") not in taken
    )
