"""Calls and turns on servers that differ from OpenAI's protocol, with refusals in those servers' words."""

import json
from decimal import Decimal
from itertools import product

import pytest
from aiohttp import web
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from chatbot.errors import ModelError, ModerationError
from chatbot.models.catalogue import Catalogue
from chatbot.models.request_body import CallOptions, request_body
from tests.support.chats import Chats, is_summary, words
from tests.support.clocks import Silences
from tests.support.engines import catalogue
from tests.support.providers import TOOL, ask, hosted
from tests.support.standin import Reply, StandIn
from tests.support.standin_rules import count_input

SUM = ("calculator", '{"expression": "6*7"}')
SIGNATURE = {"google": {"thought_signature": "c2lnbmVk"}}
CALL = {"id": "call_1", "type": "function", "function": {"name": "calculate", "arguments": "{}"}}
ROUND = [
    SystemMessage("Be brief."),
    HumanMessage("q"),
    AIMessage("", additional_kwargs={"tool_calls": [CALL], "reasoning_content": "hm"}),
    ToolMessage("2", tool_call_id="call_1"),
]


def refuse(message, status=400):
    return Reply(status=status, code="invalid_request_error", message=message)


def on(chats, model="mystery", **settings):
    return chats(provider="openai", model=model, **settings)


def limit_of(body):
    return body.get("max_tokens") or body.get("max_completion_tokens")


def statuses(server):
    return [request.status for request in server.requests]


def calling(body):
    return [message for message in body["messages"] if message.get("tool_calls")]


def roles(body):
    return [message["role"] for message in body["messages"]]


REFUSALS = {
    "azure": (
        lambda body: "max_tokens" in body,
        "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
    ),
    "limit": (lambda body: limit_of(body) > 300, "<400> Range of max_tokens should be [1, 300]"),
    "limit, openai": (
        lambda body: limit_of(body) > 300,
        "max_tokens is too large: 500. This model supports at most 300 completion tokens.",
    ),
    "temperature": (
        lambda body: "temperature" in body,
        "Unsupported value: 'temperature' does not support 0.2. Only the default (1) is supported.",
    ),
    "temperature, kimi": (lambda body: "temperature" in body, "invalid temperature: only 1 is allowed"),
    "stream_options": (
        lambda body: "stream_options" in body,
        "Unrecognized request argument: stream_options",
    ),
    "stream": (lambda body: body.get("stream"), "Unsupported value: 'stream' does not support true."),
    "tool_choice": (lambda body: "tool_choice" in body, "tool_choice is not supported"),
    "tools need no effort": (
        lambda body: body.get("reasoning_effort") != "none",
        "Function tools with reasoning_effort are not supported for this model in /v1/chat/completions.",
    ),
    "system": (lambda body: "system" in roles(body), "System role not supported"),
    "system, o1": (
        lambda body: "system" in roles(body),
        "Unsupported value: 'messages[0].role' does not support 'system' with this model.",
    ),
    "system, gemma": (
        lambda body: roles(body)[0] != "user",
        "Developer instruction is not enabled for gemma",
    ),
    "system, developer": (
        lambda body: roles(body)[0] != "developer",
        "The 'system' role is not supported; use 'developer'.",
    ),
    "alternate": (lambda body: "system" in roles(body), "Conversation roles must alternate user/assistant"),
    "reasoning": (
        lambda body: calling(body)[0].get("reasoning_content") != "hm",
        "thinking is enabled but reasoning_content is missing in assistant tool call message at index 2",
    ),
    "ids": (
        lambda body: not calling(body)[0]["tool_calls"][0]["id"].isalnum(),
        "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9.",
    ),
    "empty": (lambda body: calling(body)[0]["content"] == "", "text content blocks must be non-empty"),
    "name": (
        lambda body: "name" not in body["messages"][-1],
        "function_response.name: Name cannot be empty.",
    ),
}


