"""The built-in model: the real engine with a small real model, its download, and its queue."""

import asyncio
import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import threading

import pytest
from aiohttp import web
from huggingface_hub import constants
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from chatbot.errors import ChatError
from chatbot.models import download
from chatbot.models.built_in import BUILT_IN_MODELS
from chatbot.models.request_body import to_openai
from chatbot.service import Service
from tests.support import tiny_qwen
from tests.support.apps import ROOT, free_port
from tests.support.needs import lacking
from tests.support.providers import TOOL, ask, provider_with, stream, until
from tests.support.standin import StandIn

pytestmark = pytest.mark.slow

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FIRST, SECOND = BUILT_IN_MODELS


@pytest.fixture(scope="module")
def real():
    provider = provider_with(provider="local", model=SMALL)
    try:
        asyncio.run(provider.ready())
    except ChatError as error:
        lacking(f"the model {SMALL} ({error})")
    yield provider
    asyncio.run(provider.close())


@pytest.fixture
def folder(real):
    return download.on_disk(SMALL)


def test_local_counts_equal_the_engines_over_ten_turns(real):
    questions = ["Hi!", "我叫瑶瑶。", " 2 + 2 = ?\n\n", "😀 café", "def f():\n\treturn 1", "Name a fruit."]
    questions += ["<b>bold</b>", "Привет", "1234567", "Bye."]
    messages = [SystemMessage("You are a helpful assistant.")]
    for question in questions:
        messages.append(HumanMessage(question))
        result = ask(real, messages, max_tokens=8, temperature=0.0)
        counted = real.counter(SMALL).request([to_openai(message) for message in messages], [], False)
        assert result.whole.usage_metadata["input_tokens"] == counted
        assert result.whole.response_metadata["finish_reason"] in ("stop", "length")
        messages.append(AIMessage(result.text))
    assert (
        real.names,
        real.status().state,
        real.profile(SMALL).free,
        real.profile(SMALL).default_window,
    ) == (
        (SMALL,),
        "ready",
        True,
        4096,
    )


def test_a_prompt_beyond_the_model_is_too_long(real):
    assert ask(real, [HumanMessage("word " * 9000)]).error.key == "models.too_long"


def test_earlier_calls_reach_the_engine(real):
    call = {"id": "c", "type": "function", "function": {"name": "calculate", "arguments": '{"sum": "6*7"}'}}
    written = '<tool_call>\n{"name": "calculate", "arguments": {"sum": "6*7"}}\n</tool_call>'
    results = [
        ask(
            real,
            [HumanMessage("6*7?"), earlier, ToolMessage("42", tool_call_id="c")],
            max_tokens=1,
            tools=[TOOL],
        )
        for earlier in (AIMessage("", additional_kwargs={"tool_calls": [call]}), AIMessage(written))
    ]
    assert results[0].whole.usage_metadata == results[1].whole.usage_metadata


