"""An owner knows the most that a public link can cost."""

import threading
import time
from decimal import Decimal

import pytest

from chatbot.billing import budget
from chatbot.errors import ChatError
from chatbot.records import Visitor
from chatbot.service import Service
from chatbot.store import sessions
from tests.support.apps import new_id, until
from tests.support.chats import is_summary, words
from tests.support.money import ENDLESS
from tests.support.standin import Reply


def refusal(chat, text="Hello"):
    with pytest.raises(ChatError) as refused:
        chat.send(text)
    return refused.value.key


def stranger(chat, address="192.0.2.1"):
    return chat.other(visitor=Visitor.of(new_id(), address))


def test_limits_are_on_only_in_public_and_the_built_in_model_has_no_token_budget(chats):
    settings = chats().service._settings
    private, public, free = (
        budget.Limits.of(settings, *case) for case in ((False, False), (True, False), (True, True))
    )
    assert private == budget.Limits(False, *[None] * 6)
    assert (public.visitor_daily_tokens, public.daily_tokens) == (200_000, 2_000_000)
    assert (free.visitor_daily_tokens, free.daily_tokens, free.requests_per_minute) == (None, None, 30)


def test_a_budget_below_the_next_request_makes_no_call_and_stores_nothing(chats, server):
    chat = chats(visitor_daily_tokens=10)
    assert refusal(chat) == "budget.visitor"
    assert (server.requests, chat.said) == ([], [])
    assert chat.do(Service.draft, "Hello", None).refusal.key == "budget.visitor"


@pytest.mark.parametrize("thinking", [False, True])
def test_the_reply_limit_shrinks_to_what_is_left(chats, server, thinking):
    chat = chats(visitor_daily_tokens=300, thinking=thinking)
    chat.send("Hello")
    record = server.requests[0]
    assert record.input_tokens + record.body["max_tokens"] + record.body.get("thinking_budget", 0) <= 300
    assert chat.now.left.tokens == 300 - server.billed


def test_clear_delete_import_and_restart_refill_nothing(chats, server):
    server.script(ENDLESS)
    chat = chats(visitor_daily_tokens=300)
    chat.send("Hello")
    exported = chat.read(Service.export_document)
    left = chat.now.left.tokens
    assert refusal(chat.other()) == "budget.visitor"
    chat.delete()
    assert refusal(chat) == "budget.visitor"
    chat.do(Service.import_session, exported)
    assert chat.now.left.tokens == left
    assert refusal(chat.on(chats(visitor_daily_tokens=300))) == "budget.visitor"
    assert len(server.requests) == 1


def test_a_session_spends_its_owners_budget_whoever_opens_it(chats, server):
    server.script(ENDLESS)
    chat = chats(visitor_daily_tokens=300)
    chat.send("Hello")
    assert refusal(chat.other(chat.id, Visitor.of(chat.id, "192.0.2.9"))) == "budget.visitor"


def test_an_address_gets_five_visitors_worth(chats, server):
    server.responder = lambda body: ENDLESS
    chat = chats(visitor_daily_tokens=300)
    for _ in range(5):
        stranger(chat).send("Hello")
    assert refusal(stranger(chat), words(60)) == "budget.address"
    assert stranger(chat, "192.0.2.2").send("Hello").error is None


def test_a_call_waits_for_what_a_running_one_has_reserved(chats, server):
    gate = threading.Event()
    server.script(Reply("short reply", gate=(1, gate)))
    chat = chats(daily_tokens=5_000)
    ended = chat.begin("Hello")
    until(lambda: server.requests)
    waiting = stranger(chat).begin("Hello")
    assert chat.now.left.budgets[0].reserved == 5_000
    assert len(server.requests) == 1
    gate.set()
    assert ended.result().error is waiting.result().error is None
    assert chat.now.left.tokens == 5_000 - server.billed


