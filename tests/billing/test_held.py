"""A call that ends early may be billed in full, so budgets hold what it could have cost."""

import threading
from decimal import Decimal

import pytest

from chatbot.errors import ChatError
from chatbot.service import Service
from chatbot.store import ledger
from tests.support.apps import App, free_port, new_id, until
from tests.support.clocks import Silences
from tests.support.money import house, usage
from tests.support.standin import Reply


def stalling(body=None):
    return Reply("One two three", gate=(1, threading.Event()))


def stop_at_the_first_token(chat):
    ended = chat.begin("Hello")
    until(lambda: chat.frames and chat.frames[-1].answer)
    chat.stop()
    return ended.result()


def authorised(server):
    return sum(each.input_tokens + each.body["max_tokens"] for each in server.requests)


@pytest.mark.parametrize("limit", [{"daily_tokens": 20_000}, {"visitor_monthly_cost": "0.2 USD"}])
def test_stopped_calls_cannot_pass_a_budget(chats, server, limit):
    server.responder = stalling
    chat = chats(**house(**limit))
    with pytest.raises(ChatError, match="for replies that ended early"):
        for _ in range(30):
            stop_at_the_first_token(chat.other())
    assert (
        19_000 < authorised(server) <= 20_300 and sum(e.body["max_tokens"] for e in server.requests) < 20_000
    )
    [budget], [row] = chat.now.left.tightest, usage(chat, "model")
    assert budget.spent + budget.held <= budget.limit
    assert row.sums.tokens < 200
    spent, held = (
        (row.cost, row.sums.held_cost) if budget.currency else (row.sums.tokens, row.sums.held_tokens)
    )
    assert (budget.spent, budget.held) == (spent, held)


def test_a_stall_holds_too_and_so_does_a_sessions_cap(chats, server, monkeypatch):
    server.script(Reply("One two", stall_after=1))
    chat = chats(**house(stall_seconds=100))
    Silences(monkeypatch, 101, when=lambda: chat.frames and chat.frames[-1].answer)
    chat.do(Service.set_options, {"token_cap": 1_000})
    assert chat.send("Hello").error
    totals = chat.now.totals
    assert totals.tokens < 40 and totals.tokens + totals.held_tokens == 1_000
    with pytest.raises(ChatError, match="is held for replies"):
        chat.send("Hello")


def test_dashscope_is_known_to_stop_billing(chats, server):
    server.responder = stalling
    chat = chats(daily_tokens=20_000)
    stop_at_the_first_token(chat)
    now = chat.now
    assert (now.totals.held_tokens, now.left.tokens) == (0, 20_000 - now.totals.tokens)


def test_calls_that_ended_or_were_refused_hold_nothing(chats, server):
    server.script(Reply("Done"), Reply(status=400), Reply("No bill", usage=None))
    chat = chats(**house(daily_tokens=20_000))
    for _ in range(3):
        chat.send("Hello")
    now = chat.now
    assert (now.totals.held_tokens, now.left.tokens) == (0, 20_000 - now.totals.tokens)


def test_a_call_that_never_left_costs_nothing(chats):
    chat = chats(**house(daily_cost="1 USD", base_url=f"http://127.0.0.1:{free_port()}/v1"))
    chat.begin("Hello")
    until(lambda: chat.now.calls)
    chat.stop()
    now = chat.now
    assert {(call.status, call.cost, call.held_tokens) for call in now.calls} == {("rejected", 0, 0)}
    assert (now.left.tightest[0].left, usage(chat, "day")) == (1, [])


@pytest.mark.slow
def test_a_crash_holds_the_whole_reservation(chats, server, tmp_path):
    server.responder = stalling
    settings = house(daily_cost="1 USD")
    with App(tmp_path, server, **settings) as app:
        frames = app.stream("chat", "Hello", new_id())
        next(frames)
        until(lambda: server.requests)
        app.kill()
        frames.close()
    [budget] = chats(**settings).now.left.tightest
    [sent] = server.requests
    most = Decimal(sent.input_tokens + 10 * sent.body["max_tokens"]) / 10**6
    assert budget.spent < Decimal("0.0001") and budget.reserved == 0
    assert most <= budget.spent + budget.held < most + Decimal("0.0001")


def test_a_call_taken_for_crashed_is_corrected_when_it_ends(chats, server, database_url):
    go_on = threading.Event()
    server.script(Reply("One two three", gate=(1, go_on)))
    chat = chats(**house(database_url=database_url, visitor_daily_tokens=50_000, visitor_daily_cost="1 USD"))
    ended = chat.begin("Hello")
    until(lambda: server.requests)
    with chat.service._database.writing() as connection:
        ledger.cut_running(connection, chat.id)
    assert all(each.held and not each.reserved for each in chat.now.left.budgets)
    go_on.set()
    ended.result()
    [row] = usage(chat, "model")
    assert (row.sums.calls, row.sums.tokens, row.sums.held_tokens) == (1, server.billed, 0)
    used = {(each.scope, each.spent, each.held) for each in chat.now.left.budgets}
    assert used == {
        (scope, spent, 0) for scope in ("visitor", "address") for spent in (server.billed, row.cost)
    }
