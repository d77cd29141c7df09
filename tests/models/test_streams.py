"""What hosted models are sent, and what comes back from them."""

import asyncio
import json
import random
import subprocess
import sys
import threading
from contextlib import aclosing
from itertools import pairwise

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from chatbot.models.request_body import CallOptions
from tests.support.providers import KEY, PROMPT, TOOL, ask, hosted, provider_with, stream, until
from tests.support.standin import Reply, StandIn

both = pytest.mark.parametrize("kind", ["dashscope", "tongyi"])


@pytest.fixture
def server():
    with StandIn() as server:
        yield server


@both
def test_a_reply_has_its_text_reasoning_usage_and_one_finish(server, kind):
    server.script(Reply("你好, world", reasoning="Let me think.", pace=0.002))
    result = ask(hosted(server, kind), thinking_budget=100, temperature=0.0)
    request = server.requests[0]
    assert (result.text, result.reasoning, result.error) == ("你好, world", "Let me think.", None)
    assert [chunk.usage_metadata for chunk in result.chunks if chunk.usage_metadata] == [
        {
            "input_tokens": request.input_tokens,
            "output_tokens": request.output_tokens,
            "total_tokens": server.billed,
            "output_token_details": {"reasoning": 4},
        }
    ]
    assert result.whole.response_metadata["finish_reason"] == "stop"
    sent = {"max_tokens": 500, "enable_thinking": True, "thinking_budget": 100, "temperature": 0.0}
    assert request.body.items() >= sent.items()
    assert request.headers["Authorization"] == f"Bearer {KEY}"


@both
def test_thinking_is_switched_off_in_so_many_words_and_the_limit_holds(server, kind):
    server.script(Reply("one two three four"))
    result = ask(hosted(server, kind), max_tokens=2)
    assert (result.text, result.whole.response_metadata["finish_reason"]) == ("one two", "length")
    assert server.requests[0].body["enable_thinking"] is False
    assert not {"thinking_budget", "temperature", "tools"} & server.requests[0].body.keys()


def test_another_server_gets_no_dashscope_field_and_nothing_from_the_environment(server, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "DASHSCOPE_API_KEY"):
        monkeypatch.setenv(name, "secret")
    ask(hosted(server, "openai"), thinking_budget=100)
    ask(hosted(server, "openai", api_key="its-own", base_url=server.url + "/"))
    keyless, keyed = server.requests
    assert keyless.body.keys() == {"model", "messages", "stream", "stream_options", "max_tokens"}
    assert keyless.body["max_tokens"] == 600
    assert "secret" not in str(keyless.headers)
    assert keyed.headers["Authorization"] == "Bearer its-own"


def test_openai_itself_gets_its_own_name_for_the_limit():
    model = provider_with(provider="openai", api_key="key", model="gpt-5").chat_model("gpt-5")
    body = model.body([HumanMessage("hi")], CallOptions(max_tokens=50))
    assert (body["max_completion_tokens"], "max_tokens" in body) == (50, False)


def test_a_provider_describes_itself_before_anything_is_loaded():
    provider = provider_with(
        provider="dashscope",
        dashscope_api_key=KEY,
        region="singapore",
        model="qwen-plus",
        models="a,qwen-plus",
    )
    assert provider.url == "https://dashscope-intl.aliyuncs.com/compatible-mode/v1"
    assert (provider.names, provider.region) == (("qwen-plus", "a"), "singapore")
    assert provider.status().state == "ready"


def test_opening_a_provider_imports_nothing_heavy():
    code = "import sys, chatbot.models.provider; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"langchain_core", "aiohttp", "dashscope", "mistralrs", "huggingface_hub"} & set(
        loaded.split()
    )


