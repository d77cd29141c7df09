"""A long chat never overflows and never forgets."""

import threading

import pytest

from chatbot import count_tokens
from chatbot.billing import meter
from chatbot.errors import ChatError
from chatbot.service import Service
from tests.support.apps import until
from tests.support.chats import is_summary, text_of, words
from tests.support.standin import Reply

SMALL = {"context_window_tokens": 4096}


@pytest.fixture(autouse=True)
def _summaries(server, monkeypatch):
    monkeypatch.setattr(meter, "BACK_OFF_SECONDS", 0.01)
    server.responder = lambda body: Reply("THE GIST" if is_summary(body) else "Noted.")


def filler(turns, size=100, start=0):
    return [(f"q{n} {words(size)}", f"a{n} {words(size, 'ipsum')}") for n in range(start, start + turns)]


def summaries(server):
    return [record for record in server.requests if is_summary(record.body)]


def test_new_tokens_trigger_a_compaction_that_keeps_a_verbatim_tail(chats, server):
    chat = chats()
    chat.fill(filler(90))
    chat.send("under the trigger")
    assert not summaries(server)
    before = chat.now.context.tokens
    last = chat.send(words(2_000, "dolor"))
    contexts = [frame.context.tokens for frame in chat.frames]
    assert last.totals.tokens == server.billed
    assert last.spent.tokens == sum(r.input_tokens + r.output_tokens for r in server.requests[1:])
    assert contexts[0] > before > contexts[-1] == chat.now.context.tokens
    chat.send("next")
    request = server.requests[-1]
    assert len(summaries(server)) == 1
    assert request.body["messages"][0]["content"].startswith("You are a helpful assistant.")
    assert "THE GIST" in request.body["messages"][0]["content"]
    assert "q89 " in text_of(request) and "q3 " not in text_of(request)
    assert [call.purpose for call in chat.now.calls] == ["reply", "reply", "summary", "reply"]
    assert len(chat.history) == 186


def test_the_ratio_triggers_only_with_enough_new_messages(chats, server):
    few = chats(**SMALL)
    few.fill(filler(2, 750))
    few.send("hi")
    assert not summaries(server)
    many = few.other()
    many.fill(filler(4, 375))
    many.send("hi")
    assert len(summaries(server)) == 1


@pytest.mark.parametrize("settings", [SMALL, {"min_new_token_count": 1_500}])
@pytest.mark.slow
def test_the_meter_marks_the_trigger_and_its_parts_add_up(chats, server, settings):
    chat = chats(**settings, recall_tokens=0)
    while not summaries(server):
        mark, prompt = chat.now.context.next_compaction, chat.preview(words(90))
        assert sum(prompt.parts.values()) == count_tokens(prompt.messages)
        chat.send(words(90))
        assert bool(summaries(server)) == (prompt.tokens >= mark)


def test_the_summary_updates_the_previous_one_in_the_conversations_language(chats, server):
    chat = chats()
    chat.fill([(f"第{n}个问题：" + "今天天气很好。" * 20, "好的。" * 20) for n in range(10)])
    chat.compact()
    for n in range(4):
        chat.send(f"再问第{n}次" * 30)
    chat.compact()
    assert "THE GIST" in text_of(summaries(server)[1])
    assert "用户信息" in text_of(summaries(server)[1])
    assert "第0个问题" not in text_of(summaries(server)[1])


@pytest.mark.parametrize(
    "bad",
    [
        Reply(status=500, code="InternalError", message="boom"),
        Reply(" "),
        Reply("half a summ", finish="length"),
        Reply("half a summary", cut_after=1),
        Reply(words(480, "boom")),
    ],
    ids=["error", "empty", "at the limit", "cut off", "longer"],
)
@pytest.mark.slow
def test_a_bad_summary_is_rejected_billed_and_not_retried_without_bound(chats, server, bad):
    chat = chats(**SMALL, min_new_token_count=100)
    server.responder = lambda body: bad if is_summary(body) else Reply("Noted.")
    chat.fill(filler(2, 30))
    for turn in range(20):
        assert chat.send(f"turn {turn}").answer == "Noted."
    assert "q0 " in text_of(server.requests[-1]) and "boom" not in text_of(server.requests[-1])
    assert chat.now.checkpoint is None
    assert len(chat.now.compactions) <= 5
    assert len([call for call in chat.now.calls if call.purpose == "summary"]) == len(summaries(server))
    if bad.cut_after is None:
        assert chat.now.totals.tokens == server.billed