TOOL_TEMPLATE = (
    "{% if tools %}<|im_start|>system\n<tools>{% for tool in tools %}{{ tool | tojson }}{% endfor %}</tools>"
    " Call one with <tool_call></tool_call>.<|im_end|>\n{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def test_a_call_that_the_model_writes_comes_out_as_a_tool_call(folder, tmp_path):
    """SmolLM2 was not taught tools, but with a template that has them it repeats a call it has seen."""
    for file in folder.iterdir():
        shutil.copy(file, tmp_path)
    config = json.loads((folder / "tokenizer_config.json").read_bytes())
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": TOOL_TEMPLATE}))
    call = {"id": "c", "type": "function", "function": {"name": "calculate", "arguments": '{"sum": "6*7"}'}}
    seen = [HumanMessage("6*7"), AIMessage("", additional_kwargs={"tool_calls": [call]})]
    provider = provider_with(provider="local", model=str(tmp_path))
    result = ask(provider, [*seen * 3, seen[0]], max_tokens=60, temperature=0.0, tools=[TOOL])
    assert [(call["name"], call["args"]) for call in result.whole.tool_calls] == [
        ("calculate", {"sum": "6*7"})
    ]
    assert "tool_call" not in result.text


def test_qwen3s_architecture_and_template_run_with_thinking_on_and_off(chats, folder, tmp_path):
    model = tiny_qwen.write(tmp_path / "Qwen3-tiny", folder)
    chat = chats(provider="local", base_url=None, model=str(model), max_reply_tokens=6)
    for thinking, tools in ((False, False), (True, False), (False, True), (True, True)):
        chat.do(Service.set_options, {"thinking": thinking, "tools": tools, "temperature": 0})
        assert chat.send("你好, what is 2+2?").error is None
        call = chat.now.calls[-1]
        assert (call.source, call.input_tokens) == ("billed", call.counted_input)
        assert call.output_tokens == (12 if thinking else 6)
    # So the bills show that the engine was told: with thinking off, the template adds an empty think block.
    counter = chat.now.config.counter
    assert counter.overhead(["user"], (), False) > counter.overhead(["user"], (), True)


@pytest.mark.parametrize("broken", ["model.safetensors", "config.json"])
def test_the_second_model_takes_over_when_the_first_cannot_be_loaded(
    chats, folder, tmp_path, monkeypatch, broken
):
    first, second = (tiny_qwen.write(tmp_path / name, folder) for name in ("first", "second"))
    (first / broken).write_text("{}")
    monkeypatch.setattr("chatbot.models.built_in.BUILT_IN_MODELS", (str(first), str(second)))
    chat = chats(provider="local", base_url=None, max_reply_tokens=4)
    chat.do(Service.set_options, {"temperature": 0})
    shown = chat.do(Service.exact_request, "Hi")  # which may come before any weights
    assert (shown["max_tokens"], shown["enable_thinking"]) == (4, False)
    assert chat.send("Hi").error is None
    assert (chat.now.calls[0].model, chat.service.info().status.state) == ("second", "ready")


def test_a_cancel_frees_the_engine(real):
    async def run():
        seen = asyncio.Event()
        endless = [HumanMessage("Count from 1 to 5000: 1, 2, 3, 4, 5, 6, 7, 8, 9, 10,")]
        task = asyncio.create_task(stream(real, endless, lambda _: seen.set(), max_tokens=4000))
        await seen.wait()
        task.cancel()
        await until(lambda: all(thread.name != "model-stream" for thread in threading.enumerate()))
        assert (await stream(real, max_tokens=2, temperature=0.0)).text

    asyncio.run(run())


@pytest.mark.parametrize("moment", ["loading", "answering"])
def test_a_folder_works_offline_and_the_process_exits_cleanly(folder, moment):
    code = f"""
import asyncio, time
from tests.support.providers import provider_with, stream
provider = provider_with(provider="local", model={str(folder)!r})
async def answering():
    seen = asyncio.Event()
    task = asyncio.create_task(stream(provider, on_chunk=lambda _: seen.set()))
    await seen.wait()
async def loading():
    stand_in = provider.counter("")
    provider.start()
    while provider.counter("") is stand_in:
        time.sleep(0.01)
    time.sleep(0.2)
asyncio.run({moment}())
print(provider.names[0])
"""
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=offline, timeout=120, cwd=ROOT
    )
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, folder.name, "")


class Hub(StandIn):
    """As much of the Hugging Face hub as a download needs."""

    def __init__(self):
        super().__init__()
        self.served = {SECOND}
        self.status = 403  # for any other model
        self.fetched = []
        names = ["config.json", "tokenizer.json", "tokenizer_config.json", "onnx/model.onnx", "README.md"]
        self.files = dict.fromkeys(names, b"{}") | {"model.safetensors": b"not weights" * 100}

    def routes(self):
        return [
            web.get("/api/models/{org}/{name}", self.answer),
            web.get("/{org}/{name}/resolve/main/{file}", self.answer),
        ]

    async def answer(self, request):
        name, file = "{org}/{name}".format(**request.match_info), request.match_info.get("file")
        if name not in self.served:
            return web.Response(status=self.status)
        if not file:
            siblings = [{"rfilename": path, "size": len(data)} for path, data in self.files.items()]
            del siblings[-1]["size"]  # as on some mirrors
            return web.json_response({"id": name, "siblings": siblings})
        self.fetched += [file] * (request.method == "GET")
        headers = {"X-Repo-Commit": "a" * 40, "ETag": hashlib.sha256(file.encode()).hexdigest()}
        return web.Response(body=self.files[file], headers=headers)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with Hub() as hub:
        endpoint = f"http://127.0.0.1:{hub.port}"
        # The hub's client derives both from HF_ENDPOINT, at import.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield hub


