"""Asks before a tool runs. The question and its answer are in the store, on the call's result.

So a reload, a second tab and another replica all see the same question, and the first answer holds.
"""

import asyncio
import time
from collections.abc import Sequence

from sqlalchemy import Connection

from chatbot.errors import ChatError
from chatbot.records import Message
from chatbot.store import leases, messages, sessions
from chatbot.store.database import Database
from chatbot.turns.events import TurnStream

WAIT_SECONDS = 600
POLL_SECONDS = 0.25


def outcome(result: Message) -> str | None:
    """`asking`, then `allowed` or `declined`; or `failed`."""
    return (result.notes or {}).get("outcome")


def note(result: Message, **notes: str) -> None:
    result.notes = (result.notes or {}) | notes


def is_asking(result: Message) -> bool:
    return result.status == "running" and outcome(result) == "asking"


async def ask(database: Database, stream: TurnStream, session_id: str, results: Sequence[Message]) -> None:
    """Returns when each has its answer, or the time is up."""
    for result in results:
        note(result, outcome="asking")
    await database.write(_save, session_id, results)
    stream.publish(stored=True, phase="tools")
    deadline = time.monotonic() + WAIT_SECONDS
    while (waiting := list(filter(is_asking, results))) and time.monotonic() < deadline:
        await stream.stop.interruptible(asyncio.sleep(POLL_SECONDS))
        if await database.read(_read_answers, session_id, waiting):
            stream.publish(stored=True)


def answer(connection: Connection, session_id: str, result_id: int, allowed: bool) -> None:
    sessions.touch(connection, session_id)
    result = messages.get(connection, session_id, result_id)
    given = "allowed" if allowed else "declined"
    if result and is_asking(result) and leases.get(connection, session_id):
        note(result, outcome=given)
        _save(connection, session_id, [result])
    elif not result or outcome(result) != given:
        raise ChatError("tools.not_asking")


def _save(connection: Connection, session_id: str, results: Sequence[Message]) -> None:
    sessions.touch(connection, session_id)
    messages.save(connection, [(session_id, result) for result in results], "notes")


def _read_answers(connection: Connection, session_id: str, waiting: Sequence[Message]) -> bool:
    for result in waiting:
        if stored := messages.get(connection, session_id, result.id):
            result.notes = stored.notes
    return not all(map(is_asking, waiting))
