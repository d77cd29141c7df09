"""Any answer that another OpenAI client could use: its form, its bill and its silences."""

import asyncio
import base64
import io
import json
import socket
from decimal import Decimal
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.messages import HumanMessage
from PIL import Image

from chatbot.errors import ModelError
from chatbot.models.call import CallOutput, stream_call
from chatbot.models.sse import DONE, EventReader
from chatbot.models.think_tags import ThinkSplitter
from chatbot.models.usage import read_cost, read_usage
from chatbot.records import Message, PromptInput
from tests.support.clocks import Silences
from tests.support.providers import ask, counters, hosted, stream
from tests.support.standin import Reply

USAGE = {"prompt_tokens": 9, "completion_tokens": 2}
TEXT = {"choices": [{"delta": {"content": "Hi"}}]}
STOP = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
WHOLE = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}], "usage": USAGE}
END = "data: [DONE]\n\n"


def events(*values):
    return "".join(f"data: {json.dumps(value)}\n\n" for value in values)


def answered(server, body, content_type="text/event-stream", **options):
    server.script(Reply(raw=body.encode(), headers={"Content-Type": content_type}))
    return ask(hosted(server, "openai"), **options)


SPREAD = "".join(f"data: {line}\r\n" for line in json.dumps(TEXT, indent=1).splitlines()) + "\r\n"
FORMS = {
    "one value": json.dumps(WHOLE),
    "one value, late and spread out": "\n\n\n" + json.dumps(WHOLE, indent=2),
    "one value with no finish": json.dumps({"choices": [{"message": {"content": "Hi"}}], "usage": USAGE}),
    "one value as an event": events(WHOLE),
    "a value on each line": "\n".join(map(json.dumps, [TEXT, STOP | {"usage": USAGE}])),
    "data on several lines": "\ufeff" + SPREAD + events(STOP | {"usage": USAGE}),
    "no blank lines": events(TEXT, STOP, {"usage": USAGE}).replace("\n\n", "\n"),
    "old line ends": events(TEXT, STOP, {"usage": USAGE}).replace("\n", "\r"),
    "pings": "event: ping\ndata: ping\n\n" + events({"type": "ping"}, {"choices": []}, TEXT, WHOLE),
    "no finish": events(TEXT, {"choices": [], "usage": USAGE}) + END,
    "no finish and no end": events(TEXT, {"choices": [], "usage": USAGE}),
    "usage in the choice": events(TEXT, {"choices": [{"finish_reason": "stop", "usage": USAGE}]}) + END,
    "usage under a vendor's name": events(TEXT, STOP | {"x_groq": {"usage": USAGE}}),
    "usage after the end": events(TEXT, STOP) + END + events({"usage": USAGE}),
    "usage in parts": events(
        {"usage": {"prompt_tokens": 9}}, TEXT, STOP | {"usage": {"completion_tokens": 2}}
    ),
    "usage, then zeros": events(TEXT, STOP | {"usage": USAGE}, {"usage": dict.fromkeys(USAGE, 0)}),
    "timings": events(TEXT, STOP | {"timings": {"cache_n": 5, "prompt_n": 4, "predicted_n": 2}}),
}