@both
def test_tool_calls_are_assembled_and_go_back_verbatim(server, kind):
    provider = hosted(server, kind)
    server.script(Reply(tool_calls=[("calculate", '{"sum":"1+1"}'), ("calculate", "")], pace=0.003))
    result = ask(provider, tools=[TOOL])
    assert [(c["name"], c["args"], c["id"]) for c in result.whole.tool_call_chunks] == [
        ("calculate", '{"sum":"1+1"}', "call_1_0"),
        ("calculate", "{}", "call_1_1"),
    ]
    calls = [{"id": "c", "type": "function", "function": {"name": "calculate", "arguments": '{"sum" :"一"}'}}]
    earlier = AIMessage("", additional_kwargs={"tool_calls": calls, "reasoning_content": "not sent"})
    messages = [SystemMessage("s"), HumanMessage("q"), earlier, ToolMessage("2", tool_call_id="c")]
    assert ask(provider, messages, tools=[TOOL]).error is None
    assert server.requests[1].body["tools"] == [TOOL]
    assert server.requests[1].body["messages"][2:] == [
        {"role": "assistant", "content": "", "tool_calls": calls},
        {"role": "tool", "content": "2", "tool_call_id": "c"},
    ]


def part(name=None, arguments=None, **fields):
    return {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}


@pytest.mark.parametrize(
    "deltas",
    [
        [part("f", '{"a"', index=0, id="x"), part("f", ":1}", index=0, id="x"), part("gh", index=1, id="y")],
        [part("f", '{"a":1}', id="x"), part("gh", "{}", id="y")],
        [part("f", {"a": 1}, index=0, id="x"), part("gh", "{}", index=0, id="y")],
        [part("f", '{"a":1}', index=0, id="x"), part("gh", "{}", index=1, id="x")],
        [part("f", index=3), part("g", index=4), part(None, '{"a":1}', index=3), part("h", "{}", index=4)],
        [part("f", '{"a":', index=0, id="x"), part("", "1}", index=0, id="z"), part("gh", index=1, id=None)],
    ],
)
def test_every_spelling_of_two_calls_gives_two_calls(server, deltas):
    server.script(Reply(chunks=deltas, pace=0.003))
    calls = ask(hosted(server)).whole.tool_calls
    assert [(call["name"], call["args"]) for call in calls] == [("f", {"a": 1}), ("gh", {})]
    assert len({call["id"] for call in calls if call["id"]}) == 2


def test_long_arguments_arrive_whole_in_few_chunks(server):
    arguments = json.dumps({"text": "word " * 6000})
    pieces = [part(None, arguments[at : at + 100], index=0) for at in range(0, len(arguments), 100)]
    server.script(Reply(chunks=[part("f", index=0, id="x"), *pieces], pace=0.001))
    result = ask(hosted(server))
    assert result.whole.tool_call_chunks[0]["args"] == arguments
    assert len(result.chunks) < 35


@pytest.mark.parametrize(
    ("sent", "reasoning", "text"),
    [
        ("\n<think>a < b</thin>k</think>\n\nso <think>x</think>", "a < b</thin>k", "so <think>x</think>"),
        ("<think>never ends</th", "never ends</th", ""),
        (" <thinker> stays", "", " <thinker> stays"),
        ("<thi", "", "<thi"),
        ("a \ud83d\ude00 b \ud83d c \ude00\ud83d", "", "a 😀 b \ufffd c \ufffd\ufffd"),
    ],
)
def test_text_is_the_same_wherever_it_is_split(server, sent, reasoning, text):
    provider, chance = hosted(server, "openai"), random.Random(1)
    for count in (0, 1, 2, 3, len(sent) - 1):
        cuts = [0, *sorted(chance.sample(range(1, len(sent)), count)), len(sent)]
        chunks = [{"content": sent[start:end]} for start, end in pairwise(cuts)]
        server.script(Reply(chunks=chunks, pace=0.002))
        result = ask(provider)
        assert (result.reasoning, result.text) == (reasoning, text)


def test_events_may_be_long_and_framed_in_any_legal_way(server):
    deltas = [{"reasoning": "hm"}, {"content": "长\u2028" * 200_000}]
    events = [json.dumps({"choices": [{"delta": delta}]}, ensure_ascii=False) for delta in deltas]
    body = f": ping\r\n\r\ndata:{events[0]}\r\n\r\nevent: message\ndata: {events[1]}\n\n"
    server.script(Reply(raw=(body + 'data: {"choices": [{"finish_reason": "stop"}]}').encode()))
    result = ask(hosted(server, "openai"))
    assert (result.reasoning, result.text, result.error) == ("hm", deltas[1]["content"], None)


