"""What a summary reads and costs, what is said of it, and whose it is."""

from decimal import Decimal

import pytest

from chatbot.errors import StaleError
from chatbot.service import Service
from chatbot.tools.tool import from_langchain
from chatbot.ui.views.memory import markers
from tests.support.chats import is_summary, text_of, words
from tests.support.standin import Reply
from tests.support.tools import dump

SMALL = {"context_window_tokens": 4096}


@pytest.fixture(autouse=True)
def _summaries(server):
    server.responder = lambda body: Reply("THE GIST" if is_summary(body) else "Noted.")


def filler(turns, size=100):
    return [(f"q{n} {words(size)}", f"a{n} {words(size, 'ipsum')}") for n in range(turns)]


def summaries(server):
    return [record for record in server.requests if is_summary(record.body)]


def summarised(chats, **settings):
    chat = chats(**settings)
    chat.fill(filler(10))
    chat.compact()
    return chat


def shown(chat):
    return str(markers(chat.now, "en"))


@pytest.mark.parametrize("tools", [False, True])
def test_the_summary_request_opens_as_the_last_request_did(chats, server, tools):
    chat = summarised(chats, tools=tools, min_new_token_count=1_000)
    chat.do(Service.pin, 20, True)
    chat.send(words(600, "dolor"))
    chat.send(words(600, "sit"))
    reply, summary = (record.body for record in server.requests[-2:])
    opening = summary["messages"][:-1]
    assert is_summary(summary) and len(opening) > 2 and opening == reply["messages"][: len(opening)]
    assert summary.get("tools") == reply.get("tools")
    assert summary.get("tool_choice") == ("none" if tools else None)
    assert chat.now.calls[-1].counted_input == pytest.approx(server.requests[-1].input_tokens, abs=tools)


def test_a_model_that_failed_at_that_gets_a_transcript(chats, server):
    server.script(Reply(""))
    chat = summarised(chats)
    assert chat.compact().error is None
    assert [len(record.body["messages"]) > 2 for record in server.requests] == [True, False]


def test_a_model_that_thinks_regardless_gets_room_for_it(chats, server):
    server.responder = lambda body: Reply("THE GIST", reasoning=words(2_500, "hmm"))
    chat = summarised(chats)
    assert chat.now.checkpoint.summary == "THE GIST" and len(server.requests) == 2
    chat.send("hi")
    chat.compact()
    assert len(summaries(server)) == 3 and chat.now.compactions[-1].kind == "summary"


def test_after_a_large_import_one_window_is_summarised_and_the_rest_is_offered(chats, server):
    server.window = 4096
    server.responder = lambda body: Reply(words(200, "gist") if is_summary(body) else "Noted.")
    chat = chats(**SMALL)
    chat.fill([("The code word is ZEBRA-41.", "Noted."), *filler(200)])
    chat.send("What is the code word?")
    (first,) = summaries(server)
    assert "q190 " in text_of(first) and "q170 " not in text_of(first)
    assert "ZEBRA-41" in text_of(server.requests[-1])
    assert "left to recall" in shown(chat)

    offer, before = chat.read(Service.memory_offers).unread, chat.now.totals
    assert offer.turns + chat.now.checkpoint.turns == chat.now.checkpoint.covers_turn
    frames = chat.do(Service.compact, "unread")
    assert chat._follow(frames).result(60).error is None
    assert chat.now.totals.tokens - before.tokens == pytest.approx(offer.tokens, rel=0.15)
    spent = chat.now.totals.costs["CNY"] - before.costs["CNY"]
    assert spent == pytest.approx(offer.cost, rel=Decimal("0.15"))
    read = "".join(map(text_of, summaries(server))) + str(chat.preview().messages)
    assert [read.count(f"q{n} ") for n in range(200)] == [1] * 200
    assert chat.read(Service.memory_offers).unread is None


def looping(server, rounds, size):
    asks = iter([Reply(tool_calls=[("dump", f'{{"size": {size}}}')])] * rounds)
    server.responder = lambda body: Reply("THE GIST") if is_summary(body) else next(asks, Reply("Done."))


def test_a_tool_loop_compacts_only_itself(chats, server):
    chat = chats([from_langchain(dump)], tools=True)
    chat.fill(filler(4))
    looping(server, 11, 100)
    assert chat.send("Loop").answer == "Done."
    assert len(summaries(server)) == 2 and "q0 " not in "".join(map(text_of, summaries(server)))
    assert "THE GIST" in text_of(summaries(server)[1])
    last = server.requests[-1]
    assert last.body["messages"][:10] == server.requests[0].body["messages"]
    assert text_of(last).count("THE GIST") == 1 and text_of(last).count("data") == 200
    assert chat.now.calls[-1].counted_input == last.input_tokens
    assert chat.now.checkpoint is None
    assert (
        chat.on(chats([from_langchain(dump)], tools=True)).preview("next").messages[:-2]
        == last.body["messages"]
    )


def test_a_tool_loop_takes_earlier_turns_too_when_they_do_not_fit(chats, server):
    server.window = 4096
    chat = chats([from_langchain(dump)], tools=True, **SMALL)
    chat.fill(filler(2, 550))
    looping(server, 2, 900)
    assert chat.send("Loop").answer == "Done."
    assert "q0 " in text_of(summaries(server)[0]) and chat.now.checkpoint