def test_summaries_and_tool_rounds_are_within_the_budget(chats, server):
    server.responder = lambda body: Reply(
        "Gist." if is_summary(body) else "", tool_calls=[("current_time", "{}")]
    )
    chat = chats(daily_tokens=9_000, tools=True, loop_trigger_tool_rounds=2)
    assert chat.send("Loop").error.key == "budget.app"
    assert any(is_summary(record.body) for record in server.requests)
    assert server.billed == chat.now.totals.tokens == 9_000 - chat.now.left.tokens


def test_a_summary_leaves_enough_for_the_answer(chats, server):
    chat = chats(visitor_daily_tokens=6_000, context_window_tokens=4096)
    chat.fill([(words(100), words(100))] * 200)
    assert chat.send("Hello").error is None
    assert [is_summary(record.body) for record in server.requests] == [False]
    assert chat.now.compactions[-1].cause == "budget"


def test_requests_a_minute_and_turns_at_once_are_limited(chats, server):
    chat = chats(visitor_requests_per_minute=2)
    with pytest.raises(ChatError, match="one minute"):
        for _ in range(5):  # the minute may turn once meanwhile
            chat.other().send("Hello")
    assert stranger(chat).send("Hello").error is None

    server.responder = lambda body: Reply("held", gate=(0, threading.Event()))
    chat = chats(visitor_concurrent_turns=2)
    chat.other().begin("One")
    chat.other().begin("Two")
    assert refusal(chat) == "budget.concurrent"


def test_stored_bytes_are_limited_and_deleting_frees_them(chats):
    chat = chats(visitor_stored_mb=1, stored_mb=2)
    large = [("x" * 400_000, "y" * 400_000)]
    chat.fill(large)
    with pytest.raises(ChatError, match="Your sessions would pass the storage limit of 1 MB"):
        chat.other().fill(large)
    with pytest.raises(ChatError, match="storage limit"):
        chat.other().do(Service.attach, "a.txt", "z" * 300_000)
    stranger(chat).fill(large)
    with pytest.raises(ChatError, match="The app has reached"):
        stranger(chat).fill(large)
    chat.delete()
    chat.fill(large)
    assert len(chat.said) == 2


@pytest.mark.parametrize("cap", [{"token_cap": 200}, {"cost_cap": "0.0003"}])
def test_a_session_cap_holds(chats, server, cap):
    server.responder = lambda body: ENDLESS
    chat = chats()
    chat.do(Service.set_options, cap)
    chat.send("Hello")
    totals = chat.now.totals
    assert 100 < totals.tokens <= 200 and totals.costs["CNY"] <= Decimal(cap.get("cost_cap", 1))
    assert refusal(chat) == "budget.cap"
    chat.do(Service.set_options, dict.fromkeys(cap))
    assert chat.send("Hello").error is None


def test_a_cost_cap_needs_a_price(chats):
    with pytest.raises(ChatError, match="price is unknown"):
        chats(model="house-model").do(Service.set_options, {"cost_cap": 1})


def test_in_public_a_visitor_cannot_widen_the_window_even_by_import(chats):
    private = chats()
    private.do(Service.set_options, {"context_window_tokens": 500_000})
    private.send("Hello")
    chat = chats(public=True)
    with pytest.raises(ChatError, match="at most 96,000"):
        chat.do(Service.set_options, {"context_window_tokens": 500_000})
    chat.do(
        Service.import_session,
        private.read(Service.export_document)
        | {"options": {"model": "qwen-max", "context_window_tokens": 500_000}},
    )
    assert (chat.now.config.window, chat.now.config.model) == (96_000, "qwen-plus")


def test_only_a_retention_time_erases_old_sessions(chats):
    old = chats()
    old.send("Old")
    new = old.other()
    new.send("New")
    with old.service._database.writing() as connection:
        sessions.touch(connection, old.id, updated=time.time() - 3 * 86_400)
    assert old.on(chats()).said[0] == "Old"
    tidy = chats(retention_days=2)
    until(lambda: not old.on(tidy).said)
    assert new.on(tidy).said[0] == "New"
