"""The Python interface."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.language_models import GenericFakeChatModel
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
    server.script(Reply("one two three", pace=0.1))

    async def streamed():
        return "".join([piece async for piece in chain.astream(asked, CONFIG)])

    assert list(chain.stream(asked, CONFIG)) == ["one", " two", " three"]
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
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(chain.ainvoke({"user_input": "Count"}, CONFIG), 1))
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