def test_a_file_that_fitted_can_be_read_by_tool_once_summarised(chats, server):
    chat = chats(**SMALL)
    chat.do(Service.attach, "notes.txt", f"The vault code is 7291. {words(2_000)}")
    chat.send("Read this")
    assert "tools" not in server.requests[-1].body
    chat.send("Thanks")
    chat.send(words(1_700, "dolor"))
    assert "read_file" in str(server.requests[-1].body["tools"])
    server.script(Reply(tool_calls=[("read_file", '{"name": "notes.txt"}')]))
    chat.send("Again")
    assert any(
        "7291" in str(r.body["messages"][-1]) and r.body["messages"][-1]["role"] == "tool"
        for r in server.requests
    )


def test_the_saving_stated_is_that_of_the_real_next_request(chats, server):
    chat, twin = summarised(chats), chats()
    twin.fill(filler(10))
    assert "next request will show" in shown(chat)
    question = "What did I say in q2 of lorem?"
    whole = twin.preview(question).tokens
    chat.send(question)
    sent = server.requests[-1].input_tokens
    assert chat.history[-1].notes["recalled"]["tokens"] > 100
    assert f"was {sent:,} tokens where it would have been {whole:,}" in shown(chat)
    price = chat.now.config.price
    assert chat.now.checkpoint.saved_cost == price.cost(whole, 0) - price.cost(sent, 0)


@pytest.mark.parametrize("cause", ["cap", "budget"])
def test_a_summary_that_cannot_be_afforded_says_so_once(chats, server, cause):
    limits = {"min_new_token_count": 300} | ({"daily_tokens": 2_600} if cause == "budget" else {})
    chat = chats(**limits)
    chat.fill(filler(3))
    if cause == "cap":
        chat.do(Service.set_options, {"token_cap": 2_600})
    assert [chat.send("hi").answer for _ in range(3)] == ["Noted."] * 3
    assert not summaries(server)
    again = chat.on(chats(**limits))
    assert [made.cause for made in again.now.compactions] == [cause]
    assert shown(again).count("Summary skipped") == 1 and cause in shown(again)


def test_less_kept_verbatim_costs_less_and_about_what_was_shown(chats, server):
    server.responder = lambda body: Reply(chunks=[words(440 if is_summary(body) else 200, "ipsum")])
    chat = chats(recall_tokens=0)
    chat.do(Service.set_options, {"verbatim_tokens": 2_000})
    for _ in range(10):
        chat.send(words(40))
    costs, before = chat.read(Service.memory_offers).turn_costs, chat.now.totals.costs["CNY"]
    assert [each.verbatim_tokens for each in costs] == [2_000, 4_000, 8_000, None, 50_000]
    assert [each.cost for each in costs] == sorted(each.cost for each in costs)
    for _ in range(24):
        chat.send(words(40))
    assert (chat.now.totals.costs["CNY"] - before) / 24 == pytest.approx(costs[0].cost, rel=Decimal("0.1"))


def test_each_branch_has_only_its_own_edits(chats):
    chat = summarised(chats)
    chat.send("one")
    first = chat.now.last_question
    chat.send("two", replaces=first)
    second = chat.now.last_question
    chat.do(Service.edit_summary, "MINE")

    def sees():
        return "MINE" in str(chat.preview("hi").messages), "Summary edited" in shown(chat)

    assert sees() == (True, True)
    chat.do(Service.switch_branch, first)
    assert sees() == (False, False) and chat.now.checkpoint.summary == "THE GIST"
    chat.do(Service.switch_branch, second)
    chat.send("two", replaces=second)  # a Retry is for its sake
    assert sees() == (True, True)
    chat.send("changed", replaces=19)
    assert sees() == (False, False) and chat.now.checkpoint.summary == "THE GIST"


def test_a_summary_that_grew_from_an_edit_stays_on_its_branch(chats):
    chat = summarised(chats)
    chat.do(Service.edit_summary, "MINE")
    chat.compact()
    assert len(chat.now.compactions) == 3
    chat.send("changed", replaces=19)
    assert len(chat.now.compactions) == 1


def test_undo_acts_once_and_can_be_taken_back(chats):
    chat = summarised(chats)
    chat.do(Service.edit_summary, "MINE")
    for _ in range(2):
        seen = chat.now.checkpoint.id
        chat.do(Service.undo_summary, seen)
        chat.do(Service.undo_summary, seen)
    assert chat.now.checkpoint is None
    for summary in ("THE GIST", "MINE"):
        chat.do(Service.restore_summary, restorable := chat.read(Service.memory_offers).restorable)
        chat.do(Service.restore_summary, restorable)
        assert chat.now.checkpoint.summary == summary
    assert chat.read(Service.memory_offers).restorable is None


def test_a_change_chosen_on_an_older_summary_is_refused(chats):
    chat = summarised(chats)
    seen = chat.now.checkpoint.id
    chat.do(Service.edit_summary, "From tab one", seen)
    with pytest.raises(StaleError):
        chat.do(Service.edit_summary, "From tab two", seen)
    with pytest.raises(StaleError):
        chat.do(Service.undo_summary, seen)
    assert chat.now.checkpoint.summary == "From tab one"