@pytest.mark.parametrize(
    "usage",
    [
        None,
        {"prompt_tokens": 0, "completion_tokens": 0},
        {"prompt_tokens": 9, "completion_tokens": 0},
        {"prompt_tokens": 9, "completion_tokens": -1},
        {"prompt_tokens": "9", "completion_tokens": None},
        {"prompt_tokens": 10**30, "completion_tokens": 1},
    ],
)
def test_unsound_usage_is_no_usage(server, usage):
    server.script(Reply("hello", usage=usage))
    result = ask(hosted(server))
    assert (result.text, result.error, result.whole.usage_metadata) == ("hello", None, None)


def test_cached_tokens_are_part_of_the_input(server):
    usage = {"prompt_tokens": 1000, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 900}}
    server.script(Reply("hello", usage=usage))
    usage = ask(hosted(server)).whole.usage_metadata
    assert (usage["input_tokens"], usage["input_token_details"]) == (1000, {"cache_read": 900})


@both
def test_the_first_and_last_chunks_do_not_wait_for_the_pace(server, kind):
    gate = threading.Event()
    server.script(Reply("a b c d e f", gate=(1, gate), pace=0.002))
    result = ask(hosted(server, kind, pace=3600), on_chunk=lambda _: gate.set())
    assert [chunk.content for chunk in result.chunks] == ["a", " b c d e f"]


@both
def test_gathered_text_goes_out_while_the_server_pauses(server, kind):
    gate = threading.Event()
    server.script(Reply("a b c d", gate=(3, gate), pace=0.005))
    result = ask(hosted(server, kind, pace=0.05), on_chunk=lambda seen: seen.text == "a b c" and gate.set())
    assert result.text == "a b c d"


@pytest.mark.parametrize(("kind", "stall_after"), [("dashscope", 1), ("tongyi", None)])
def test_a_cancel_closes_the_connection(server, kind, stall_after):
    server.script(Reply(chunks=[{"content": "a"}] * 10_000, stall_after=stall_after, pace=0.05))

    async def run():
        seen = asyncio.Event()
        task = asyncio.create_task(stream(hosted(server, kind), on_chunk=lambda _: seen.set()))
        await seen.wait()
        task.cancel()
        await until(lambda: server.requests[0].disconnected)
        assert task.cancelled()

    asyncio.run(run())


def test_leaving_the_stream_closes_the_connection(server):
    server.script(Reply("a b", stall_after=1))

    async def run():
        chain = PROMPT | hosted(server).chat_model("qwen-max").bind(max_tokens=9)
        async with aclosing(chain.astream({"history": [HumanMessage("hi")]})) as chunks:
            assert (await anext(chunks)).content == "a"
        await until(lambda: server.requests[0].disconnected)

    asyncio.run(run())


@pytest.mark.parametrize(("kind", "count"), [("dashscope", 150), ("tongyi", 40)])
def test_visitors_do_not_wait_for_each_other(server, kind, count):
    gate = threading.Event()
    server.responder = lambda body: Reply("a b", gate=(1, gate))

    async def run():
        provider = hosted(server, kind)
        calls = asyncio.gather(*(stream(provider) for _ in range(count)))
        await until(lambda: len(server.requests) == count)
        gate.set()
        assert [result.text for result in await calls] == ["a b"] * count
        await provider.close()

    asyncio.run(run())


def test_a_model_also_works_by_itself(server):
    server.script(Reply(tool_calls=[("calculate", '{"sum": "2"}')]))
    answer = hosted(server).chat_model("qwen-max").bind_tools([TOOL]).invoke("hi")
    assert answer.tool_calls[0]["args"] == {"sum": "2"}


def test_in_a_crowd_a_stream_is_read_in_batches_whole_twice_over(server):
    provider = hosted(server, pace=0.3)
    server.responder = lambda body: Reply(chunks=[f"{number} " for number in range(40)], pace=0.01)

    async def twice():
        return [await stream(provider) for _ in range(2)]

    for result in asyncio.run(twice()):
        assert result.text.split() == [str(number) for number in range(40)]
        assert result.whole.usage_metadata["output_tokens"] == server.requests[0].output_tokens
