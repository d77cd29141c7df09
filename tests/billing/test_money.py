"""Budgets in money hold, on every database and across replicas."""

import random
import threading
import time
from dataclasses import replace
from decimal import Decimal

import pytest

from chatbot.billing import meter
from chatbot.billing.allowances import Allowance
from chatbot.errors import ChatError, OverBudgetError, PausedError
from chatbot.records import Amount, Call, Visitor
from chatbot.server.terminal import limits_text
from chatbot.service import Service
from chatbot.store import ledger, quotas
from chatbot.ui.views.templates import Site
from tests.support.apps import new_id, until
from tests.support.chats import words
from tests.support.databases import rows
from tests.support.money import ENDLESS, billed, book, house, usage
from tests.support.standin import Reply

RATES = {"cheap": (1, 10), "dear": (20, 200)}


def bill(server):
    """What the stand-in would charge."""
    rates = ((each, RATES[each.body["model"]]) for each in server.requests)
    return Decimal(sum(e.input_tokens * rate[0] + e.output_tokens * rate[1] for e, rate in rates)) / 10**6


def dollars(text):
    return Amount(Decimal(text), "USD")


def manage(chat, method, *arguments):
    return chat.chats.wait(method(chat.service, *arguments))


@pytest.mark.parametrize(
    ("setting", "key"),
    [
        ("daily_cost", "app_day"),
        ("monthly_cost", "app_month"),
        ("visitor_daily_cost", "visitor_day"),
        ("visitor_monthly_cost", "visitor_month"),
    ],
)
def test_the_reply_shrinks_to_the_budget_and_the_next_is_refused(chats, server, setting, key):
    server.responder = lambda body: ENDLESS
    chat = chats(**house(**{setting: "0.003 USD"}))
    chat.send("Hello")
    assert Decimal("0.0027") < bill(server) <= Decimal("0.003")
    assert chat.now.calls[0].limited_by == key.partition("_")[0]
    with pytest.raises(OverBudgetError) as refused:
        chat.other().send(words(400))
    assert refused.value.key == f"budget.{key}" and len(server.requests) == 1


def test_two_replicas_never_pass_it_and_agree_with_the_server(chats, server, database_url):
    draw = random.Random(1)
    server.responder = lambda body: Reply(words(draw.randint(150, 300)))  # too much, whoever gets which
    settings = house(database_url=database_url, daily_cost="0.15 USD", max_reply_tokens=300)
    replicas = [chats(**settings), chats(**settings)]
    people = [replicas[n % 2].other(visitor=Visitor.of(new_id())) for n in range(8)]
    for each in people[::3]:
        each.do(Service.set_options, {"model": "dear"})
    refused = 0
    for _ in range(4):
        turns = []
        for each in people:
            try:
                turns.append(each.begin("Hello"))
            except OverBudgetError:
                refused += 1
        refused += sum(isinstance(turn.result(60).error, OverBudgetError) for turn in turns)
    [budget] = people[0].now.left.budgets
    assert refused and Decimal("0.14") < bill(server) <= Decimal("0.15")
    assert (budget.spent, budget.reserved) == (bill(server), 0)
    assert sum(row.cost for row in usage(people[0], "visitor", "model")) == bill(server)


@pytest.mark.parametrize("model", ["unpriced", "yuan"])
def test_a_model_without_a_price_in_that_currency_is_refused(chats, server, model):
    chat = chats(**house(model=model, daily_cost="5 USD"))
    with pytest.raises(OverBudgetError, match=f"{model} has no price in USD.*CHATBOT_CATALOGUE"):
        chat.send("Hello")
    assert server.requests == []


def test_a_cap_in_money_does_not_run_free_when_the_price_goes(chats, server):
    chat = chats(**house())
    chat.do(Service.set_options, {"cost_cap": 1})
    with pytest.raises(OverBudgetError, match="price of unpriced is unknown"):
        chat.on(chats(**house(model="unpriced", models=""))).send("Hello")


def test_what_was_spent_before_a_budget_or_while_it_was_lifted_counts(chats, server, database_url):
    chat = chats(**house(database_url=database_url))
    book(chat, time.time() - 40 * 86_400)
    for amount in (dollars("5"), None, dollars("4")):
        chat.send("Hello")
        manage(chat, Service.set_monthly_budget, amount)
    [budget] = chat.now.left.budgets
    assert (budget.limit, budget.spent) == (4, bill(server))


def test_the_pages_budget_cannot_lift_the_owners_and_is_only_for_someone_alone(chats):
    chat = chats(**house(monthly_cost="1 USD"))
    manage(chat, Service.set_monthly_budget, dollars("100"))
    assert [each.limit for each in chat.now.left.tightest] == [1]
    with pytest.raises(ChatError, match="both CNY and USD"):
        manage(chat, Service.set_monthly_budget, Amount(Decimal(1), "CNY"))
    with pytest.raises(ChatError, match="only its owner"):
        manage(chats(**house(public=True)), Service.set_monthly_budget, None)


