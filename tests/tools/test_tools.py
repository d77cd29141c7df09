"""The tool loop: calls are run, counted and bounded, and never parted from their results."""

import json
import threading
from datetime import UTC, datetime
from itertools import count

import pytest

from chatbot.service import Service
from chatbot.tools.tool import from_langchain
from chatbot.ui.views.tools import tool_folds, tool_results
from tests.support.apps import until
from tests.support.chats import is_summary, text_of
from tests.support.standin import Reply
from tests.support.tools import calling, dump, hang, result

EXTRA = [from_langchain(dump), from_langchain(hang)]


def test_tools_are_off_by_default_and_their_cost_is_known(chats, server):
    chat = chats()
    without, cost = chat.preview("hi").tokens, chat.now.config.schema_tokens
    chat.other().send("hi")
    chat.do(Service.set_options, {"tools": True})
    chat.send("hi")
    assert "tools" not in server.requests[0].body
    assert server.requests[1].input_tokens == without + cost == chat.now.calls[0].counted_input


@pytest.mark.parametrize("provider", ["dashscope", "openai", "tongyi"])
def test_a_call_is_run_on_every_hosted_provider(chats, server, provider):
    url = server.native_url if provider == "tongyi" else server.url
    chat = chats(tools=True, provider=provider, model="qwen-plus", base_url=url)
    server.script(calling("calculator", expression="2^10"), Reply("It is 1024."))
    assert chat.send("2^10?").answer == "It is 1024."
    assert result(server) == "1024"
    assert chat.said == ["2^10?", "It is 1024."]
    assert [(c.purpose, c.counted_input) for c in chat.now.calls] == [
        ("reply", server.requests[0].input_tokens),
        ("tool", server.requests[1].input_tokens),
    ]


def test_rounds_add_up_in_the_total_but_not_in_the_context(chats, server):
    chat = chats(tools=True)
    for size in (1000, 1100, 1200):
        reply = Reply("Done.") if size == 1200 else calling("current_time")
        reply.usage = {"prompt_tokens": size, "completion_tokens": 10}
        server.script(reply)
    last = chat.send("What time is it?")
    assert (last.totals.tokens, last.spent.input_tokens) == (3330, 3300)
    assert 1200 <= last.context.tokens <= 1220
    assert result(server).startswith(str(datetime.now(UTC).year))


def test_deltas_with_nulls_are_assembled(chats, server):
    def delta(**given):
        return {"tool_calls": [{"index": 0, "id": None, "type": None, "function": given}]}

    parts = [
        delta(name="calculator", arguments=None),
        delta(arguments='{"expression"'),
        delta(name=None, arguments=':"6*7"}'),
    ]
    server.script(Reply(chunks=parts, finish="tool_calls"))
    assert chats(tools=True).send("6*7?").error is None
    assert result(server) == "42"


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (("calculator", '{"expression": "1/0"}'), "zero"),
        (("calculator", "{}"), "expression is missing"),
        (("calculator", '{"expression": '), "not a JSON object"),
        (("current_time", '{"timezone": "Mars/Olympus"}'), "Mars/Olympus"),
        (("dump", '{"size": "many"}'), "size"),
        (("teleport", "{}"), "no tool named teleport"),
    ],
)
def test_a_tools_error_goes_back_to_the_model(chats, server, call, says):
    server.script(Reply(tool_calls=[call]))
    assert chats(EXTRA, tools=True).send("Go").error is None
    assert result(server).startswith("Error") and says in result(server)
    json.loads(server.requests[-1].body["messages"][-2]["tool_calls"][0]["function"]["arguments"])


def test_every_tool_has_a_time_limit(chats, server):
    server.script(calling("hang"), Reply("Never mind."))
    assert chats(EXTRA, tools=True, tool_seconds=0.05).send("Go").answer == "Never mind."
    assert result(server) == "Error: the tool timed out: it gave no answer in 0.05 s"


def test_blocking_tools_that_hang_hold_up_no_other(chats, server):
    released = threading.Event()

    def block() -> str:
        """Wait to be released."""
        return str(released.wait())

    tools = [from_langchain(block), *EXTRA]
    try:
        most_in_a_pool = [("block", "{}")] * 32
        server.script(Reply(tool_calls=most_in_a_pool), Reply("Never mind."))
        assert chats(tools, tools=True, tool_seconds=0.2).send("Go").answer == "Never mind."
        server.script(calling("dump", size=2), Reply("Done."))
        chats(tools, tools=True, tool_seconds=20).send("Go")
        assert result(server) == "data data"
    finally:
        released.set()


