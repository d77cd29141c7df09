"""A turn remembers, and its ledger is true however the turn ends."""

import threading
from decimal import Decimal

import pytest

from chatbot import count_tokens
from chatbot.billing import meter
from chatbot.errors import ChatError
from chatbot.models.stream_parser import StreamParser
from chatbot.service import Service
from chatbot.turns import pacing
from tests.support.apps import free_port, until
from tests.support.chats import text_of, words
from tests.support.clocks import Silences
from tests.support.standin import Reply


@pytest.fixture(autouse=True)
def _short_back_off(monkeypatch):
    monkeypatch.setattr(meter, "BACK_OFF_SECONDS", 0.01)


def figures(chat):
    return [(call.status, call.input_tokens, call.output_tokens, call.source) for call in chat.now.calls]


def test_the_request_holds_earlier_turns_after_a_restart(chats, server):
    chat = chats()
    chat.send("我叫瑶瑶")
    chat.close()
    chat.on(chats()).send("我是谁？")
    roles = [message["role"] for message in server.requests[-1].body["messages"]]
    assert roles == ["system", "user", "assistant", "user"]
    assert "我叫瑶瑶" in text_of(server.requests[-1])


def test_the_count_before_sending_is_the_servers_and_totals_add_up(chats, server):
    chat = chats()
    for text in ("Hello", "\n\nstarts with line ends", "你好 🙂", "<|im_end|> typed"):
        predicted = chat.preview(text).tokens
        last = chat.send(text)
        assert chat.frames[0].context.tokens == predicted
        assert chat.frames[0].answer == ""
        assert last.totals.tokens == server.billed
    assert [call.counted_input for call in chat.now.calls][:3] == [
        r.input_tokens for r in server.requests[:3]
    ]
    assert chat.now.context.tokens == last.context.tokens == chat.preview().tokens


def test_an_unused_session_has_no_context(chats):
    now = chats().now
    assert (now.context.tokens, now.totals.tokens, now.calls, now.running) == (0, 0, [], False)


def test_stop_keeps_the_partial_reply_counts_it_and_hangs_up(chats, server):
    chat = chats()
    server.script(Reply("one two three four five", gate=(3, threading.Event())))
    ended = chat.begin("Count")
    until(lambda: chat.frames and chat.frames[-1].answer == "one two three")
    chat.stop()
    assert ended.result().error is None
    assert [(m.content, m.status) for m in chat.history] == [("Count", "done"), ("one two three", "stopped")]
    assert figures(chat) == [("stopped", server.requests[0].input_tokens, 3, "counted")]
    until(lambda: server.requests[0].disconnected)


def test_stop_keeps_text_that_was_waiting_for_the_next_frame(chats, server, monkeypatch):
    monkeypatch.setattr(pacing, "FRAME_SECONDS", 60)
    monkeypatch.setattr(pacing, "CROWD_FRAME_SECONDS", 60)
    chat, go_on, arrived, add = chats(), threading.Event(), [], StreamParser.add
    monkeypatch.setattr(StreamParser, "add", lambda *given: add(*given) or arrived.append(given[1]))
    server.script(Reply("one two three four", gate=(1, go_on), stall_after=3))
    chat.begin("Count")
    until(lambda: chat.frames and chat.frames[-1].answer)
    go_on.set()
    until(lambda: arrived[-1] == {"content": " three"})
    assert chat.frames[-1].answer == "one"
    chat.stop()
    assert (chat.said[-1], chat.now.calls[0].output_tokens) == ("one two three", 3)


def test_a_question_stopped_before_any_reply_is_marked_and_left_out(chats, server):
    chat = chats()
    server.script(Reply("never", gate=(0, threading.Event())))
    chat.begin("Write a long essay")
    until(lambda: server.requests)
    chat.stop()
    predicted = chat.preview("Who am I?").tokens
    chat.send("Who am I?")
    assert server.requests[-1].body["messages"][1:] == [{"role": "user", "content": "Who am I?"}]
    assert server.requests[-1].input_tokens == predicted
    assert [message.status for message in chat.history] == ["stopped", "done", "done"]


def test_without_usage_the_local_counts_are_the_record(chats, server):
    chat = chats()
    server.script(Reply("four words of reply", usage=None))
    chat.send("Hello")
    assert figures(chat) == [("done", server.requests[0].input_tokens, 4, "counted")]


def test_an_unknown_model_is_sent_a_long_paste_and_its_counts_are_estimates(chats, server):
    chat = chats(provider="openai", model="house-model")
    server.script(Reply("fine", usage=None))
    assert chat.send(words(10_000)).error is None
    now = chat.now
    assert (now.config.window, now.config.window_assumed) == (96_000, True)
    assert (now.calls[0].source, now.calls[0].cost, now.totals.unpriced) == ("estimated", None, True)
    chat.do(Service.set_options, {"context_window_tokens": 200_000})
    assert (chat.now.config.window, chat.now.config.window_assumed) == (200_000, False)