def test_without_a_summary_old_turns_are_left_out_visibly_and_stay_recallable(chats, server):
    server.window = 4096
    server.responder = lambda body: Reply("" if is_summary(body) else "Noted.")
    chat = chats(**SMALL)
    chat.fill([("The code word is ZEBRA-41.", "Noted."), *filler(40)])
    assert chat.send("What is the code word?").error is None
    assert "ZEBRA-41" in server.requests[-1].body["messages"][-1]["content"]
    assert chat.history[-1].notes["left_out"] > 20


@pytest.mark.parametrize(
    "turns",
    [filler(18), filler(200), [(words(9_000), "ok"), *filler(2)]],
    ids=["3,800", "40,000", "one paste"],
)
def test_every_summary_request_fits_and_nothing_is_skipped(chats, server, turns):
    server.window = 4096
    chat = chats(**SMALL)
    chat.fill(turns)
    assert chat.compact().error is None
    assert {record.status for record in server.requests} == {200}
    seen = "".join(map(text_of, summaries(server))) + str(chat.preview().messages)
    assert seen.count("lorem") == sum(question.count("lorem") for question, _ in turns)


def test_pieces_that_were_paid_for_are_kept_when_a_later_one_fails(chats, server):
    chat = chats(**SMALL)
    chat.fill(filler(100))
    server.script(Reply("PART ONE"), Reply(status=401, code="invalid_api_key"))
    assert chat.compact().error is not None
    assert chat.now.checkpoint.summary == "PART ONE"
    assert chat.compact().error is None
    assert "q0 " not in text_of(server.requests[2]) and "PART ONE" in text_of(server.requests[2])


def test_a_servers_too_long_error_compacts_and_tries_once_more(chats, server):
    server.window = 6_000
    chat = chats(max_reply_tokens=200)  # the app believes in 96,000
    chat.fill(filler(40))
    assert chat.send("hi").answer == "Noted."
    assert chat.now.checkpoint is not None
    assert chat.now.totals.tokens == server.billed
    with pytest.raises(ChatError, match="5,800-token window"):  # the refusal has taught it
        chat.send(words(7_000))
    assert chat.send("hi again").error is None


def test_stop_works_during_a_summary_that_the_question_waits_for(chats, server):
    chat = chats(**SMALL)
    chat.fill(filler(20))
    server.script(Reply("a long summary", gate=(1, threading.Event())))
    ended = chat.begin("hi")
    until(lambda: chat.frames and chat.frames[-1].spent.output_tokens)
    chat.stop()
    assert ended.result().answer == ""
    assert [(call.purpose, call.status) for call in chat.now.calls] == [("summary", "stopped")]
    assert (chat.now.checkpoint, chat.said[-1]) == (None, "hi")


def test_window_memory_buys_no_summary_and_previews_what_it_sends(chats, server):
    chat = chats(**SMALL, memory="window")
    chat.fill([("The code word is ZEBRA-41.", "Noted."), *filler(16)])
    prompt = chat.preview("What is the code word?")
    chat.send("What is the code word?")
    assert [record.body["messages"] for record in server.requests] == [prompt.messages]
    assert prompt.tokens == server.requests[0].input_tokens < 1_500
    assert chat.now.compactions[0].kind == "window"
    assert "ZEBRA-41" in prompt.messages[-1]["content"]


