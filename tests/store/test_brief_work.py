"""A plain turn's small steps stay on the event loop. Whatever could wait, or grow, leaves it."""

import threading
from pathlib import Path

import pytest
from sqlalchemy import make_url

from chatbot.service import Service
from chatbot.store import sessions
from chatbot.turns.manager import BRIEF_CHARS
from chatbot.turns.question import QuestionBuilder
from tests.support.apps import until
from tests.support.chats import words
from tests.support.databases import connected, only


@pytest.fixture
def threads(monkeypatch):
    """Those on which each question was prepared."""
    seen, prepare = [], QuestionBuilder.prepare
    monkeypatch.setattr(
        QuestionBuilder, "prepare", lambda *given: seen.append(threading.current_thread()) or prepare(*given)
    )
    return seen


@pytest.mark.parametrize("case", ["plain", "long", "compacted", "nearly full", "changed elsewhere"])
def test_only_a_plain_question_is_prepared_on_the_loop(chats, threads, case):
    chat = chats(context_window_tokens=4_000 if case == "nearly full" else None)
    chat.fill([(words(100), words(100, "ipsum"))] * 10)
    if case == "compacted":
        chat.compact()
    assert chat.now.messages
    if case == "changed elsewhere":
        chat.on(chats()).do(Service.set_options, {"system_prompt": "Be brief."})
    assert chat.send("a " * BRIEF_CHARS if case == "long" else "Hello").error is None
    assert (threads == [chats._thread]) == (case == "plain")


@only("sqlite")
def test_a_brief_write_waits_for_a_lock_on_a_thread(chats, database_url):
    chat = chats(database_url=database_url)
    database = chat.service._database

    def change(connection):
        sessions.claim(connection, chat.id, chat.visitor)
        return threading.current_thread()

    until(lambda: chats.wait(database.write_briefly(change)) is chats._thread)  # once tidying has ended
    before = chat.now.session.revision
    with connected(database_url) as other:
        other.exec_driver_sql("BEGIN IMMEDIATE")
        waiting = chats.begin(database.write_briefly(change))
        assert chats.wait(database.read_briefly(sessions.get, chat.id)).revision == before
    assert waiting.result(60) is not chats._thread
    assert chats.wait(database.read_briefly(sessions.get, chat.id)).revision == before + 1


@pytest.mark.slow
@only("sqlite")
def test_the_log_is_still_checkpointed(chats, database_url):
    chat = chats(database_url=database_url)
    for _ in range(80):
        chat.send("Hello")
    assert Path(f"{make_url(database_url).database}-wal").stat().st_size < 8_000_000