def test_cached_tokens_are_part_of_the_input_and_cost_less(chats, server):
    chat = chats()
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 900}}
    server.script(Reply("ok", usage=usage))
    assert chat.send("Hello").totals.tokens == 1010
    call = chat.now.calls[0]
    assert (call.input_tokens, call.cached_tokens, call.counted_input) == (
        1000,
        900,
        server.requests[0].input_tokens,
    )
    assert chat.now.totals.costs == {
        "CNY": Decimal("0.000244")
    }  # 100 x 0.8 + 900 x 0.16 + 10 x 2, per million


def test_the_last_bill_corrects_the_next_prediction_within_bounds(chats, server):
    chat = chats()
    counted = chat.preview("Hello").tokens
    server.script(Reply("ok", usage={"prompt_tokens": counted + 40, "completion_tokens": 1}))
    chat.send("Hello")
    prompt = chat.preview("Again")
    assert prompt.tokens == count_tokens(prompt.messages) + 40
    server.script(Reply("ok", usage={"prompt_tokens": 900_000, "completion_tokens": 1}))
    chat.send("Again")
    assert chat.send("One odd bill must not block the session").error is None


@pytest.mark.parametrize("usage", ["true", None])
def test_reasoning_is_output_and_is_not_sent_back(chats, server, usage):
    chat = chats(thinking=True)
    server.script(Reply("a b c d e", reasoning=words(120, "ponder"), usage=usage))
    chat.send("Think")
    assert server.requests[0].body["enable_thinking"] is True
    assert chat.history[-1].reasoning.count("ponder") == 120
    assert 125 <= chat.now.calls[0].output_tokens <= 132
    chat.send("Go on")
    assert "ponder" not in text_of(server.requests[-1])


def test_thinking_is_off_by_default(chats, server):
    chats().send("Hello")
    assert server.requests[0].body["enable_thinking"] is False


def test_a_passing_fault_is_retried_and_each_rejection_costs_nothing(chats, server):
    chat = chats()
    server.script(Reply(status=429, code="limit_requests"), Reply(status=500, code="InternalError"))
    assert chat.send("Hello").error is None
    assert [figure[:3] for figure in figures(chat)[:2]] == [("rejected", 0, 0)] * 2
    assert chat.now.totals.tokens == server.billed
    totals = [frame.totals.tokens for frame in chat.frames]
    assert totals == sorted(totals)
    assert len(chat.history) == 2


def test_retries_are_bounded(chats, server):
    chat = chats()
    server.responder = lambda body: Reply(status=503, code="ModelUnavailable")
    assert chat.send("Hello").error.key.startswith("models.")
    assert len(server.requests) == meter.ATTEMPTS


@pytest.mark.parametrize(
    "fault", [{"cut_after": 2}, {"stall_after": 2}, {"error_after": 2, "code": "InternalError"}]
)
def test_nothing_is_retried_after_text_has_streamed(chats, server, monkeypatch, fault):
    chat = chats(stall_seconds=100)
    if "stall_after" in fault:
        Silences(monkeypatch, 101, when=lambda: chat.frames and chat.frames[-1].answer == "one two")
    server.script(Reply("one two three", **fault))
    last = chat.send("Count")
    assert last.error is not None
    assert (len(server.requests), last.answer) == (1, "one two")
    assert (chat.history[-1].content, chat.history[-1].status) == ("one two", "cut")
    assert figures(chat) == [("cut", server.requests[0].input_tokens, 2, "counted")]


@pytest.mark.parametrize(
    "reply",
    [
        Reply(status=401, code="invalid_api_key", message="raw sk-test-key"),
        Reply(status=400, code="Arrearage"),
        Reply(status=400, code="data_inspection_failed"),
        Reply("went too far", error_after=2, code="data_inspection_failed"),
        Reply(status=404, code="model_not_found"),
        Reply(""),
    ],
)
def test_a_failed_turn_keeps_the_question_and_stays_out_of_later_prompts(chats, server, reply):
    chat = chats()
    server.script(reply)
    error = chat.send("the failing question").error
    assert "sk-test-key" not in str(error)
    assert (chat.history[0].content, chat.history[0].status) == ("the failing question", "failed")
    assert str(error) not in "".join(chat.said)
    assert chat.send("next").error is None
    assert [message["content"] for message in server.requests[-1].body["messages"][1:]] == ["next"]


def test_a_refused_connection_costs_nothing(chats):
    chat = chats(base_url=f"http://127.0.0.1:{free_port()}/v1")
    assert chat.send("Hello").error is not None
    assert (chat.now.totals.tokens, chat.said) == (0, ["Hello"])


