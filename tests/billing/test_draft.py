"""The line under the message box says what sending would cost."""

import threading
from decimal import Decimal

import pytest

from chatbot.billing.pricing import glance
from chatbot.service import Service
from chatbot.ui.views.draft import draft_line
from tests.support.apps import until
from tests.support.chats import words
from tests.support.money import ENDLESS, house
from tests.support.standin import Reply


def draft(chat, text="And then?"):
    return chat.do(Service.draft, text, None)


@pytest.mark.parametrize(
    ("cost", "about", "most"),
    [
        ("0", "¥0", "¥0"),
        ("0.000094", "<¥0.001", "¥0.001"),
        ("0.016384", "¥0.016", "¥0.017"),
        ("0.123", "¥0.12", "¥0.13"),
        ("1234.5", "¥1,234.50", "¥1,234.50"),
    ],
)
def test_figures_can_be_read_at_a_glance(cost, about, most):
    assert (glance(Decimal(cost), "CNY"), glance(Decimal(cost), "CNY", at_most=True)) == (about, most)


def test_it_allows_for_the_cache_while_the_request_starts_with_the_last(chats, server):
    chat = chats()
    assert draft(chat, words(10_000)).cached_cost is None
    chat.send(words(10_000))
    priced, price = draft(chat), chat.now.config.price
    assert priced.cached_cost == price.cost(priced.tokens, 0, server.requests[0].input_tokens)
    assert draft_line(priced, "x", "en")["line"].endswith(
        "¥0.002 if cached, else ¥0.008 · reply up to ¥0.017"
    )
    chat.do(Service.set_options, {"system_prompt": words(50)})
    assert draft(chat).cached_cost is None


def test_a_server_that_keeps_missing_is_not_expected_to_cache(chats):
    chat = chats()
    for text in (words(1_000), "Two", "Three"):
        chat.send(text)
    assert draft(chat).cached_cost is None


@pytest.mark.parametrize("options", [{}, {"thinking": True}, {"cost_cap": "0.001"}])
def test_the_most_that_the_reply_can_add_is_what_the_request_allows(chats, server, options):
    server.script(ENDLESS)
    chat = chats()
    chat.do(Service.set_options, options)
    priced = draft(chat, "Hello")
    chat.send("Hello")
    body = server.requests[0].body
    rate = chat.now.config.price.output_rate(1, "thinking" in options)
    assert priced.reply_cost == (body["max_tokens"] + body.get("thinking_budget", 0)) * rate


def test_it_counts_a_running_reply(chats, server):
    go_on = threading.Event()
    server.script(Reply(chunks=[words(300)], gate=(1, go_on)))
    chat = chats()
    ended = chat.begin("Hello")
    during = until(lambda: (priced := draft(chat)).tokens > 330 and priced)
    assert "so far" in draft_line(during, "And then?", "en")["line"]
    go_on.set()
    ended.result()
    assert (during.growing, draft(chat).growing, draft(chat).tokens) == (True, False, during.tokens)


def test_a_price_from_another_list_says_so(chats):
    chat = chats(**house(model="gpt-4o", models=""))
    line = draft_line(draft(chat), "x", "en")
    assert "maker's price" in line["line"] and "may charge another" in line["caveats"]


@pytest.mark.parametrize("provider", ["dashscope", "openai"])
@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 0.3, "tools": True}, {"thinking": True}, {"thinking": True, "token_cap": 900}],
)
def test_the_exact_request_is_the_whole_body(chats, server, provider, options):
    chat = chats(provider=provider, api_key="sk-test-key", model="qwen-plus")
    chat.send("Hello")
    chat.do(Service.set_options, options)
    shown = chat.do(Service.exact_request, "And then?")
    chat.send("And then?")
    assert shown == server.requests[-1].body


def test_a_request_that_would_be_refused_can_still_be_read(chats):
    chat = chats(context_window_tokens=1_024)
    assert chat.do(Service.exact_request, words(2_000))["messages"][-1]["content"] == words(2_000)
