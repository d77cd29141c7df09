"""A session's message tree. Nothing is overwritten: a branch only becomes current or stops being so."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, bindparam, delete, func, insert, select, true, update

from chatbot.locales import Notice
from chatbot.records import Message, MessageStatus
from chatbot.store import sessions
from chatbot.store.tables import columns_of, messages, values_of

END = 2**31 - 1  # a position past every message
ROW_BYTES = 400  # what a row and its index entries take beyond their text

_m = messages.c
_MINE = _m.session_id == bindparam("session")
_ALL = select(*columns_of(messages, Message)).where(_MINE)
_BRANCH = _ALL.where(_m.active == true())
_BETWEEN = _BRANCH.where(_m.position > bindparam("after"), _m.position <= bindparam("upto"))
_FORWARD = _BETWEEN.order_by(_m.position)
_BACKWARD = _BETWEEN.order_by(_m.position.desc()).limit(bindparam("most"))
_PINNED = _BRANCH.where(_m.pinned == true(), _m.position <= bindparam("upto")).order_by(_m.position)
_LAST_QUESTION = (
    select(_m.id).where(_MINE, _m.active == true(), _m.role == "user").order_by(_m.position.desc()).limit(1)
)
_ONE = (_MINE, _m.id == bindparam("message"))
_GET = _ALL.where(_ONE[1])
_UPDATE = update(messages).where(*_ONE)
_PROGRESS = _UPDATE.where(_m.status == "running")
_LEAVE = (
    update(messages)
    .where(_MINE, _m.active == true(), _m.position > bindparam("after"))
    .values(active=False, left_at=bindparam("now"))
)
_INSERT = insert(messages)
_LAST_TAKEN = (func.coalesce(_m.left_at, 0), _m.id)
_QUESTIONS = (
    select(_m.id, _m.parent_id, _m.position, _m.active)
    .where(_MINE, _m.turn.between(bindparam("first"), bindparam("last")), _m.role == "user")
    .order_by(*_LAST_TAKEN)
)


def _rows(connection: Connection, query: Any, session_id: str, **values: Any) -> list[Message]:
    return [Message(*row) for row in connection.execute(query, {"session": session_id, **values}).all()]


def text_bytes(message: Message) -> int:
    texts = (message.content, message.reasoning, message.preface, str(message.tool_calls or ""))
    return sum(len(text.encode()) for text in texts)


def size(message: Message) -> int:
    return ROW_BYTES + len(str(message.notes or "")) + len(message.tool_call_id or "") + text_bytes(message)


def get(connection: Connection, session_id: str, message_id: int) -> Message | None:
    found = _rows(connection, _GET, session_id, message=message_id) if 0 < message_id < END else []
    return next(iter(found), None)


def branch(connection: Connection, session_id: str, after: int = 0, upto: int = END) -> list[Message]:
    return _rows(connection, _FORWARD, session_id, after=after, upto=upto)


def latest(
    connection: Connection, session_id: str, most: int, after: int = 0, upto: int = END
) -> list[Message]:
    """The last messages of a stretch of the current branch, oldest first."""
    return _rows(connection, _BACKWARD, session_id, after=after, upto=upto, most=most)[::-1]


def tip(connection: Connection, session_id: str, upto: int = END) -> Message | None:
    return next(iter(latest(connection, session_id, 1, upto=upto)), None)


def pinned(connection: Connection, session_id: str, upto: int = END) -> list[Message]:
    return [message for message in _rows(connection, _PINNED, session_id, upto=upto) if message.sendable]


def questions(connection: Connection, session_id: str, first: int, last: int) -> Sequence[Any]:
    """(id, parent_id, position, active) of these turns' questions on every branch, the one last left last."""
    return connection.execute(_QUESTIONS, {"session": session_id, "first": first, "last": last}).all()


def last_question_id(connection: Connection, session_id: str) -> int:
    """On the current branch; 0 if it has none."""
    return connection.scalar(_LAST_QUESTION, {"session": session_id}) or 0


def question_of(connection: Connection, session_id: str, turn: int) -> Message | None:
    current = [row.id for row in questions(connection, session_id, turn, turn) if row.active]
    return get(connection, session_id, current[0]) if current else None


def reachable_question(connection: Connection, session_id: str, message_id: int) -> Message | None:
    """A question on the current branch or one step off it: another version, or one that was undone."""
    question = get(connection, session_id, message_id)
    if question is None or question.role != "user":
        return None
    parent = get(connection, session_id, question.parent_id or 0)
    return question if parent is None or parent.active else None