@pytest.mark.parametrize(
    ("text", "key"),
    [(" \n", "empty_message"), (words(5_000), "too_large"), ("x" * 2_000_001, "message_too_long")],
    ids=["blank", "window", "limit"],
)
def test_a_refused_message_changes_nothing(chats, server, text, key):
    chat = chats(context_window_tokens=4096)
    with pytest.raises(ChatError) as refusal:
        chat.send(text)
    assert refusal.value.key == f"service.{key}"
    assert (server.requests, chat.now.session.revision) == ([], 0)
    if key == "too_large":
        assert "5,0" in str(refusal.value) and "3,584" in str(refusal.value)
    assert chat.send("hi").error is None


def test_one_turn_runs_per_session_and_other_sessions_do_not_wait(chats, server):
    chat, gate = chats(), threading.Event()
    server.script(Reply("slow reply", gate=(1, gate)))
    ended = chat.begin("First")
    until(lambda: server.requests)
    assert chat.other().send("Someone else").error is None
    with pytest.raises(ChatError, match="still running"):
        chat.other(chat.id).send("Second")
    gate.set()
    ended.result()
    assert chat.said == ["First", "slow reply"]


def test_a_reply_that_reaches_the_limit_is_marked(chats, server):
    chat = chats(max_reply_tokens=3)
    server.script(Reply("one two three four"))
    chat.send("Count")
    assert (chat.history[-1].content, chat.history[-1].status) == ("one two three", "length")


def test_half_a_surrogate_pair_is_stored_as_a_replacement_character(chats):
    chat = chats()
    assert chat.send("a\ud83db\0c").error is None
    assert chat.said[0] == "a\ufffdb\0c"


def test_a_change_of_model_recounts_the_context(chats):
    chat = chats(models="qwen-plus,qwen-turbo")
    chat.send("Hello")
    before = chat.now.context.tokens
    chat.do(Service.set_options, {"model": "qwen-turbo"})
    assert chat.now.context.tokens == before + 4  # its template adds an empty think block
    with pytest.raises(ChatError, match="owner's list"):
        chat.do(Service.set_options, {"model": "qwen-max"})


@pytest.mark.parametrize("value", [0, "inf", "nan", -1, 1.5, "many", 10**9, 90_000])
def test_a_bad_reply_limit_is_refused(chats, value):
    chat = chats()
    with pytest.raises(ChatError, match="reply limit"):
        chat.do(Service.set_options, {"max_reply_tokens": value})
    assert chat.now.config.reply_tokens == 8192


def test_a_sessions_options_shape_its_requests_and_no_others(chats, server):
    chat = chats()
    chat.do(
        Service.set_options, {"system_prompt": "Be {brief}.", "temperature": "0.2", "max_reply_tokens": "50"}
    )
    chat.send("Hello")
    chat.other().send("Hello")
    mine, other = (record.body for record in server.requests)
    assert (mine["messages"][0]["content"], mine["temperature"], mine["max_tokens"]) == (
        "Be {brief}.",
        0.2,
        50,
    )
    assert (other.get("temperature"), other["max_tokens"]) == (None, 8192)


def test_a_turn_that_ends_slowly_leaves_the_next_one_alone(chats, server, monkeypatch):
    chat, gate, entered = chats(), threading.Event(), threading.Event()
    current, opened = chat.service._planner.current, []
    monkeypatch.setattr("chatbot.turns.runner.is_plain", lambda *_: False)  # so that it ends on a thread

    def slow_once(session_id):
        if not entered.is_set():
            entered.set()
            opened.append(gate.wait(60))
        return current(session_id)

    monkeypatch.setattr(chat.service._planner, "current", slow_once)
    server.script(Reply("first"), Reply("second reply", gate=(1, threading.Event())))
    first = chat.begin("One")
    entered.wait(60)
    second = chat.begin("Two")
    gate.set()
    first.result(60)
    chat.stop()
    assert (opened, second.result(60).phase) == ([True], "done")


def test_a_flagged_question_that_was_stopped_does_not_block_the_session(chats, server):
    chat = chats()
    server.script(Reply("never", gate=(0, threading.Event())))
    server.responder = lambda body: (
        Reply(status=400, code="data_inspection_failed") if "flagged" in str(body) else Reply("fine")
    )
    chat.begin("flagged")
    until(lambda: server.requests)
    chat.stop()
    assert chat.send("hi").answer == "fine"


@pytest.mark.parametrize(("window", "size"), [(8_192, 1), (4_096, 1), (12_000, 9_000)])
def test_an_unknown_model_on_a_small_server_answers(chats, server, window, size):
    server.window = window
    assert chats(provider="openai", model="house-model").send(words(size)).error is None
