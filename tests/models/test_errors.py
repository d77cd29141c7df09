"""Every fault is one catalogue sentence that knows whether to try again and whether it cost anything."""

import json
import socket
import traceback
from string import Formatter

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from chatbot.errors import ModelGoneError, RetryableError, ServerTooLongError
from chatbot.locales import entries
from chatbot.models.catalogue import Catalogue
from tests.support.clocks import Silences
from tests.support.providers import KEY, ask, hosted
from tests.support.standin import Reply, StandIn

both = pytest.mark.parametrize("kind", ["dashscope", "tongyi"])
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def server():
    with StandIn(window=1000, key=KEY) as server:
        yield server


def facts(result):
    return (
        result.error.key.removeprefix("models."),
        isinstance(result.error, RetryableError),
        result.error.rejected,
    )


@both
@pytest.mark.parametrize(
    ("status", "code", "entry", "passing"),
    [
        (401, "invalid_api_key", "bad_key", False),
        (400, "Arrearage", "unpaid", False),
        (400, "data_inspection_failed", "moderation", False),
        (400, "DataInspectionFailed", "moderation", False),
        (403, "AllocationQuota.FreeTierOnly", "free_tier", False),
        (403, "AccessDenied", "forbidden", False),
        (404, "model_not_found", "unknown_model", False),
        (400, "model_not_found", "unknown_model", False),
        (429, "limit_requests", "rate_limited", True),
        (429, "limit_burst_rate", "rate_limited", True),
        (429, "insufficient_quota", "rate_limited", True),
        (429, "PrepaidBillOverdue", "unpaid", False),
        (429, "PostpaidBillOverdue", "unpaid", False),
        (429, "CommodityNotPurchased", "unpaid", False),
        (500, "InternalError", "server", True),
        (500, "RequestTimeOut", "server", True),
        (503, "ModelUnavailable", "server", True),
        (400, "InvalidParameter", "bad_request", False),
    ],
)
def test_each_refusal_is_named_and_not_retried(server, kind, status, code, entry, passing):
    server.script(Reply(status=status, code=code))
    assert facts(ask(hosted(server, kind))) == (entry, passing, True)
    assert len(server.requests) == 1


@both
def test_a_wrong_key_and_a_long_prompt(server, kind):
    assert facts(ask(hosted(server, kind, dashscope_api_key="wrong"))) == ("bad_key", False, True)
    assert facts(ask(hosted(server, kind), [HumanMessage("word " * 600)])) == ("too_long", False, True)


@pytest.mark.parametrize(
    ("status", "body", "entry"),
    [
        (400, {"error": {"code": "context_length_exceeded", "message": "Too many."}}, "too_long"),
        (
            400,
            {"object": "error", "message": "This model's maximum context length is 4096 tokens."},
            "too_long",
        ),
        (400, {"error": {"code": 400, "type": "exceed_context_size_error"}}, "too_long"),
        (500, {"error": {"message": "the request exceeds the available context size"}}, "too_long"),
        (429, {"error": {"code": "insufficient_quota"}}, "unpaid"),
        (400, {"error": "llama2 does not support tools"}, "no_tools"),
        (404, {"detail": "Not Found"}, "not_found"),
        (502, ["anything"], "server"),
        (200, {"error": {"code": "invalid_api_key"}}, "bad_key"),
        (504, "<html>Gateway Time-out</html>", "gave_up"),
        (200, {"choices": []}, "not_a_stream"),
    ],
)
def test_other_servers_words(server, status, body, entry):
    server.script(Reply(status=status, raw=json.dumps(body).encode(), headers=JSON))
    assert facts(ask(hosted(server, "openai", api_key=KEY)))[0] == entry


def test_a_retired_model_names_a_current_one(server):
    server.script(Reply(status=404, code="model_not_found"))
    error = ask(hosted(server, model="qwen-turbo")).error
    for language in ("en", "zh"):
        assert "qwen-turbo" in error.sentence(language)
        assert Catalogue().current_model in error.sentence(language)


@both
@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), ("Thu, 01 Jan 2015 00:00:00 GMT", 0), ("nan", None)]
)
def test_the_servers_wait_is_passed_on(server, kind, header, seconds):
    server.script(Reply(status=429, code="limit_requests", headers={"Retry-After": header}))
    assert ask(hosted(server, kind)).error.retry_after == seconds


@both
@pytest.mark.parametrize(
    ("fault", "text", "expected"),
    [
        ({"stall_after": 0}, "", ("stalled", False, False)),
        ({"stall_after": 2}, "a b", ("stalled", False, False)),
        ({"cut_after": 0}, "", ("cut_off", False, False)),
        ({"cut_after": 2}, "a b", ("cut_off", False, False)),
        ({"error_after": 0}, "", ("server", True, True)),
        ({"error_after": 2}, "a b", ("server", False, False)),
        ({"error_after": 2, "code": "data_inspection_failed"}, "a b", ("moderation", False, False)),
        ({"finish": "content_filter"}, "a b c", ("moderation", False, False)),
    ],
)
def test_a_broken_stream_gives_its_text_and_then_its_fault(server, monkeypatch, kind, fault, text, expected):
    server.script(Reply("a b c", **fault))
    monkeypatch.setattr("chatbot.models.http_response.MOST_REST_SECONDS", 0.05)
    stalls, heard = "stall_after" in fault, [""]
    Silences(monkeypatch, 101, when=lambda: stalls and server.requests and heard[-1] == text)
    provider = hosted(server, kind, stall_seconds=100, pace=0 if stalls else 3600)
    result = ask(provider, on_chunk=lambda so_far: heard.append(so_far.text))
    assert (result.text, facts(result)) == (text, expected)