@pytest.mark.parametrize(
    ("fact", "question", "answer"),
    [
        ("The code word is ZEBRA-41.", "What was the code word?", "ZEBRA-41"),
        ("暗号是芝麻开门。", "暗号是什么？", "芝麻开门"),
    ],
)
@pytest.mark.slow
def test_a_fact_comes_back_after_three_compactions(chats, server, fact, question, answer):
    chat = chats(**SMALL)
    chat.send(fact)
    while len(summaries(server)) < 3:
        chat.send(words(300, "dolor"))
    unrelated = chat.preview("Anything new?")
    assert unrelated.parts["recalled"] == 0
    chat.send(question)
    *prefix, final = server.requests[-1].body["messages"]
    assert answer in final["content"] and final["content"].endswith(f"\n\n{question}")
    assert prefix == unrelated.messages[:-1]  # so the prefix stays cacheable
    assert chat.said[-2] == question
    assert chat.history[-1].notes["recalled"]["tokens"] > 0
    assert answer not in str(chat.preview().messages)


def test_recall_is_bounded(chats):
    chat = chats()
    chat.fill(filler(150))
    chat.compact()
    assert 1_500 < chat.preview("What did I say of lorem ipsum?").parts["recalled"] <= 2_002


def test_the_badge_is_the_same_after_a_restart(chats):
    chat = chats()
    chat.fill(filler(10))
    chat.compact()
    live = chat.send("hi").context
    assert chat.on(chats()).now.context == live
    assert "THE GIST" not in chat.said


def test_there_is_nothing_to_compact_in_a_single_turn(chats, server):
    chat = chats()
    assert chat.compact() is None
    chat.send("hi")
    assert chat.compact() is None
    assert len(server.requests) == 1


def test_a_summary_can_be_edited_and_undone(chats):
    chat = chats()
    chat.fill(filler(10))
    whole = chat.preview().messages
    chat.compact()
    total = chat.now.totals.tokens
    chat.do(Service.edit_summary, "My own words")
    assert "My own words" in chat.preview().messages[0]["content"] and "THE GIST" not in str(
        chat.preview().messages
    )
    with pytest.raises(ChatError, match="at most"):
        chat.do(Service.edit_summary, words(40_000))
    chat.do(Service.undo_summary)
    assert "THE GIST" in chat.preview().messages[0]["content"]
    chat.do(Service.undo_summary)
    assert (chat.preview().messages, chat.now.totals.tokens) == (whole, total)


def test_a_pinned_message_is_always_sent_once(chats):
    chat = chats(**SMALL, recall_tokens=0)
    chat.fill([("Always answer in verse.", "Noted."), *filler(10, 500)])
    chat.do(Service.pin, 1, True)
    assert str(chat.preview("hi").messages).count("in verse") == 1
    chat.compact()
    prompt = chat.preview("hi")
    assert str(prompt.messages).count("in verse") == 1
    assert prompt.tokens == count_tokens(prompt.messages)
    for message_id in (3, 4, 5):
        chat.do(Service.pin, message_id, True)
    with pytest.raises(ChatError, match=r"would take 2,0\d\d tokens and at most 1,7\d\d fit"):
        chat.do(Service.pin, 6, True)
    chat.do(Service.pin, 1, False)
    assert "in verse" not in str(chat.preview("hi").messages)


@pytest.mark.slow
def test_500_turns_in_a_strict_window(chats, server):
    server.window = 4096
    server.responder = lambda body: Reply(
        chunks=[words(200, "gist") if is_summary(body) else words(120, "ipsum")]
    )
    chat = chats(**SMALL)
    questions = [f"topic{turn % 37} {words(20 + turn * 7 % 200)}" for turn in range(500)]
    for question in questions:
        assert chat.send(question).error is None
    assert {record.status for record in server.requests} == {200}
    assert chat.now.totals.tokens == server.billed
    assert chat.said[::2] == questions and len(chat.said) == 1000


def test_a_paste_in_a_short_chat_buys_no_summary_of_nothing(chats, server):
    chat = chats()
    for text in ("hi", "can you read a paper?", words(22_000), "and?"):
        chat.send(text)
    assert not summaries(server)
