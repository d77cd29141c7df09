"""A locked, full or absent database gives a clear error and no unrecorded call, and the app recovers."""

import asyncio
import threading
import time
from contextlib import contextmanager

import pytest
from sqlalchemy import Engine, event, make_url

from chatbot.errors import SetupError, StoreError
from chatbot.store import connections, leases
from tests.support.apps import App, Refused, free_port, new_id, until
from tests.support.chats import words
from tests.support.databases import PASSWORD, connected, only, rows
from tests.support.people import client
from tests.support.standin import Reply

OUTAGES = [
    ("sqlite", "locked"),
    ("postgresql", "locked"),
    ("mariadb", "locked"),
    ("postgresql", "down"),
    ("mariadb", "down"),
]
each_outage = pytest.mark.parametrize(("database_url", "fault"), OUTAGES, indirect=["database_url"])
KEYS = {"locked": "service.database_busy", "down": "service.database_down"}


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(connections, "WAIT_SECONDS", 1)


@pytest.fixture
def outage(database_url, database_servers):
    kind = make_url(database_url).drivername

    @contextmanager
    def during(fault):
        if fault == "down":
            database_servers(kind).stop()
            try:
                yield
            finally:
                database_servers(kind).start()
        else:
            lock = {
                "sqlite": "BEGIN IMMEDIATE",
                "postgresql": "LOCK TABLE sessions, messages, calls, leases IN EXCLUSIVE MODE",
                "mariadb": "LOCK TABLES sessions READ, messages READ, calls READ, leases READ",
            }
            with connected(database_url) as connection:
                connection.exec_driver_sql(lock[kind])
                yield

    return during


def settled(url):
    return not rows(url, "SELECT * FROM leases")


@pytest.mark.slow
@each_outage
def test_a_message_is_refused_before_any_call(chats, server, database_url, outage, fault, caplog):
    chat = chats(database_url=database_url)
    chat.send("before")
    with outage(fault), pytest.raises(StoreError) as refusal:
        chat.send("during")
    assert refusal.value.key == KEYS[fault]
    assert len(server.requests) == 1
    assert chat.send("after").error is None
    assert chat.said[::2] == ["before", "after"]
    assert chat.now.totals.tokens == server.billed
    assert "Database error" in caplog.text
    assert PASSWORD not in caplog.text


@pytest.mark.slow
def test_a_line_of_messages_does_not_each_wait_for_the_lock_in_turn(chats, database_url, outage):
    chat, waits = chats(database_url=database_url), []
    chat.send("before")

    def waited(context):
        waits.append(context.connection.info.get("wait", connections.WAIT_SECONDS))

    async def send_all():
        sends = (chat.service.send(new_id(), chat.visitor, "during") for _ in range(40))
        return await asyncio.gather(*sends, return_exceptions=True)

    event.listen(chat.service._database._engine, "handle_error", waited)
    with outage("locked"):
        assert not chats.wait(chat.service.is_healthy())
        assert all(isinstance(each, StoreError) for each in chats.wait(send_all()))
    assert sum(waits) < 30 * connections.WAIT_SECONDS  # time in the line counted as waiting
    assert chats.wait(chat.service.is_healthy())
    assert chat.send("after").error is None


@pytest.mark.slow
@each_outage
def test_a_reply_that_ends_meanwhile_is_saved_afterwards(chats, server, database_url, outage, fault):
    chat = chats(database_url=database_url, public=True)
    gate = threading.Event()
    server.script(Reply("All of it arrives unseen.", gate=(0, gate)))
    turn = chat.begin("Hi")
    until(lambda: server.requests)
    with outage(fault):
        gate.set()
        last = turn.result(60)
    assert (last.answer, last.error.key) == ("All of it arrives unseen.", KEYS[fault])
    until(lambda: settled(database_url))
    now = chat.now
    assert [(each.content, each.status) for each in now.messages] == [("Hi", "done"), (last.answer, "done")]
    assert [(call.status, call.source) for call in now.calls] == [("done", "billed")]
    assert now.left.tokens == 200_000 - server.billed
    assert chat.send("More").error is None