@both
@pytest.mark.parametrize("content_type", ["text/html", "text/plain"])
def test_a_page_is_not_a_stream(server, kind, content_type):
    server.script(Reply(raw=b"<html>Welcome</html>", headers={"Content-Type": content_type}))
    assert facts(ask(hosted(server, kind))) == ("not_a_stream", False, True)


@pytest.mark.parametrize(
    "frame", [b"{broken", b"[1]", b'{"choices": [7]}', b'{"choices":[{"delta":{"content":5}}]}']
)
def test_nonsense_in_a_stream_is_still_a_model_error(server, frame):
    first = b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n'
    server.script(
        Reply(raw=first + b"data: " + frame + b"\n\n", headers={"Content-Type": "text/event-stream"})
    )
    result = ask(hosted(server))
    assert (result.text, result.error.rejected) == ("a", False)


@both
def test_a_refused_connection(server, kind):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        provider = hosted(server, kind, base_url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
        assert facts(ask(provider)) == ("unreachable", True, True)


@both
def test_a_redirect_is_not_followed(server, kind):
    with StandIn() as other:
        server.script(Reply(status=307, headers={"Location": other.url + "/chat/completions"}))
        assert facts(ask(hosted(server, kind))) == ("not_a_stream", False, True)
        assert other.requests == []


@both
def test_the_servers_words_reach_only_the_log_and_the_key_not_even_that(server, kind, caplog):
    server.script(Reply(status=400, code="Odd", message=f"account 4711 with {KEY}"))
    provider = hosted(server, kind)
    error = ask(provider).error
    assert "4711" not in "".join(traceback.format_exception(error)) + str(error.values)
    assert "account 4711 with [key]" in caplog.text
    assert KEY not in caplog.text + repr(provider.chat_model("qwen-max"))


CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}


@pytest.mark.parametrize(
    "messages",
    [
        [HumanMessage("")],
        [HumanMessage("q"), SystemMessage("s")],
        [HumanMessage("q"), ToolMessage("r", tool_call_id="c")],
        [HumanMessage("q"), AIMessage("", additional_kwargs={"tool_calls": [CALL]}), HumanMessage("q")],
    ],
)
def test_the_stand_in_refuses_what_the_service_would(server, messages):
    assert facts(ask(hosted(server), messages)) == ("bad_request", False, True)
    assert server.billed == 0


def test_both_languages_use_the_same_fields():
    for entry in entries("models").values():
        en, zh = ({part[1] for part in Formatter().parse(entry[key])} - {None} for key in ("en", "zh"))
        assert en == zh


@pytest.mark.parametrize(
    ("said", "window"),
    [
        ({"type": "exceed_context_size_error", "n_prompt_tokens": 2000, "n_ctx": 1024}, 1024),
        ("request (2000 tokens) exceeds the available context size (1024 tokens)", 1024),
        ("This model's maximum context length is 8,192 tokens. However, you requested 9000 tokens", 8192),
        ("Range of input length should be [1, 30720]", 30720),
        ("prompt is too long: 210000 tokens > 200000 maximum", 200_000),
        (
            "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
            1_048_576,
        ),
        ("Your request exceeded model token limit: 262144 (requested: 300000)", 262_144),
        ("Prompt contains 40000 tokens, too large for model with 32768 maximum context length", 32768),
        ("The model is loaded with context length of only 4096 tokens", 4096),
        ("The input (9000 tokens) is longer than the model's context length (8192 tokens).", 8192),
        ("Input tokens exceed the configured limit of 272000 tokens.", 272_000),
        ("`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000 `inputs` tokens", 4096),
        ("Current length is 9000 while limit is 8192", 8192),
        ("The prompt (length 5000) is longer than the maximum model length of 4096.", 4096),
        ("string too long. Expected a string with maximum length 1048576", None),
        ("Prompt 超长", None),
        ("input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000", 200_000),
        ("length of prompt_tokens (40000) must be less than max_seq_len (32768).", 32768),
        ("max_total_tokens (40000) must be less than or equal to max_seq_len (32768)", 32768),
        ("Requested tokens (5000) exceed context window of 4096", 4096),
        ("The number of tokens to keep from the initial prompt is greater than the context length", None),
        ("Total tokens of image and text exceed max message tokens.", None),
    ],
)
def test_too_long_in_any_words_gives_the_window_that_it_names(server, said, window):
    body = {"error": said if isinstance(said, dict) else {"message": said}}
    server.script(Reply(status=400, raw=json.dumps(body).encode(), headers=JSON))
    error = ask(hosted(server, "openai", api_key=KEY)).error
    assert (type(error), error.window, len(server.requests)) == (ServerTooLongError, window, 1)


@pytest.mark.parametrize(
    ("status", "said", "gone"),
    [
        (404, 'model "llama9" not found, try pulling it first', True),
        (400, "The model `old` has been decommissioned and is no longer supported.", True),
        (400, "Model Not Exist", True),
        (410, "Gone", True),
        (404, "404 page not found", False),
        (400, "`top_k` is deprecated for this model.", False),
    ],
)
def test_a_model_that_is_gone_is_told_from_a_wrong_address(server, status, said, gone):
    server.script(Reply(status=status, raw=said.encode()))
    assert isinstance(ask(hosted(server, "openai", api_key=KEY)).error, ModelGoneError) == gone
