"""A due summary makes no reply wait, and leaves things sound whatever happens meanwhile."""

import threading

import pytest

from chatbot.errors import ChatError, StoreError
from chatbot.service import Service
from chatbot.store import compactions, leases
from chatbot.turns import background_summary
from tests.support.apps import until
from tests.support.chats import is_summary, text_of, words
from tests.support.standin import Reply

SMALL = {"context_window_tokens": 4096}


class Held:
    """A chat whose reply is whole, and whose summary has begun and waits to go on."""

    def __init__(self, chats, server):
        self.go_on = threading.Event()
        summary = Reply("THE GIST of it", gate=(1, self.go_on))
        server.responder = lambda body: summary if is_summary(body) else Reply("Noted.")
        self.chat = chat = chats(**SMALL)
        chat.fill([(f"q{n} {words(100)}", f"a{n} {words(100, 'ipsum')}") for n in range(15)])
        self.drafted = chat.preview("first").messages
        self.ended = chat.begin("first")
        self.frames = chat.frames
        until(lambda: any(f.answered and f.call and f.call.output_tokens == 1 for f in list(self.frames)))

    def finish(self):
        self.go_on.set()
        return self.ended.result(60)

    @property
    def ledger(self):
        return [(call.purpose, call.status) for call in self.chat.now.calls]


@pytest.fixture
def held(chats, server):
    return Held(chats, server)


def test_the_reply_is_whole_first_and_the_context_is_pushed_before_and_after(held, server):
    now = held.chat.now
    assert (held.frames[-1].answer, now.running, now.summarising) == ("Noted.", False, True)
    assert server.requests[0].body["messages"] == held.drafted
    last = held.finish()
    assert last.context.tokens == held.chat.now.context.tokens < now.context.tokens / 2
    assert last.totals.tokens == last.spent.tokens == server.billed
    assert held.ledger == [("reply", "done"), ("summary", "done")]
    assert not held.chat.now.summarising


def test_a_watcher_follows_until_the_summary_is_in(held, chats):
    seen = []

    async def watch():
        async for snapshot in held.chat.service.watch(held.chat.id, held.chat.visitor):
            seen.append(snapshot)

    watching = chats.begin(watch())
    until(lambda: seen)
    held.finish()
    watching.result(60)
    assert (seen[0].checkpoint, seen[-1].checkpoint.summary) == (None, "THE GIST of it")


@pytest.mark.parametrize("elsewhere", [False, True])
def test_the_next_message_does_not_wait_and_buys_no_second_summary(held, chats, server, elsewhere):
    chat = held.chat.on(chats(**SMALL)) if elsewhere else held.chat
    assert chat.send("second").answer == "Noted."
    assert held.ledger == [("reply", "done"), ("summary", "running"), ("reply", "done")]
    held.finish()
    assert chat.send("third").totals.tokens == server.billed
    assert all(text in text_of(server.requests[-1]) for text in ("THE GIST", "first", "second"))


def test_a_message_that_does_not_fit_waits_for_that_summary(held, server):
    second = held.chat.begin(words(900, "dolor"))
    until(lambda: held.chat.frames and held.chat.frames[-1].phase == "compacting")
    held.finish()
    assert second.result(60).totals.tokens == server.billed
    assert held.ledger == [("reply", "done"), ("summary", "done"), ("reply", "done")]
    assert "THE GIST" in text_of(server.requests[-1]) and "left_out" not in held.chat.history[-1].notes


@pytest.mark.parametrize("elsewhere", [False, True])
def test_stop_ends_it_and_keeps_the_reply(held, chats, elsewhere):
    (held.chat.on(chats(**SMALL)) if elsewhere else held.chat).stop()
    assert held.ended.result(60).error is None
    assert held.ledger == [("reply", "done"), ("summary", "stopped")]
    assert (held.chat.now.checkpoint, held.chat.history[-1].status) == (None, "done")
    held.go_on.set()
    held.chat.send("second")
    assert held.chat.now.checkpoint


def test_a_delete_leaves_nothing(held):
    held.chat.delete()
    held.finish()
    assert not held.chat.read(Service.exists)


def test_an_edit_of_what_it_covers_gets_none_of_it(held):
    held.chat.send("another start", replaces=3)
    held.finish()
    assert "GIST" not in str(held.chat.preview("hi").messages) and not held.chat.now.compactions
    held.chat.do(Service.switch_branch, 3)
    assert "GIST" in str(held.chat.preview("hi").messages)


def test_the_summary_cannot_be_changed_under_it(held):
    with pytest.raises(ChatError, match="being written"):
        held.chat.do(Service.undo_summary)


def test_when_its_process_is_taken_for_dead_only_its_call_is_cut(held, server):
    server.script(Reply("Slow reply.", gate=(1, replying := threading.Event())))
    second = held.chat.begin("second")
    until(lambda: held.chat.frames and held.chat.frames[-1].answer)
    with held.chat.service._database.writing() as connection:
        leases.release(connection, leases.get(connection, held.chat.id, summary=True))
    assert held.ledger[2] == ("reply", "running") and held.ledger[1][1] != "running"
    held.finish()
    replying.set()
    assert second.result(60).answer == "Slow reply."
    assert held.chat.now.checkpoint is None


def test_closing_settles_it(held, chats):
    held.chat.close()
    now = held.chat.on(chats(**SMALL)).now
    assert ([call.status for call in now.calls], now.summarising) == (["done", "cut"], False)


def test_a_database_fault_in_starting_or_measuring_it_does_not_fail_the_reply(chats, monkeypatch):
    def locked(*_):
        raise StoreError("service.failed")

    chat = chats(**SMALL)
    chat.fill([(f"q{n} {words(100)}", f"a{n} {words(100, 'ipsum')}") for n in range(15)])
    with monkeypatch.context() as patch:
        patch.setattr(background_summary, "_take", locked)
        assert (chat.send("first").error, chat.now.checkpoint) == (None, None)
    chat.send("second")
    with monkeypatch.context() as patch:
        patch.setattr(compactions, "save", locked)
        assert (chat.send("third").error, chat.now.checkpoint.measured) == (None, False)
    chat.send("fourth")
    assert chat.now.checkpoint.measured