def everything(connection: Connection, session_id: str) -> list[Message]:
    return _rows(connection, _ALL.order_by(_m.id), session_id)


def chain(parent: Message | None, added: Iterable[Message], last_id: int) -> None:
    """Give new messages their places, one after another."""
    now = time.time()
    for message in added:
        message.id = last_id = last_id + 1
        message.parent_id = parent.id if parent else None
        message.position = parent.position + 1 if parent else 1
        message.turn = parent.turn + (message.role == "user") if parent else 1
        message.created = message.created or now
        parent = message


def append(connection: Connection, session_id: str, added: Sequence[Message]) -> None:
    """Add to the end of the current branch. The caller holds the session's lease or its row."""
    chain(tip(connection, session_id), added, sessions.get(connection, session_id).last_id)
    put(connection, session_id, added)


def put(connection: Connection, session_id: str, placed: Sequence[Message]) -> None:
    sessions.touch(connection, session_id, sum(map(size, placed)), last_id=placed[-1].id)
    connection.execute(_INSERT, [{"session_id": session_id, **values_of(message)} for message in placed])


def save(connection: Connection, changed: Iterable[tuple[str, Message]], *names: str) -> None:
    """Write the named fields of messages, each given with its session id."""
    _write(connection, _UPDATE, changed, names)


def note_progress(connection: Connection, replies: Iterable[tuple[str, Message]]) -> None:
    _write(connection, _PROGRESS, replies, ("content", "reasoning"))


def _write(
    connection: Connection, change: Any, changed: Iterable[tuple[str, Message]], names: Sequence[str]
) -> None:
    rows = [
        {"session": session_id, "message": message.id, **{name: getattr(message, name) for name in names}}
        for session_id, message in changed
    ]
    if rows:
        connection.execute(change, rows)


def remove(connection: Connection, session_id: str, message_id: int) -> None:
    connection.execute(delete(messages).where(*_ONE), {"session": session_id, "message": message_id})


def mark_failed(connection: Connection, session_id: str, question: Message) -> None:
    turn = (_MINE, _m.active == true(), _m.position >= question.position)
    connection.execute(update(messages).where(*turn).values(status="failed"), {"session": session_id})


def leave(connection: Connection, session_id: str, position: int) -> None:
    """End the current branch at this position."""
    connection.execute(_LEAVE, {"session": session_id, "after": position, "now": time.time()})


def enter(connection: Connection, session_id: str, start: Message) -> None:
    """Make the branch through `start` current, taking the way last taken at each fork."""
    leave(connection, session_id, start.position - 1)
    links = select(_m.parent_id, _m.id).where(_MINE, _m.id > start.id).order_by(*_LAST_TAKEN)
    taken = {row.parent_id: row.id for row in connection.execute(links, {"session": session_id})}
    path = [start.id]
    while path[-1] in taken:
        path.append(taken[path[-1]])
    connection.execute(_UPDATE, [{"session": session_id, "message": step, "active": True} for step in path])


def close_turn(connection: Connection, session_id: str, unanswered: MessageStatus) -> None:
    """Mark what the last turn left unfinished as cut off; an empty reply goes.

    A question that got no answer is marked too, or it would go out again with the next one.
    """
    last = tip(connection, session_id)
    if last is None or (last.role == "assistant" and last.sendable):
        return
    if last.status == "running" and last.role == "assistant" and not (last.content or last.reasoning):
        remove(connection, session_id, last.id)
    unfinished = (_MINE, _m.turn == last.turn, _m.status == "running")
    connection.execute(update(messages).where(*unfinished).values(status="cut"), {"session": session_id})
    question = question_of(connection, session_id, last.turn)
    if question and not any(each.sendable for each in branch(connection, session_id, question.position)):
        save(connection, [(session_id, replace(question, status=unanswered))], "status")


def add_notices(connection: Connection, session_id: str, notices: Sequence[Notice]) -> None:
    """They go on the last turn's reply, or on its question if there is none."""
    last = tip(connection, session_id)
    while last and last.role == "tool":
        last = tip(connection, session_id, last.position - 1)
    if last:
        last.notes = (last.notes or {}) | {"notices": list(notices)}
        save(connection, [(session_id, last)], "notes")