@pytest.mark.parametrize(("objects", "message"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_is_met_once_and_remembered(server, objects, message):
    server.responder = lambda body: refuse(message) if objects(body) else Reply("fine")
    provider = hosted(server, "openai", model="mystery")
    for _ in range(2):
        result = ask(provider, ROUND, tools=[TOOL], temperature=0.2, tool_choice="auto")
        assert (result.text, result.error) == ("fine", None)
    assert statuses(server) == [400, 200, 200]
    for request in server.requests:
        assert 0 < limit_of(request.body) <= 500
        assert "Be brief." in request.body["messages"][0]["content"]


def test_a_server_may_have_several_objections(server):
    rules = [REFUSALS[name] for name in ("azure", "temperature", "stream_options", "tools need no effort")]
    server.responder = lambda body: next(
        (refuse(said) for objects, said in rules if objects(body)), Reply("ok")
    )
    provider = hosted(server, "openai", model="mystery")
    assert [ask(provider, tools=[TOOL], temperature=0.2).text for _ in range(2)] == ["ok", "ok"]
    assert statuses(server) == [400] * 4 + [200] * 2


@pytest.mark.parametrize("message", [said for _, said in REFUSALS.values()], ids=REFUSALS)
def test_a_server_that_is_never_content_gets_one_retry_with_the_limit_and_teaches_nothing(server, message):
    server.responder = lambda body: refuse(message)
    provider = hosted(server, "openai", model="mystery")
    assert ask(provider, ROUND, tools=[TOOL], temperature=0.2, tool_choice="auto").error.rejected
    assert len(server.requests) <= (3 if "developer'" in message else 2)
    assert all(limit_of(request.body) for request in server.requests)
    server.script(Reply("fine"))
    ask(provider, ROUND, tools=[TOOL], temperature=0.2, tool_choice="auto")
    assert server.requests[-1].body == server.requests[0].body


@pytest.mark.parametrize(
    "said",
    [
        "Unexpected end of stream; contact support",
        "Unknown system error: see this message's id",
        "Too many consecutive failures",
        "GPU temperature alarm",
    ],
)
def test_a_passing_fault_teaches_nothing(server, said):
    server.script(Reply(status=500, message=said))
    assert ask(hosted(server, "openai"), ROUND, temperature=0.2).error.key == "models.server"


def test_a_templates_objection_may_come_as_a_fault_of_the_server(server):
    server.script(Reply(status=500, message="Jinja Exception: System role not supported"))
    assert ask(hosted(server, "openai"), ROUND).error is None


def test_one_visitors_odd_value_switches_no_field_off(server):
    server.script(refuse("temperature should be in the range [0, 1]"))
    assert ask(hosted(server, "openai"), temperature=1.9).error.key == "models.bad_request"
    assert len(server.requests) == 1


def test_a_validator_that_quotes_the_request_is_not_taken_at_the_visitors_word(server):
    detail = [
        {"type": "extra_forbidden", "loc": ["body", "stream_options"], "input": "temperature, rate limit"}
    ]
    server.script(Reply(status=422, raw=json.dumps({"detail": detail}).encode()))
    assert ask(hosted(server, "openai"), temperature=0.2).error is None
    assert server.requests[1].body.keys() == server.requests[0].body.keys() - {"stream_options"}


@pytest.mark.parametrize(("model", "refused"), [("deepseek-v4-pro", 0), ("kimi-k3", 0), ("mystery", 1)])
def test_reasoning_goes_back_in_its_turn_to_a_server_that_wants_it(chats, server, model, refused):
    def answer(body):
        if not all(message.get("reasoning_content") for message in calling(body)):
            return refuse("The `reasoning_content` in the thinking mode must be passed back to the API.")
        asked = body["messages"][-1]["role"] == "user"
        return Reply(reasoning="I need a sum.", tool_calls=[SUM]) if asked else Reply("42")

    server.responder = answer
    chat = on(chats, model, tools=True)
    assert [chat.send(text).answer for text in ("6*7?", "Again?")] == ["42", "42"]
    assert statuses(server).count(400) == refused
    assert [each["reasoning_content"] for each in calling(server.requests[-1].body)] == [" ", "I need a sum."]


def test_a_server_that_refuses_reasoning_gets_none(server):
    def answer(body):
        sent = any("reasoning_content" in message for message in body["messages"])
        return refuse("extra_forbidden: messages.2.reasoning_content", 422) if sent else Reply("fine")

    server.responder = answer
    assert ask(hosted(server, "openai", model="mystery"), ROUND).text == "fine"
    assert ask(hosted(server, "openai", model="deepseek-v4-pro"), ROUND).text == "fine"
    assert statuses(server) == [200, 422, 200]


def signed_call():
    function = {"name": SUM[0], "arguments": SUM[1]}
    block = {"type": "reasoning.text", "index": 0}
    return Reply(
        chunks=[
            {"reasoning_details": [block | {"text": "Multi"}]},
            {"reasoning_details": [block | {"text": "ply.", "signature": "abc"}]},
            {"tool_calls": [{"index": 0, "id": "a", "function": function}]},
            {"tool_calls": [{"index": 0, "extra_content": SIGNATURE, "novel": 7}]},
        ]
    )


def test_whatever_was_attached_to_a_call_goes_back_in_that_turn_alone(chats, server):
    server.script(signed_call(), Reply("42"))
    chat = on(chats, tools=True)
    assert chat.send("6*7?").answer == "42"
    chat.send("Thanks")
    (during,), (after,) = (calling(request.body) for request in server.requests[1:])
    assert during["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "Multiply.", "signature": "abc"}
    ]
    assert during["tool_calls"] == [after["tool_calls"][0] | {"extra_content": SIGNATURE, "novel": 7}]
    assert after.keys() == {"role", "content", "tool_calls"}
    assert after["tool_calls"][0].keys() == {"id", "type", "function"}


def test_a_server_may_want_earlier_turns_signatures_too(chats, server):
    def answer(body):
        signed = all("extra_content" in message["tool_calls"][0] for message in calling(body))
        return Reply("42") if signed else refuse("Function call is missing a thought_signature")

    server.script(signed_call())
    server.responder = answer
    chat = on(chats, tools=True)
    assert [chat.send(text).error for text in ("6*7?", "Thanks", "Bye")] == [None] * 3
    assert statuses(server) == [200, 200, 400, 200, 200]


def test_a_server_may_refuse_what_it_attached(chats, server):
    server.script(signed_call(), refuse("Unknown field: novel"), Reply("42"))
    assert on(chats, tools=True).send("6*7?").answer == "42"
    assert "novel" not in json.dumps(server.requests[-1].body)


def test_a_thinking_only_model_thinks_within_the_limit(server):
    only = "The value of the enable_thinking parameter is restricted to True."
    server.responder = lambda body: Reply("ok", reasoning="hm") if body["enable_thinking"] else refuse(only)
    provider = hosted(server, model="mystery")
    assert [ask(provider).text, ask(provider).text, ask(hosted(server, model="qwq-plus")).text] == ["ok"] * 3
    assert statuses(server) == [400, 200, 200, 200]
    assert {each.body["max_tokens"] + each.body["thinking_budget"] for each in server.requests[1:]} == {500}


def test_an_effort_that_is_refused_gives_way_to_the_least_on_offer(server):
    said = "Unsupported value: 'reasoning_effort' does not support 'none'. Supported: 'low' and 'high'."
    server.script(refuse(said))
    assert ask(hosted(server, "openai", model="gpt-5.2")).error is None
    assert [each.body["reasoning_effort"] for each in server.requests] == ["none", "low"]


def test_a_gateway_may_know_no_effort_at_all(server):
    server.script(refuse("Unrecognized request argument supplied: reasoning_effort"))
    assert ask(hosted(server, "openai", model="gpt-5.6"), tools=[TOOL]).error is None
    assert "reasoning_effort" not in server.requests[1].body


def astra(body):
    """It reasons always, and so calls no tool over the chat protocol."""
    if body.get("reasoning_effort") == "none":
        return refuse("Unsupported value: 'reasoning_effort' does not support 'none'. Use 'low' or 'high'.")
    return refuse(REFUSALS["tools need no effort"][1]) if "tools" in body else Reply("ok")


class WithResponses(StandIn):
    THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VjcmV0"}  # noqa: RUF012
    CALL = {"type": "function_call", "call_id": "call_a", "name": SUM[0], "arguments": SUM[1]}  # noqa: RUF012

    def routes(self):
        self.bodies = []
        return [*super().routes(), web.post("/v1/responses", self._respond)]

    async def _respond(self, request):
        self.bodies.append(body := await request.json())
        usage = {"input_tokens": 50, "output_tokens": 20, "output_tokens_details": {"reasoning_tokens": 15}}
        sent = [("output_item.done", {"output_index": 0, "item": self.THOUGHT})]
        ended = ("completed", {"response": {"usage": usage}})
        if body["input"][-1].get("content") == "Go on":
            cut = {"usage": usage, "incomplete_details": {"reason": "max_output_tokens"}}
            sent, ended = [("output_text.delta", {"delta": "And"})], ("incomplete", {"response": cut})
        elif "output" in body["input"][-1]:
            sent += [("output_text.delta", {"delta": each}) for each in "42"]
        else:
            sent.append(("output_item.done", {"output_index": 1, "item": self.CALL}))
        events = [{"type": f"response.{kind}", **more} for kind, more in [("created", {}), *sent, ended]]
        text = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
        return web.Response(text=text, content_type="text/event-stream")


@pytest.mark.parametrize(("model", "refused"), [("gpt-6-astra", 1), ("my-deployment", 2)])
def test_a_model_that_always_reasons_calls_tools_by_the_responses_protocol(model, refused):
    with WithResponses() as server, Chats(server) as chats:
        server.responder = astra
        chat = on(chats, model, tools=True, max_reply_tokens=700)
        last = chat.send("6*7?")
        assert (last.answer, last.error, last.totals.tokens) == ("42", None, 140)
        chat.send("Go on")
        assert (chat.history[-1].status, statuses(server)) == ("length", [400] * refused)
    _, second, third = server.bodies
    result = {"type": "function_call_output", "call_id": "call_a", "output": "42"}
    assert second["input"][1:] == [{"role": "user", "content": "6*7?"}, server.THOUGHT, server.CALL, result]
    assert server.THOUGHT not in third["input"]
    assert {(body["max_output_tokens"], body["store"]) for body in server.bodies} == {(700, False)}
    assert SUM[0] in [tool["name"] for tool in second["tools"]]


def test_a_model_with_no_way_to_call_tools_says_so(server):
    server.responder = astra
    provider = hosted(server, "openai", model="gpt-6-astra")
    assert (ask(provider, tools=[TOOL]).error.key, ask(provider).text) == ("models.no_tools", "ok")


@pytest.mark.parametrize(
    ("url", "model", "expected"),
    [
        ("https://api.openai.com/v1", "gpt-4o", {"max_completion_tokens": 50, "temperature": 0.2}),
        ("https://x.openai.azure.com/openai/v1", "mine", {"max_completion_tokens": 50, "temperature": 0.2}),
        ("https://api.openai.com/v1", "o3", {"max_completion_tokens": 50, "reasoning_effort": "low"}),
        (
            "https://gateway.test",
            "gpt-5.6",
            {"max_tokens": 50, "reasoning_effort": "none", "temperature": 0.2},
        ),
        ("https://api.moonshot.cn/v1", "kimi-k2.5", {"max_tokens": 50, "thinking": {"type": "disabled"}}),
        (
            "https://dashscope.aliyuncs.com/compatible-mode/v1",
            "glm-5.2",
            {"max_tokens": 50, "enable_thinking": False, "temperature": 0.2},
        ),
    ],
)
def test_known_servers_are_asked_rightly_the_first_time(url, model, expected):
    options = CallOptions(max_tokens=50, temperature=0.2, tools=[TOOL])
    body = request_body(model, [HumanMessage("q")], options, Catalogue().dialect(model, url))
    common = ("model", "messages", "stream", "stream_options", "tools")
    assert {name: value for name, value in body.items() if name not in common} == expected


def test_hidden_thinking_and_a_reported_cost_reach_the_ledger(chats, server):
    usage = {"prompt_tokens": 20, "completion_tokens": 3, "total_tokens": 1523, "cost": 0.0125}
    server.script(Reply("It is 42", usage=usage))
    totals = on(chats).send("6*7?").totals
    assert (totals.tokens, totals.costs) == (1523, {"USD": Decimal("0.0125")})


def test_reasoning_that_ends_with_a_lone_tag_is_kept_out_of_the_reply_and_later_prompts(chats, server):
    server.script(*[Reply(chunks=["Secret ", "plan.\n", "</th", "ink>\n\n", "Hello"], pace=0.05)] * 2)
    chat = on(chats)
    for _ in range(2):
        assert chat.send("Hi").answer == "Hello"
        assert (chat.history[-1].content, chat.history[-1].reasoning) == ("Hello", "Secret plan.\n")
    assert not any("Secret" in frame.answer for frame in chat.frames), "it is known the second time"
    assert "Secret" not in json.dumps(server.requests[1].body)


@pytest.mark.parametrize(
    ("finish", "status", "error"),
    [
        ("sensitive", "failed", ModerationError),
        ("SAFETY", "failed", ModerationError),
        ("network_error", "cut", ModelError),
        ("insufficient_system_resource", "cut", ModelError),
        ("model_length", "length", type(None)),
        ("MAX_TOKENS", "length", type(None)),
        ("eos_token", "done", type(None)),
        (None, "done", type(None)),
    ],
)
def test_a_finish_reason_is_stored_as_what_it_means_and_its_bill_is_kept(
    chats, server, finish, status, error
):
    server.script(Reply("Half of it", finish=finish, usage={"prompt_tokens": 70, "completion_tokens": 7}))
    chat = on(chats)
    last = chat.send("Hi")
    assert isinstance(last.error, error)
    assert (chat.history[-1].status, last.totals.tokens, len(server.requests)) == (status, 77, 1)


@pytest.mark.parametrize(
    "silence",
    [Reply("a", stall_after=0), Reply(status=504), Reply("a", cut_after=0), Reply(finish="network_error")],
)
def test_a_call_that_was_left_silent_is_bought_once(chats, server, monkeypatch, silence):
    server.responder = lambda body: silence
    Silences(monkeypatch, 101, when=lambda: silence.stall_after == 0 and server.requests)
    last = on(chats, stall_seconds=100).send("Hi")
    assert (len(server.requests), last.error.rejected) == (1, False)
    assert last.totals.input_tokens


@pytest.mark.parametrize(
    "end", [Reply(status=502), Reply(status=408), Reply(hang_up=True), Reply("a", error_after=0)]
)
def test_a_fault_after_a_long_silence_is_bought_once(chats, server, monkeypatch, end):
    chat = on(chats)
    chat.send("Hi")  # which leaves a connection to use again
    for module in ("base", "compatible"):
        monkeypatch.setattr(f"chatbot.models.{module}.AT_WORK_SECONDS", 0)
    server.responder = lambda body: end
    assert chat.send("Again").error.key == "models.gave_up"
    assert (len(server.requests), [call.status for call in chat.whole.calls]) == (2, ["done", "cut"])


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("", True),
        ("[models.m]\ndialect.bills_after_stop = false", False),
        ('[dialects.mine]\nbills_after_stop = false\n[hosts."127.0.0.1"]\ndialect = "mine"', False),
    ],
)
def test_the_owner_can_say_that_a_server_stops_billing_at_a_disconnect(chats, server, tmp_path, text, holds):
    server.script(Reply("a b c", cut_after=1))
    chat = chats(provider="openai", model="m", catalogue=catalogue(tmp_path, text))
    chat.send("Hi")
    assert bool(chat.whole.calls[0].held_tokens) == holds