@only("postgresql")
def test_an_outage_longer_than_a_lease_ends_no_running_turn(chats, server, database_url, outage, monkeypatch):
    monkeypatch.setattr(leases, "SECONDS", 600)
    chat = chats(database_url=database_url)
    elsewhere = chat.on(chats(database_url=database_url))
    gate = threading.Event()
    server.script(Reply("one two three", gate=(1, gate)))
    turn = chat.begin("Hi")
    until(lambda: elsewhere.said == ["Hi", "one"])
    watcher, now = elsewhere.service._heartbeat, time.time
    with monkeypatch.context() as patch:
        patch.setattr(leases, "renew", lambda _, tokens: set(tokens))  # its holder is the last to be back
        with outage("down"):
            monkeypatch.setattr(time, "time", lambda: now() + 2 * leases.SECONDS)
            until(lambda: watcher._trust_from > time.time())
        watcher.free_dead_leases()
    assert not settled(database_url)
    gate.set()
    assert turn.result(60).error is None
    assert elsewhere.said == ["Hi", "one two three"]


@pytest.fixture
def fill_disk(database_url):
    """SQLite's own size limit, and each server's own error for a full disk, raised by a trigger."""
    kind, full = make_url(database_url).drivername, threading.Event()

    def limit(connection, *_):
        connection.execute(f"PRAGMA max_page_count={1 if full.is_set() else 2**30}")

    @contextmanager
    def during():
        full.set()
        if kind == "postgresql":
            refuse = "RAISE disk_full USING MESSAGE = 'could not extend file: No space left on device'"
            rows(
                database_url,
                f"CREATE FUNCTION f() RETURNS trigger AS $$BEGIN {refuse}; END$$ LANGUAGE plpgsql",
            )
            rows(database_url, "CREATE TRIGGER t BEFORE INSERT OR UPDATE ON messages EXECUTE FUNCTION f()")
        elif kind == "mariadb":
            refuse = "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO=1114, MESSAGE_TEXT='The table is full'"
            for change in ("INSERT", "UPDATE"):
                rows(
                    database_url,
                    f"CREATE TRIGGER t_{change} BEFORE {change} ON messages FOR EACH ROW {refuse}",
                )
        yield
        full.clear()
        freeing = {
            "postgresql": ["DROP TRIGGER t ON messages"],
            "mariadb": ["DROP TRIGGER t_INSERT", "DROP TRIGGER t_UPDATE"],
        }
        for statement in freeing.get(kind, ()):
            rows(database_url, statement)

    if kind == "sqlite":
        event.listen(Engine, "checkout", limit)
    yield during
    if kind == "sqlite":
        event.remove(Engine, "checkout", limit)


def test_a_full_database_refuses_messages_and_keeps_a_reply_for_later(chats, server, database_url, fill_disk):
    chat = chats(database_url=database_url)
    gate, long = threading.Event(), words(1500, "information")
    server.script(Reply(long, gate=(0, gate)))
    turn = chat.begin("Hi")
    until(lambda: server.requests)
    with fill_disk():
        with pytest.raises(StoreError, match="is full"):
            chat.other().send(long)
        gate.set()
        assert turn.result(60).error.key == "service.database_full"
    until(lambda: settled(database_url))
    assert chat.said == ["Hi", long]
    assert len(server.requests) == 1
    assert chat.now.totals.tokens == server.billed


@only("postgresql")
def test_the_served_app_reports_an_outage_and_recovers(server, database_url, outage, tmp_path):
    with App(tmp_path, server, database_url=database_url) as app, client(app) as http:
        with outage("down"):
            assert http.get("/health").status_code == 503
            with pytest.raises(
                Refused, match=r"^The database cannot be reached or read; try again in a moment\.$"
            ):
                app.call("chat", "Hi", new_id())
        assert http.get("/health").status_code == 200
        assert app.call("chat", "Hi", new_id())["total_tokens"] == server.billed
    assert PASSWORD not in app.log
    assert "Traceback" not in app.log


@only("postgresql", "mariadb")
def test_a_wrong_url_stops_start_up_with_one_line_and_no_password(chats, database_url, caplog):
    url = make_url(database_url)
    wrong = [url.set(password=f"{PASSWORD}-2"), url.set(port=free_port()), url.set(database="absent")]
    texts = [each.render_as_string(hide_password=False) for each in wrong]
    for text in (*texts, database_url.replace(PASSWORD, f"a@{PASSWORD}")):
        with pytest.raises(SetupError, match=r"\ACHATBOT_DATABASE_URL: .*\Z") as refusal:
            chats(database_url=text)
        assert PASSWORD not in str(refusal.value)
    assert caplog.text == ""
