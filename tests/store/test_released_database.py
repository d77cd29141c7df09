"""A database that the first release wrote opens whole, even when its upgrade is killed on the way."""

import json
import subprocess
import sys

import pytest
from sqlalchemy import Boolean, MetaData

from chatbot.records import Visitor
from chatbot.service import Service
from chatbot.store import upgrade
from tests.support.apps import ROOT, until
from tests.support.chats import text_of
from tests.support.databases import connected, rows

# Written by that release, with a reply still running.
STORED = json.loads((ROOT / "tests" / "data" / "database-0001.json").read_text(encoding="utf-8"))
BROWSER = "11111111-1111-4111-8111-111111111111"
CHAT, CRASHED = "22222222-2222-4222-8222-222222222222", "44444444-4444-4444-8444-444444444444"

KILLED_AT = """
import os, signal, sys
from sqlalchemy import Engine, event
from chatbot.settings import load_settings
from chatbot.store.database import Database

@event.listens_for(Engine, "after_cursor_execute")
def kill(connection, cursor, statement, *_):
    if sys.argv[2] in statement:
        os.kill(os.getpid(), signal.SIGKILL)

Database(load_settings(database_url=sys.argv[1])).open()
"""


@pytest.fixture
def released(database_url):
    with connected(database_url) as connection:
        upgrade.migrate(connection, "0001")
        schema = MetaData()
        schema.reflect(connection)
        connection.execute(schema.tables["meters"].delete())
        for name, stored in STORED.items():
            table = schema.tables[name]
            flags = [column.name for column in table.c if isinstance(column.type, Boolean)]
            connection.execute(
                table.insert(), [row | {flag: bool(row[flag]) for flag in flags} for row in stored]
            )
            if connection.dialect.name == "postgresql" and table.autoincrement_column is not None:
                connection.exec_driver_sql(f"SELECT setval('{name}_id_seq', max(id)) FROM {name}")
        connection.commit()
    return database_url


def assert_whole(chats, server, url):
    chat = chats(database_url=url, public=True).other(CHAT, Visitor.of(BROWSER))
    listed = chats.wait(chat.service.list_sessions(chat.visitor))
    assert [session.id for session, _ in listed] == [CRASHED, CHAT]
    whole = chat.whole
    for kind, kept, fields in (
        ("messages", whole.messages, ("id", "content", "preface", "reasoning", "status", "active", "pinned")),
        ("calls", whole.calls, ("input_tokens", "output_tokens", "purpose")),
        ("compactions", whole.compactions, ("kind", "summary", "covers_id")),
        ("attachments", whole.files, ("name", "text")),
    ):
        before = [[row[field] for field in fields] for row in STORED[kind] if row["session_id"] == CHAT]
        assert [[getattr(each, field) for field in fields] for each in kept] == before
    assert [file.name for file in chat.now.waiting_files] == ["waiting.txt"]
    crashed = chat.other(CRASHED)
    until(lambda: not crashed.now.running)
    assert [(each.content, each.status) for each in crashed.history] == [
        ("Go on", "done"),
        ("Half of", "cut"),
    ]
    assert rows(url, "SELECT DISTINCT visitor FROM calls") == [(chat.visitor.id,)]
    [spent] = chats.wait(chat.service.usage([], visitor=chat.visitor))
    assert spent.sums.calls == len(made := [call for call in STORED["calls"] if not call["imported"]])
    assert spent.cost.scaleb(12) == sum(call["cost"] for call in made)
    address = STORED["sessions"][0]["address"]
    assert not [name for name in STORED if address in str(rows(url, f"SELECT * FROM {name}"))]
    chat.do(Service.set_options, {"context_window_tokens": 4_096})
    assert chat.send("What is in the vault?").error is None
    assert all(fact in text_of(server.requests[-1]) for fact in ("keeps an otter", "OTTER-9", "Not sent yet"))


def test_it_opens_whole(chats, server, released):
    assert_whole(chats, server, released)


@pytest.mark.slow
def test_an_upgrade_that_is_killed_is_finished_by_the_next_start(chats, server, released):
    for step in ("ADD COLUMN held_cost", "CREATE INDEX tallies_by_time", "UPDATE leases SET", "DROP COLUMN"):
        assert subprocess.run([sys.executable, "-c", KILLED_AT, released, step], cwd=ROOT).returncode == -9
    assert_whole(chats, server, released)