def test_an_allowance_a_top_up_and_a_pause_reach_every_replica(chats, server, database_url):
    settings = house(database_url=database_url, visitor_daily_cost="1 USD")
    owner, chat = chats(**settings), chats(**settings)
    who = chat.visitor.id
    manage(owner, Service.set_allowance, who, Allowance(daily_cost=dollars("0")))
    with pytest.raises(OverBudgetError):
        chat.send("Hello")
    manage(owner, Service.top_up, who, dollars("0.5"))
    assert chat.send("Hello").error is None
    assert manage(owner, Service.budgets, [who])[who].budgets[0].left == Decimal("0.5") - bill(server)
    with pytest.raises(ChatError, match="no budget in tokens"):
        manage(owner, Service.top_up, who, 100)
    for subject in (who, "app"):
        manage(owner, Service.pause, subject, True)
        with pytest.raises(PausedError):
            chat.send("Hello")
        manage(owner, Service.pause, subject, False)
    assert chat.send("Hello").error is None


def test_a_call_stops_waiting_for_one_that_never_ends(chats, server, monkeypatch):
    monkeypatch.setattr(meter, "PATIENCE_SECONDS", 0.1)
    server.script(Reply("Held", gate=(0, threading.Event())))
    chat = chats(daily_tokens=5_000)
    chat.begin("Hello")
    until(lambda: server.requests)
    assert chat.other().send("Hello").error.key == "budget.reserved"


def test_a_guessed_count_reserves_a_margin(chats, server):
    server.script(billed(1_150, 100))
    chat = chats(**house(daily_tokens=2_000))
    chat.send(words(1_000))
    [call] = chat.now.calls
    assert 1.15 * call.counted_input + server.requests[0].body["max_tokens"] < 2_000


def test_cache_reads_and_writes_and_a_reported_cost_are_booked(chats, server):
    server.script(billed(1_000, 10, cached=600, written=300), billed(1_000, 10, cost=0.5))
    chat = chats(**house(model="dear", daily_cost="5 USD"))
    chat.send("One")
    chat.send("Two")
    listed, reported = chat.now.calls
    assert (listed.written_tokens, listed.cost * 10**6) == (300, 100 * 20 + 600 * 2 + 300 * 25 + 10 * 200)
    assert listed.cache_saving * 10**6 == 600 * 18 - 300 * 5
    assert (reported.cost, reported.priced_by) == (Decimal("0.5"), "server")
    assert chat.now.left.budgets[0].spent == listed.cost + reported.cost


@pytest.mark.parametrize(("limit", "currency"), [({}, "USD"), ({"daily_cost": "5 CNY"}, "CNY")])
def test_a_cost_reported_in_another_currency_does_not_pass_a_budget_by(chats, server, limit, currency):
    server.script(billed(1_000, 10, cost=0.5))
    chat = chats(**house(model="yuan", **limit))
    chat.send("Hello")
    assert list(chat.now.totals.costs) == [currency]


def test_an_address_is_kept_only_until_its_period_ends(chats, database_url):
    chat = chats(**house(database_url=database_url, public=True, visitor_monthly_cost="1 USD"))
    chat.send("Hello")
    chat.delete()

    def periods_after(days):
        with chat.service._database.writing() as connection:
            quotas.forget_ended(connection, first + days * 86_400)
        return [
            row[0] for row in rows(database_url, "SELECT * FROM meters") if chat.visitor.address in row[1]
        ]

    first = time.time()
    assert time.strftime("%Y-%m-%d", time.gmtime(first)) in periods_after(0)
    assert all(period.endswith("month") for period in periods_after(1))
    assert periods_after(32) == []
    for table in ("calls", "tallies", "reservations"):
        stored = str(rows(database_url, f"SELECT * FROM {table}"))
        assert chat.visitor.address not in stored and chat.id not in stored


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"models": "dear"}, "can cost: $400.00 (USD)."),
        ({"models": "dear", "daily_cost": "3 USD"}, "can cost: $3.00 (USD)."),
        ({"models": "", "monthly_cost": "90 USD"}, "can cost: $20.00 (USD)."),
        (
            {"models": "yuan,unpriced"},
            "$20.00 (USD), or ¥20.00 (CNY), or 2,000,000 tokens at the price of unpriced",
        ),
        ({"daily_cost": "3 USD"}, "in the budget's currency: yuan, unpriced."),
        ({"daily_tokens": "none"}, "no limit. Set CHATBOT_DAILY_COST."),
    ],
)
def test_start_up_says_the_most_that_a_day_can_cost(chats, settings, said):
    service = chats(**house(public=True, **settings)).service
    assert said in limits_text(service, service._settings, Site(False))


def test_a_cap_counts_the_sessions_other_running_call_at_its_most(chats, server):
    chat = chats()
    chat.do(Service.set_options, {"token_cap": 8_000})
    summary = Call("summary", "qwen-plus", 1, 1_000, input_tokens=1_000, held_tokens=2_000)
    with chat.service._database.writing() as connection:
        ledger.open_call(connection, chat.id, chat.visitor.id, summary, {})
    chat.send("Hello")
    [sent] = server.requests
    assert sent.input_tokens + sent.body["max_tokens"] == 5_000


def test_a_free_model_is_bound_only_by_a_token_budget_that_the_owner_set(chats):
    chat = chats(public=True, daily_cost="1 CNY", visitor_daily_tokens=500)
    free = replace(chat.now.config, free=True, price=None)
    with chat.service._database.reading() as connection:
        left = chat.service._budget.left(connection, Visitor(chat.visitor.id), free)
    assert [(each.scope, each.limit) for each in left.budgets] == [("visitor", 500)]
    assert len(chat.now.left.budgets) == 4