def failure(provider):
    with pytest.raises(ChatError) as caught:
        asyncio.run(provider.ready())
    assert (provider.status().state, provider.status().error.key) == ("failed", caught.value.key)
    return caught.value


def test_only_needed_files_come_and_only_once(hub, capsys):
    seen = []
    folder = download.fetch(SECOND, lambda *step: seen.append(step))
    assert (seen[0], seen[-1]) == ((0, 1106), (1106, 1106))
    assert seen == sorted(seen)
    assert f"Downloading {SECOND}: 100%" in capsys.readouterr().err
    hub.served, hub.status = set(), 503
    assert download.fetch(SECOND, None) == folder
    assert hub.fetched == ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def test_a_failure_names_the_way_out_and_the_next_message_tries_again(hub):
    provider = provider_with(provider="local")
    assert (provider.names, provider.status().state) == ((FIRST,), "loading")
    assert provider.counter(FIRST).request([{"role": "user", "content": "hi"}], [], False) > 0
    hub.served, hub.status = set(), 503
    sentence = str(failure(provider))
    assert SECOND in sentence and "HF_ENDPOINT" in sentence and "folder" in sentence
    hub.served, hub.status = {SECOND}, 403
    assert failure(provider).key == "models.load_failed"  # it got the files, which hold no real model
    assert provider.names == (SECOND,)


def test_a_hub_that_does_not_answer(hub, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{free_port()}")
    assert failure(provider_with(provider="local")).key == "models.hub_unreachable"


def test_a_chosen_model_is_never_replaced(hub, tmp_path):
    assert failure(provider_with(provider="local", model=FIRST)).key == "models.hub_refused"
    for path in (tmp_path, tmp_path / "missing"):
        error = failure(provider_with(provider="local", model=str(path)))
        assert (error.key, error.values) == ("models.not_a_model", {"model": path.name})
    assert hub.fetched == []


def test_a_missing_engine_is_said_before_any_download(hub, monkeypatch):
    monkeypatch.setitem(sys.modules, "mistralrs", None)
    assert failure(provider_with(provider="local")).key == "models.no_engine"
    assert hub.fetched == []


def test_the_queue_shows_places_and_refuses_beyond_its_size():
    provider = provider_with(provider="local", queue_size=3)
    places = {name: [] for name in "abcde"}

    async def run():
        go = asyncio.Event()

        async def visit(name):
            async with provider.slot(provider.names[0], places[name].append):
                await go.wait()

        tasks = [asyncio.create_task(visit(name)) for name in "abcd"]
        await until(lambda: places["d"])
        with pytest.raises(ChatError, match="queue is full"):
            await visit("e")
        tasks.pop(1).cancel()
        await until(lambda: places["d"][-1] == 2)
        go.set()
        await asyncio.gather(*tasks)

    asyncio.run(run())
    assert (places["a"], places["b"], places["c"], places["e"]) == ([0], [1], [2, 1, 0], [])
    assert (places["d"][:2], places["d"][-1]) == ([3, 2], 0)


@pytest.mark.parametrize("seed", range(10))
def test_the_queue_runs_one_at_a_time_in_order_whoever_cancels(seed):
    provider, chance = provider_with(provider="local", queue_size=50), random.Random(seed)
    started, running = [], []

    async def visit(number):
        async with provider.slot(provider.names[0], lambda place: None):
            assert not running
            started.append(number)
            running.append(number)
            try:
                await asyncio.sleep(0)
            finally:
                running.clear()

    async def run():
        tasks = [asyncio.create_task(visit(number)) for number in range(40)]
        for _ in range(30):
            await asyncio.sleep(0)
            chance.choice(tasks).cancel()
        await asyncio.wait(tasks, timeout=20)
        assert all(task.cancelled() or task.result() is None for task in tasks)

    asyncio.run(run())
    assert started and started == sorted(started)
