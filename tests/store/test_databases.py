"""The store and the budgets behave alike on SQLite, PostgreSQL and MariaDB."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from chatbot.errors import ChatError
from chatbot.records import Visitor
from chatbot.service import Service
from chatbot.store import sessions
from tests.support.apps import App, Refused, new_id, until
from tests.support.chats import is_summary, text_of, words
from tests.support.databases import only, rows
from tests.support.standin import Reply

AWKWARD = "瑶瑶 👩‍👩‍👧 𠮷 \0 nul \uffff0 \\0 '; -- %s %(x)s :name \r\n trailing  "


@pytest.fixture
def chat(chats, database_url):
    return chats(database_url=database_url)


def used(url):
    return sum(amount for (amount,) in rows(url, "SELECT amount FROM meters WHERE scope = 'app'"))


def test_any_text_comes_back_as_it_was_written(chat, chats, server, database_url):
    server.script(Reply(chunks=[AWKWARD, "end"], reasoning="想\0"))
    assert chat.send(AWKWARD).error is None
    again = chat.on(chats(database_url=database_url))
    assert again.said == [AWKWARD, AWKWARD + "end"]
    assert again.history[1].reasoning == "想\0"
    assert again.now.session.title.startswith("瑶瑶 👩‍👩‍👧 𠮷 \0")


def test_megabyte_messages_and_files_are_kept_whole(chat):
    large = "长 😀 text \0\n" * 100_000
    chat.fill([(large, large), ("and then?", "nothing")])
    chat.do(Service.attach, "large.txt", large)
    assert chat.said[:2] == [large, large]
    assert chat.whole.files[0].text == large


def test_branches_pins_and_undo(chat, server):
    server.script(Reply("one"), Reply("two"), Reply("three"))
    chat.send("first")
    chat.send("second")
    second = chat.history[2].id
    chat.send("second, edited", replaces=second)
    assert chat.said == ["first", "one", "second, edited", "three"]
    chat.do(Service.switch_branch, second)
    chat.do(Service.pin, second, True)
    assert chat.said == ["first", "one", "second", "two"]
    assert [pin.content for pin in chat.now.pins] == ["second"]
    chat.undo()
    assert chat.said == ["first", "one"]
    assert chat.now.totals.tokens == server.billed


def test_compaction_export_and_import(chats, server, database_url):
    chat = chats(database_url=database_url, context_window_tokens=8192)
    server.responder = lambda body: Reply("They like tea 🍵." if is_summary(body) else "Fine.")
    chat.fill([(f"question {n} {words(150)}", words(150)) for n in range(12)])
    before = chat.now.context.tokens
    assert chat.compact().error is None
    chat.send("Go on")
    assert "They like tea 🍵." in text_of(server.requests[-1])
    assert chat.now.context.tokens < before

    copy = chat.other()
    copy.do(Service.import_session, chat.read(Service.export_document))
    assert copy.said == chat.said
    assert copy.now.totals == chat.now.totals
    assert copy.preview("next").messages == chat.preview("next").messages
    copy.do(Service.undo_summary)
    assert copy.now.checkpoint is None
    assert chat.now.checkpoint.summary == "They like tea 🍵."


def test_tool_rounds_are_stored(chats, server, database_url):
    chat = chats(database_url=database_url, tools=True)
    server.script(Reply(tool_calls=[("calculator", '{"expression": "6*7"}')]), Reply("Done."))
    assert chat.send("6*7?").error is None
    assert [each.role for each in chat.whole.messages] == ["user", "assistant", "tool", "assistant"]
    assert chat.now.totals.tokens == server.billed


def test_search_finds_chinese_ignores_capitals_and_takes_wildcards_as_text(chat, chats):
    other = chat.other()
    chat.fill([("hello", "我住在杭州 \0 near the West Lake, 100% a_b c\\d 😀")])
    other.fill([("hello", "1000 axb 😁")])

    def found(text):
        return {session.id for session, _ in chats.wait(chat.service.list_sessions(chat.visitor, text))}

    for text in ("杭州", "WEST lake", "100%", "a_b", "c\\d", "😀", "\0"):
        assert found(text) == {chat.id}, text
    assert found("HELLO") == {chat.id, other.id}
    assert found("苏州") == set()


def test_ids_that_differ_in_capitals_are_different_sessions(chat):
    chat.other("User").send("Hi")
    assert chat.other("user").said == []


def test_costs_add_up_exactly(chat, chats, server):
    for _ in range(3):
        chat.send("Hi")
    now = chat.now
    assert now.totals.costs == {"CNY": sum(call.cost for call in now.calls)}
    assert now.totals.costs["CNY"] > 0
    assert [total for _, total in chats.wait(chat.service.list_sessions(chat.visitor, ""))] == [server.billed]


def test_delete_erases_the_text_and_refills_nothing(chats, server, database_url):
    chat = chats(database_url=database_url, public=True)
    chat.do(Service.attach, "notes.txt", "private")
    chat.send("private")
    chat.delete()
    for table in ("sessions", "messages", "attachments", "leases"):
        assert rows(database_url, f"SELECT * FROM {table}") == []
    assert chat.on(chats(database_url=database_url, public=True)).now.left.tokens == 200_000 - server.billed


def test_idle_sessions_go_after_the_retention_time(chat, chats, database_url):
    chat.send("Hi")
    rows(database_url, "UPDATE sessions SET updated = updated - 2 * 86400")
    chat.other().send("Hello")
    assert chats(database_url=database_url, retention_days=1).said == []  # its first use starts the tidying
    until(lambda: not chat.said)
    assert rows(database_url, "SELECT title FROM sessions") == [("Hello",)]


def test_a_reading_sees_one_moment(chat):
    chat.send("Hi")
    with chat.service._database.reading() as connection:
        before = sessions.get(connection, chat.id)
        chat.do(Service.rename, "Renamed")
        assert sessions.get(connection, chat.id) == before


def test_of_many_first_messages_at_once_one_is_taken(chat, chats, server, database_url):
    gate = threading.Event()
    server.responder = lambda body: Reply("one two", gate=(1, gate))
    services = [chat.service, chats(database_url=database_url).service] * 4

    async def race():
        sends = (each.send(chat.id, Visitor.of(new_id()), "Hi") for each in services)
        return await asyncio.gather(*sends, return_exceptions=True)

    refusals = [each.key for each in chats.wait(race()) if isinstance(each, ChatError)]
    gate.set()
    assert refusals == ["service.busy"] * 7
    until(lambda: not chat.now.running)
    assert chat.said == ["Hi", "one two"]


@pytest.mark.slow
def test_two_processes_cannot_overdraw_and_a_crash_strands_nothing(server, database_url, tmp_path):
    limit = 3_000
    settings = {"database_url": database_url, "daily_tokens": limit, "max_reply_tokens": 100}
    first, second = (App(tmp_path, server, **settings) for _ in range(2))
    with ThreadPoolExecutor(100) as pool:
        starting = [pool.submit(app.start) for app in (first, second)]  # both on an empty database
        try:
            for each in starting:
                each.result()
            server.script(Reply("one two three", stall_after=2))
            crashed = new_id()
            frames = first.stream("chat", "Hi", crashed)
            next(frame for frame in frames if frame["answer"] == "one two")
            until(lambda: rows(database_url, "SELECT id FROM messages WHERE content = 'one two'"))
            [(reserved,)] = rows(database_url, "SELECT amount FROM reservations")
            first.kill()
            frames.close()
            until(lambda: not second.call("snapshot", crashed)["running"])
            spent = second.call("snapshot", crashed)["total_tokens"]
            assert used(database_url) == spent == reserved - 100 + 2
            first.start()

            server.responder = lambda body: Reply(words(500))  # uses all that it is allowed

            def ask(number):
                try:
                    return (first, second)[number % 2].call("chat", "Hi", new_id())["total_tokens"]
                except Refused as refusal:
                    assert "daily budget" in str(refusal)
                    return 0

            totals = list(pool.map(ask, range(100)))
        finally:
            for app in (first, second):
                app.kill()
    assert sum(totals) == server.billed
    assert limit - 200 < used(database_url) == spent + server.billed <= limit


@only("mariadb")
def test_a_file_larger_than_the_servers_packets_is_refused_and_nothing_breaks(chat):
    with pytest.raises(ChatError):
        chat.do(Service.attach, "large.txt", ("长" * 1000 + "\n") * 6_000)
    assert chat.send("Hi").error is None