def thinker(way):
    """It thinks for 2,500 tokens before any summary, within the reply limit."""

    def answer(body):
        if way == "always" and not body["enable_thinking"]:
            return refuse("The value of the enable_thinking parameter is restricted to True.")
        length = 2500 if is_summary(body) else 30
        if way == "open":
            return Reply(words(length, "hm") + "</think>They talked.")
        if way != "hidden":
            return Reply("They talked.", reasoning=words(length, "hm"))
        spent = min(length, limit_of(body))
        usage = {"prompt_tokens": count_input(body["messages"]), "completion_tokens": 3 * (spent == length)}
        usage["total_tokens"] = sum(usage.values()) + spent
        return Reply("They talked.", usage=usage) if spent == length else Reply(finish="length", usage=usage)

    return answer


@pytest.mark.parametrize(
    ("way", "seen_before"), [*product(["shown", "hidden", "always"], [True, False]), ("open", True)]
)
def test_a_model_that_thinks_unasked_still_summarises(chats, server, way, seen_before):
    server.responder = thinker(way)
    chat = chats(model="mystery") if way == "always" else on(chats)
    chat.fill([(words(300), words(300))] * 12)
    if seen_before:
        chat.send("Hello")
    assert chat.compact().error is None
    assert sum(is_summary(each.body) and each.status == 200 for each in server.requests) <= 2 - seen_before
    chat.send("And now?")
    assert "They talked." in server.requests[-1].body["messages"][0]["content"]
    assert "hm hm" not in json.dumps(server.requests[-1].body)


def test_endless_keep_alives_end_at_the_owners_deadline(chats, server, monkeypatch):
    server.responder = lambda body: Reply("a", pauses=100_000, keep_alive=b": working\n\n")
    silences = Silences(monkeypatch, 25, when=lambda: server.requests)
    last = on(chats, deadline_seconds=100).send("Hi")
    assert (len(server.requests), last.error.key) == (1, "models.deadline")
    assert silences.passed < 200