@pytest.mark.parametrize("content_type", ["text/event-stream", "application/json"])
@pytest.mark.parametrize("body", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_text_the_bill_and_a_finish(server, body, content_type):
    result = answered(server, body, content_type)
    assert (result.text, result.error) == ("Hi", None)
    assert result.whole.usage_metadata["total_tokens"] == 11
    assert result.whole.response_metadata["finish_reason"] == "stop"


@given(st.sampled_from(list(FORMS.values())), st.sets(st.integers(1, 300)))
def test_events_are_the_same_wherever_the_bytes_are_cut(body, cuts):
    def read(pieces):
        reader = EventReader()
        return [event for piece in [*filter(None, pieces), b""] for event in reader.feed(piece)]

    data = body.encode()
    whole = read([data])
    assert read(data[start:end] for start, end in pairwise([0, *sorted(cuts), None])) == whole
    assert whole and all(event is DONE or isinstance(event, dict) for event in whole)


def test_one_value_may_hold_several_calls(server):
    calls = [{"function": {"name": name, "arguments": "{}"}} for name in ("f", "g")]
    result = answered(server, json.dumps({"choices": [{"message": {"content": None, "tool_calls": calls}}]}))
    assert [call["name"] for call in result.whole.tool_calls] == ["f", "g"]


def test_with_no_finish_reason_a_full_limit_is_a_cut(server):
    result = answered(server, FORMS["no finish"], max_tokens=2)
    assert result.whole.response_metadata["finish_reason"] == "length"


@pytest.mark.parametrize(
    ("rest", "entry"),
    [
        ("", "cut_off"),
        ("event: error\ndata: overloaded\n\n" + END, "server"),
        (events({"choices": [{"delta": {}, "error": {"code": 502}}]}) + END, "server"),
        (events({"base_resp": {"status_code": 1008, "status_msg": "insufficient balance"}}) + END, "unpaid"),
    ],
)
def test_a_stream_that_breaks_off_is_never_whole(server, rest, entry):
    result = answered(server, events(TEXT) + rest)
    assert (result.text, result.error.key) == ("Hi", f"models.{entry}")


def test_thinking_parts_are_reasoning(server):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    server.script(Reply(raw=events(
        {"choices": [{"delta": {"content": [thought, {"type": "text", "text": "Hi"}]}}]}, STOP
    ).encode()))  # fmt: skip
    result = ask(hosted(server, "openai"))
    assert (result.reasoning, result.text) == ("Hm.", "Hi")


@pytest.mark.parametrize("expect_open", [False, True])
@pytest.mark.parametrize(
    ("sent", "reasoning", "text"),
    [
        ("a < b\n</think>\n\nso </think>", "a < b\n", "so </think>"),
        ("思考</think>回答", "思考", "回答"),
        ("<think>a</think>b", "a", "b"),
        (" plain <b>text</th", "", " plain <b>text</th"),
    ],
)
@settings(max_examples=30)
@given(cuts=st.sets(st.integers(1, 30)))
def test_a_wrong_guess_about_an_open_block_is_put_right(expect_open, sent, reasoning, text, cuts):
    assert split(sent, cuts, ThinkSplitter(expect_open)) == (reasoning, text)


@pytest.mark.parametrize(
    "sent", ["Write `</think>` there", "It ends with </think> and", "a <think>b</think>c"]
)
def test_talk_about_the_tag_stays_in_the_reply(sent):
    assert split(sent, range(len(sent)), ThinkSplitter()) == ("", sent)


def test_a_question_about_the_tag_is_answered_in_full(server):
    server.script(Reply("用</think>结束"))
    assert ask(hosted(server, "openai"), [HumanMessage("<think>怎么结束？")]).text == "用</think>结束"


def split(sent, cuts, splitter):
    for start, end in pairwise([0, *sorted(cuts), None]):
        if sent[start:end]:
            splitter.add(sent[start:end])
    splitter.end(whole=True)
    return splitter.reasoning.take(True), splitter.text.take(True)


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"total_tokens": 1610}, (100, 1510, None, None, 1500)),
        (
            {"total_tokens": 140, "completion_tokens_details": {"reasoning_tokens": 30}},
            (100, 40, None, None, 30),
        ),
        (
            {"total_tokens": 110, "completion_tokens_details": {"reasoning_tokens": 6}},
            (100, 10, None, None, 6),
        ),
        ({"completion_tokens": None, "total_tokens": 110}, (100, 10, None, None, None)),
        ({"prompt_tokens": "100", "completion_tokens": 10.0}, (100, 10, None, None, None)),
        ({"prompt_cache_hit_tokens": 64}, (100, 10, 64, None, None)),
        ({"prompt_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 70}}, (100, 10, 20, 70, None)),
        ({"cache_read_input_tokens": 20, "cache_creation_input_tokens": 70}, (100, 10, 20, 70, None)),
        ({"cache_read_input_tokens": 900, "cache_creation_input_tokens": 70}, (1070, 10, 900, 70, None)),
        ({"cache_read_input_tokens": 50, "total_tokens": 160}, (150, 10, 50, None, None)),
    ],
)
def test_no_billed_token_is_missed(more, expected):
    usage = read_usage({"prompt_tokens": 100, "completion_tokens": 10} | more, answered=True)
    cache = usage.get("input_token_details", {})
    reasoning = usage.get("output_token_details", {}).get("reasoning")
    figures = (
        usage["input_tokens"],
        usage["output_tokens"],
        cache.get("cache_read"),
        cache.get("cache_creation"),
    )
    assert (*figures, reasoning) == expected