def test_each_fold_has_its_own_result_when_a_server_reuses_an_id(chats, server):
    for expression in ("6*7", "1/0", "2+3"):
        function = {"name": "calculator", "arguments": json.dumps({"expression": expression})}
        call = {"index": 0, "id": "call_0", "type": "function", "function": function}
        server.script(Reply(chunks=[{"tool_calls": [call]}], finish="tool_calls"))
    chat = chats(tools=True)
    assert chat.send("Go").error is None
    shown = chat.now.messages
    folds = [fold for message in shown for fold in tool_folds(message, tool_results(message, shown), "en")]
    assert [fold["content"][0]["text"].split("→ ")[1][:2] for fold in folds] == ["42", "Er", "5<"]
    assert ["failed" in fold["metadata"]["title"] for fold in folds] == [False, True, False]


def test_search_finds_this_conversation_only(chats, server):
    chat = chats(tools=True)
    chat.other().send("My parrot is called Secret.")
    chat.send("My parrot is called Kiwi.")
    server.script(calling("search_conversation", query="parrot"))
    chat.send("Look it up")
    assert "Kiwi" in result(server) and "Secret" not in result(server)


def test_stop_leaves_no_call_without_a_result(chats, server):
    chat = chats(EXTRA, tools=True)
    server.script(Reply(tool_calls=[("calculator", '{"expression":"1+1"}'), ("hang", "{}")]))
    chat.begin("Go")
    until(lambda: chat.frames and chat.frames[-1].phase == "tools")
    chat.stop()
    assert chat.send("Go on").error is None
    results = [m["content"] for m in server.requests[-1].body["messages"] if m["role"] == "tool"]
    assert len(results) == 2 and "stopped" in results[1]


@pytest.mark.parametrize("memory", ["summary", "window"])
@pytest.mark.parametrize(("parallel", "rounds"), [(1, 20), (6, 8)])
def test_large_rounds_fit_and_every_request_holds_the_question(chats, server, parallel, rounds, memory):
    server.window = 4096
    made = count()

    def respond(body):
        if is_summary(body):
            return Reply("So far: data.")
        return (
            Reply(tool_calls=[("dump", '{"size": 9000}')] * parallel)
            if next(made) < rounds
            else Reply("Done.")
        )

    server.responder = respond
    chat = chats(EXTRA, tools=True, context_window_tokens=4096, memory=memory)
    assert chat.send("THE QUESTION").answer == "Done."
    assert chat.send("And then?").error is None
    assert {record.status for record in server.requests} == {200}  # the server also checks each call's result
    for record in server.requests[:-1]:
        assert "THE QUESTION" in text_of(record)
        assert is_summary(record.body) or text_of(record).startswith("You are a helpful assistant.")
    assert any(mark.rounds for mark in chat.now.compactions)
    assert chat.now.totals.tokens == server.billed


@pytest.mark.parametrize(("settings", "before"), [({}, 5), ({"loop_trigger_tokens": 1_200}, 3)])
def test_the_loop_is_compacted_after_so_many_rounds_or_tokens(chats, server, settings, before):
    server.script(*[calling("dump", size=300)] * before, Reply("Gist."), Reply("Done."))
    chat = chats(EXTRA, tools=True, **settings)
    assert chat.send("Go").answer == "Done."
    assert [call.purpose for call in chat.now.calls][before:] == ["summary", "tool"]
    mark = chat.now.compactions[0]
    contexts = [frame.context.tokens for frame in chat.frames]
    assert contexts.index(mark.tokens_before) < len(contexts) - contexts[::-1].index(mark.tokens_after)


def test_rounds_are_bounded(chats, server):
    server.responder = lambda body: calling("current_time")
    chat = chats(tools=True, max_tool_rounds=3)
    assert chat.send("Loop").error.key == "service.too_many_rounds"
    assert ["tools" in record.body for record in server.requests] == [True, True, True, False]
    server.script(Reply("Fine."))
    assert chat.send("Again").error is None
