"""The Python interface."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda

from chatbot import build_chain
from chatbot.errors import ChatError
from tests.support.apps import ROOT, until
from tests.support.chats import text_of
from tests.support.needs import lacking
from tests.support.standin import DEFAULT_TEXT, Reply

CONFIG = {"configurable": {"session_id": "user_123"}}


@pytest.fixture
def build(server, monkeypatch):
    monkeypatch.setenv("CHATBOT_BASE_URL", server.url)
    monkeypatch.setenv("CHATBOT_MODEL", "qwen-plus")
    built = []
    yield lambda **given: built.append(build_chain(**given)) or built[-1]
    for chain in built:
        chain.close()


@pytest.mark.slow
def test_the_documented_example_runs_without_gradio_or_warnings(build, server, chats):
    example = """
import sys
from chatbot import build_chain
from chatbot import count_tokens
from chatbot import format_tokens
chain = build_chain()
config = {"configurable": {"session_id": "user_123"}}
chain.invoke({"user_input": "我叫瑶瑶"}, config)
print(chain.invoke({"user_input": "我是谁？"}, config))
print(count_tokens([{"role": "user", "content": "你好"}], model="qwen-plus"), format_tokens(12345))
print("gradio" in sys.modules)
"""
    ran = subprocess.run(
        [sys.executable, "-W", "error::DeprecationWarning", "-c", example],
        capture_output=True,
        text=True,
        cwd=ROOT,
    )
    assert (ran.stdout.splitlines(), ran.stderr) == ([DEFAULT_TEXT, "9 12k", "False"], "")
    assert "我叫瑶瑶" in text_of(server.requests[-1])
    assert chats().other("user_123").now.totals.tokens == server.billed


def test_every_way_of_calling_works_from_any_loop_or_thread(build, server):
    chain, asked = build(), {"user_input": "Hello"}
    pieces = []
    server.script(Reply("one two three", ready=lambda sent: len(pieces) == sent))

    async def streamed():
        return "".join([piece async for piece in chain.astream(asked, CONFIG)])

    pieces.extend(chain.stream(asked, CONFIG))
    assert pieces == ["one", " two", " three"]
    assert asyncio.run(chain.ainvoke(asked, CONFIG)) == asyncio.run(streamed()) == DEFAULT_TEXT
    assert (chain | RunnableLambda(str.upper)).invoke(asked, CONFIG) == DEFAULT_TEXT.upper()
    assert chain.with_config(CONFIG).invoke(asked) == DEFAULT_TEXT
    assert len(server.requests[-1].body["messages"]) == 10
    with ThreadPoolExecutor() as pool:
        configs = [{"configurable": {"session_id": f"s{n}"}} for n in range(8)]
        assert set(pool.map(lambda config: chain.invoke(asked, config), configs)) == {DEFAULT_TEXT}


def test_leaving_a_stream_stops_and_records_the_turn(build, server, chats):
    server.script(*[Reply("one two", gate=(1, threading.Event()))] * 2)
    chain = build()
    stream = chain.stream({"user_input": "Count"}, CONFIG)
    assert next(stream) == "one"
    stream.close()

    async def cancelled():
        call = asyncio.create_task(chain.ainvoke({"user_input": "Count"}, CONFIG))
        await asyncio.to_thread(until, lambda: len(server.requests) == 2)
        call.cancel()
        await call

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancelled())
    stored = chats().other("user_123")
    until(lambda: [call.status for call in stored.now.calls] == ["stopped", "stopped"])


def test_faults_are_raised_with_their_sentence(build, server):
    chain = build()
    server.script(Reply(status=401, code="invalid_api_key"))
    with pytest.raises(ChatError, match="key"):
        chain.invoke({"user_input": "Hello"}, CONFIG)
    with pytest.raises(ValueError, match="session_id"):
        chain.invoke({"user_input": "Hello"})
    with pytest.raises(ValueError, match="user_input"):
        chain.invoke({"input": "Hello"}, CONFIG)


def test_tools_and_a_model_can_be_given(build, server, chats):
    def shout(text: str) -> str:
        """Upper-case the text."""
        return text.upper()

    server.script(Reply(tool_calls=[("shout", '{"text": "hey"}')]))
    build(model="qwen-max", tools=[shout]).invoke({"user_input": "Shout"}, CONFIG)
    assert (server.requests[-1].body["model"], server.requests[-1].body["messages"][-1]["content"]) == (
        "qwen-max",
        "HEY",
    )

    own = build(model=GenericFakeChatModel(messages=iter(["my own model"])))
    assert own.invoke({"user_input": "Hello"}, CONFIG) == "my own model"
    assert chats().other("user_123").now.calls[-1].output_tokens == 3


@pytest.mark.slow
def test_the_built_in_model_remembers_and_its_counts_are_the_engines(chats):
    from chatbot.service import Service

    chat = chats(
        provider="local", base_url=None, model="HuggingFaceTB/SmolLM2-135M-Instruct", max_reply_tokens=24
    )
    chat.do(Service.set_options, {"temperature": 0})
    if error := chat.send("Remember this: the code word is PINEAPPLE.").error:
        lacking(f"the built-in model ({error})")
    assert "pineapple" in chat.send("What is the code word?").answer.lower()
    assert [(call.source, call.counted_input) for call in chat.now.calls] == [
        ("billed", call.input_tokens) for call in chat.now.calls
    ]


@pytest.fixture
def hosted(build):
    return build()


def on(session_id, **options):
    return {"configurable": {"session_id": session_id, **options}}


def sent(server):
    return [(message["role"], message["content"]) for message in server.requests[-1].body["messages"]]


def test_a_prompt_with_examples_pipes_into_the_chain(hosted, server):
    prompt = ChatPromptTemplate(
        [("system", "Speak {tone}."), ("human", "2+2"), ("ai", "4"), ("human", "{q}")]
    )
    for question in ("3+3", "5+5"):
        assert (prompt | hosted).invoke({"tone": "softly", "q": question}, on("a")) == DEFAULT_TEXT
    assert [text for _, text in sent(server)] == ["Speak softly.", "2+2", "4", "3+3", DEFAULT_TEXT, "5+5"]
    with pytest.raises(ValueError, match="remembers other messages"):
        hosted.invoke([("human", "Never said"), ("ai", "No"), ("human", "So?")], on("a"))
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    "given", ["Hi", [HumanMessage("Hi")], [{"role": "user", "content": "Hi"}], [("human", "Hi")]]
)
def test_strings_and_message_lists_are_input(hosted, server, given):
    assert "".join(hosted.stream(given, on("a"))) == DEFAULT_TEXT
    assert sent(server)[1:] == [("user", "Hi")]


def test_options_apply_or_are_refused(hosted, server):
    hosted.bind(temperature=0.2).invoke("Hi", on("a", max_tokens=50, thread_id="another step's"))
    assert (server.requests[0].body["max_tokens"], server.requests[0].body["temperature"]) == (50, 0.2)
    for refused in (
        lambda: hosted.invoke("Hi", on("a", model="gpt-4o")),
        lambda: hosted.invoke("Hi", on("a"), top_p=1),
    ):
        with pytest.raises(ChatError):
            refused()
    assert len(server.requests) == 1


@pytest.mark.parametrize("awaited", [False, True])
def test_a_batch_takes_each_sessions_inputs_in_order(hosted, server, awaited):
    server.responder = lambda body: Reply(
        f"{len(body['messages']) // 2}{body['messages'][-1]['content']}", pace=0.01
    )
    inputs, configs = ["a", "b", "", "c", "d", "e"], [on(name) for name in "xyxxyx"]
    batch = (hosted.abatch if awaited else hosted.batch)(inputs, configs, return_exceptions=True)
    answers = asyncio.run(batch) if awaited else batch
    assert isinstance(answers.pop(2), ChatError)
    assert answers == ["1a", "1b", "2c", "2d", "3e"]


def test_langchains_usage_callback_and_the_ledger_equal_the_bill(hosted, server):
    with get_usage_metadata_callback() as callback:
        hosted.invoke("One", on("a"))
        hosted.invoke("Two", on("a"))
    assert callback.usage_metadata["qwen-plus"]["total_tokens"] == server.billed
    assert sum(call["input_tokens"] + call["output_tokens"] for call in hosted.usage("a")) == server.billed