@pytest.mark.parametrize(
    ("figures", "cost"),
    [
        ({"cost": 1.5e-7}, ("0.00000015", "USD")),
        ({"cost": 0}, ("0", "USD")),
        ({"cost": "0.3", "currency": "rmb"}, ("0.3", "CNY")),
        ({"cost": {"total_cost": 0.006}}, ("0.006", "USD")),
        ({"cost_in_usd_ticks": 25_000_000}, ("0.0025", "USD")),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, ("0.21", "USD")),
        ({"cost": 0.2, "cost_details": {"upstream_inference_cost": 0.2}}, ("0.2", "USD")),
        *[({"cost": odd}, None) for odd in (-1, "NaN", "1e999999", True, None, [1], 10**12)],
        ({"cost": 1, "currency": "credits"}, None),
    ],
)
def test_a_reported_cost_is_kept_if_it_can_be_true(figures, cost):
    assert read_cost(figures) == (cost and (Decimal(cost[0]), cost[1]))


def test_langchains_usage_callback_hears_the_bill(server):
    with get_usage_metadata_callback() as heard:
        ask(hosted(server))
    assert heard.usage_metadata["qwen-max"]["total_tokens"] == server.billed


def model_on(server, **fields):
    provider = hosted(server, "openai")
    asyncio.run(provider.ready())
    return provider.chat_model("qwen-max").model_copy(update=fields)


def new_output():
    return CallOutput(counters().get("qwen-max"))


def called(model, output=None):
    output = output or new_output()
    try:
        asyncio.run(stream_call(model, PromptInput(question=Message("user", "hi")), output, lambda: None))
    except ModelError as error:
        return output, error.key.removeprefix("models.")
    return output, None


def test_keep_alives_put_off_a_stall(server, monkeypatch):
    silences = Silences(monkeypatch, 10, when=lambda: server.requests)
    server.script(Reply("a b", keep_alive=b": working\n\n", ready=lambda _: silences.passed > 200))
    assert called(model_on(server, stall_seconds=50, stall_is_set=True))[1] is None


def test_a_server_nearby_may_take_long_over_its_first_word(server, monkeypatch):
    output = new_output()
    Silences(monkeypatch, 101, when=lambda: server.requests and not output.content)
    server.script(Reply("a b", pauses=2))
    assert called(model_on(server, stall_seconds=100, stall_is_set=False), output)[1] is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reply", "limits", "entry"),
    [
        ({"stall_after": 0}, {"stall_seconds": 0.3, "stall_is_set": True}, "stalled"),
        ({"stall_after": 1}, {"stall_seconds": 0.3, "stall_is_set": False}, "stalled"),
        ({"stall_after": 0}, {"stall_is_set": False, "deadline_seconds": 0.3}, "deadline"),
        ({"pauses": 10_000, "keep_alive": b":\n"}, {"deadline_seconds": 0.3}, "deadline"),
        ({"chunks": ["a"] * 100_000, "pace": 0.01}, {"deadline_seconds": 0.3}, "deadline"),
    ],
)
def test_a_real_silence_or_the_deadline_ends_a_call(server, reply, limits, entry):
    server.script(Reply("a b", **reply))
    assert called(model_on(server, **limits))[1] == entry


def test_a_call_knows_whether_a_server_has_its_request(server):
    server.script(Reply("a"), Reply(status=400))
    assert [called(model_on(server))[0].sent for _ in range(2)] == [True, False]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server.port = closed.getsockname()[1]
        assert not called(model_on(server))[0].sent


def test_a_kept_connection_that_the_server_has_closed_is_replaced(server):
    server.script(
        Reply(hang_up=True), Reply(raw=json.dumps(WHOLE).encode()), Reply(hang_up=True), Reply("ok")
    )

    async def run():
        provider = hosted(server, "openai")
        return [await stream(provider) for _ in range(3)]

    fresh, _, kept = asyncio.run(run())
    assert (fresh.error.key, kept.text) == ("models.unreachable", "ok")


@pytest.mark.parametrize("kind", ["dashscope", "tongyi", "openai"])
def test_an_image_reaches_a_model_that_sees(server, kind):
    picture = io.BytesIO()
    Image.new("RGB", (64, 96)).save(picture, "PNG")
    url = "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
    asked = HumanMessage([{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "hi"}])
    server.responder = lambda body: Reply("A black box")
    provider = hosted(server, kind, model="qwen3-vl-plus")
    assert [ask(provider, [asked]).text, ask(provider).text] == ["A black box"] * 2
    assert server.requests[0].input_tokens - server.requests[1].input_tokens == 2 * 3 + 2
    assert ask(hosted(server, kind, model="qwen-plus"), [asked]).error.key == "models.no_images"
