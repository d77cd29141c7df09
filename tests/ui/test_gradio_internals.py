"""Each thing that we assume of Gradio's internals. If an upgrade breaks one, mend `ui/gradio_internals.*`."""

import asyncio
import inspect
import json
import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import gradio as gr
import pytest
from gradio import utils
from gradio.queueing import Queue
from gradio.routes import App as GradioApp
from gradio.state_holder import StateHolder

from chatbot.errors import SetupError
from chatbot.ui import gradio_internals
from chatbot.ui.head import static
from tests.support.apps import free_port
from tests.support.pages import expect, serving
from tests.support.people import client
from tests.support.standin import Reply

app, model, page = serving()

GRADIO = Path(gr.__file__).parent


def gradio_classes(text):
    """The class names in a style sheet or a script's selectors that are not our own."""
    selectors = " ".join(re.findall(r"[^{}]+(?=\{)", re.sub(r"(?s)/\*.*?\*/", "", text)))
    ours = {"continued", "mid-line", "dark"}
    selectors = re.sub(r"\.token:is\([^)]*\)", ".token", selectors)  # Prism's kinds vary with the language
    return {name for name in re.findall(r"\.([a-z][\w-]*)", selectors) if not name.startswith("mc-")} - ours


@pytest.mark.parametrize("name", ["preprocess_data", "postprocess_data"])
def test_overridden_methods_keep_their_parameters(name):
    theirs, ours = (
        list(inspect.signature(getattr(blocks, name)).parameters)
        for blocks in (gr.Blocks, gradio_internals.PlainBlocks)
    )
    assert ours == theirs
    assert f"self.{name}(" in inspect.getsource(gr.Blocks.process_api)


def test_call_function_still_takes_an_iterator_where_we_put_it():
    theirs, ours = (
        list(inspect.signature(blocks.call_function).parameters)
        for blocks in (gr.Blocks, gradio_internals.PlainBlocks)
    )
    assert ours[:-1] == theirs[: len(ours) - 1]


def test_names_that_we_reach_for_are_still_there():
    assert "root_path" in inspect.signature(gr.Blocks.process_api).parameters
    assert "app.is_authenticated" in inspect.getsource(GradioApp) or hasattr(GradioApp, "is_authenticated")
    assert (utils.colab_check(), utils.is_hosted_notebook()) == (False, False)
    source = (GRADIO / "queueing.py").read_text(encoding="utf-8")
    assert "GRADIO_ANALYTICS_MAX_EVENTS" in source and "GRADIO_ANALYTICS_CACHE_FREQUENCY" in source


def test_the_queue_still_rests_as_long_as_we_say():
    assert "self.sleep_when_free" in inspect.getsource(Queue.start_processing)
    assert "self.progress_update_sleep_when_free" in inspect.getsource(Queue.start_progress_updates)


@pytest.mark.slow
def test_gradio_still_loads_without_its_extras():
    script = """
import ast, sys
from chatbot.ui.gradio_loading import load_gradio
parse, parsed = ast.parse, []
ast.parse = lambda source, *rest, **named: parsed.append(source) or parse(source, *rest, **named)
load_gradio()
import gradio
print(gradio.Textbox(label="a").label, "mcp" in sys.modules, any("class Textbox" in str(e) for e in parsed))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [
        "a",
        "False",
        "False",
    ]


@pytest.mark.parametrize(
    ("kind", "body", "status"),
    [
        ("application/json", {"data": [], "session_hash": "a"}, 200),
        ("text/plain", {"data": [], "session_hash": "a"}, 400),  # which another site's page could send
        ("application/json", {"data": []}, 400),
        ("application/json", {"data": 1, "session_hash": "a"}, 400),
    ],
)
@pytest.mark.slow
def test_only_a_sound_call_in_json_joins_the_queue(app, kind, body, status):
    with client(app, {"Content-Type": kind}) as http:
        events = http.get("/config").json()["dependencies"]
        body = body | {"fn_index": next(each["id"] for each in events if each["api_name"] == "models")}
        assert http.post(gradio_internals.JOIN_PATH, content=json.dumps(body)).status_code == status


def test_a_session_still_copies_no_config():
    with gradio_internals.PlainBlocks(analytics_enabled=False) as demo:
        state = gr.State(7)
        gr.Textbox()
    StateHolder().set_blocks(demo)
    demo.keep_no_deep_links()
    assert (demo.state_holder["tab"].config_values, demo.state_holder["tab"][state._id]) == ({}, 7)


def test_a_busy_server_takes_all_who_wait_at_once_and_frees_its_port_on_closing():
    address = "127.0.0.1", free_port()
    with gradio_internals.PlainBlocks(analytics_enabled=False) as demo:
        pass
    demo.launch(server_port=address[1], prevent_thread_lock=True, quiet=True, ssr_mode=False, _frontend=False)

    async def taken_in_four_rounds():
        before = set(demo.server.server_state.connections)
        with ExitStack() as stack:
            for _ in range(12):  # the loop is held meanwhile, as by a crowd's streams
                stack.enter_context(socket.create_connection(address))
            for _ in range(4):
                await asyncio.sleep(0)
            return len(demo.server.server_state.connections - before)

    try:
        loop = demo.server.servers[0].get_loop()
        assert asyncio.run_coroutine_threadsafe(taken_in_four_rounds(), loop).result(60) == 12
    finally:
        demo.close(verbose=False)
    demo.server.thread.join(60)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)


def test_mounting_is_still_noticed():
    from fastapi import FastAPI

    with pytest.raises(SetupError):
        gr.mount_gradio_app(FastAPI(), gradio_internals.PlainBlocks(analytics_enabled=False), "/chat")


def test_the_chatbot_still_marks_formulas_as_we_expect():
    scripts = (GRADIO / "templates" / "frontend" / "assets").glob("*.js")
    assert any(gradio_internals.LATEX_MARKER.encode() in script.read_bytes() for script in scripts)


def test_no_other_style_sheet_reaches_into_gradio():
    folder = Path(gradio_internals.__file__).parent / "static"
    for sheet in set(folder.glob("*.css")) - {folder / "gradio_internals.css"}:
        assert not gradio_classes(sheet.read_text(encoding="utf-8")), sheet.name


def test_every_inner_class_that_we_style_is_on_the_page(page, model):
    seen = "() => [...document.querySelectorAll('[class]')].flatMap((element) => [...element.classList])"
    found = set(page.tab.evaluate(seen))
    model.script(Reply("```python\nx = 1\n```\n\n\\[x^2\\]", reasoning="Hmm."))
    page.say("Hello")
    page.folds.locator(".title").click()
    expect(page.chat.locator(".copy_code_button")).to_be_attached()
    expect(page.chat.locator(".katex-display")).to_be_attached()
    found |= set(page.tab.evaluate(seen))
    assert gradio_classes(static("gradio_internals.css")) <= found
    assert page.tab.evaluate("Object.values(gradioParts).every((find) => find())")
    # The `dir` patch is of use only while each message has the attribute.
    expect(page.chat.locator("[dir]").first).to_be_attached()
