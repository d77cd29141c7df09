"""A share link, and other ways to launch the app, leave its limits and its guard on."""

import os
import signal
import sys
from pathlib import Path

import pytest
from gradio import tunneling

from tests.support.apps import ROOT, App, new_id, until
from tests.support.hub import serving
from tests.support.people import client
from tests.support.standin import DEFAULT_TEXT

pytestmark = pytest.mark.slow

# In place of Gradio's tunnel program: it asks the stand-in relay what to say.
TUNNEL = """#!{python}
import sys, time, urllib.request
relay = sys.argv[sys.argv.index("--server_addr") + 1]
print(urllib.request.urlopen("http://" + relay).read().decode(), flush=True)
time.sleep(120)
"""
SCRIPT = """
import sys, threading
sys.path.insert(0, {root!r})
import fastapi, gradio
from app import demo
try:
    gradio.mount_gradio_app(fastapi.FastAPI(), demo, "/chat")
except Exception as error:
    print(error)
demo.launch(
    auth=None, ssr_mode=True, enable_monitoring=True, num_workers=2, allowed_paths=["."], app_kwargs={{}},
    prevent_thread_lock=True,
)
print("Open", demo.local_url, flush=True)
threading.Event().wait()
"""


def sharing(folder, server, port, **environment):
    relay = {"HF_HOME": folder, "GRADIO_SHARE_SERVER_ADDRESS": f"127.0.0.1:{port}"}
    return App(folder, server, arguments=["--share"], **relay, **environment)


@pytest.fixture
def _tunnel(tmp_path):
    path = tmp_path / "gradio" / "frpc" / tunneling.BINARY_FILENAME
    path.parent.mkdir(parents=True)
    path.write_text(TUNNEL.format(python=sys.executable))
    path.chmod(0o755)


@pytest.mark.usefixtures("_tunnel")
def test_share_prints_the_link_and_the_limits(server, tmp_path):
    with (
        serving(lambda *_: (200, "start proxy success: https://link.example")) as port,
        sharing(tmp_path, server, port) as app,
    ):
        assert app.call("chat", "Hi", new_id())["answer"] == DEFAULT_TEXT
    for told in ("https://link.example", "per visitor: 200,000", "whole app: 2,000,000", "Killing tunnel"):
        assert told in app.log
    assert "no share link" not in app.log


@pytest.mark.usefixtures("_tunnel")
def test_a_refused_tunnel_is_explained_and_the_app_serves_on(server, tmp_path):
    with (
        serving(lambda *_: (200, "login to server failed: i/o timeout")) as port,
        sharing(tmp_path, server, port) as app,
    ):
        assert app.call("chat", "Hi", new_id())["answer"] == DEFAULT_TEXT
    assert "i/o timeout" in app.log
    assert "no share link" in app.log


def test_a_blocked_download_of_the_tunnel_program_is_explained(server, tmp_path):
    with serving(lambda *_: (502, "Blocked")) as port:
        proxy = dict.fromkeys(("HTTPS_PROXY", "ALL_PROXY"), f"http://127.0.0.1:{port}")
        app = sharing(tmp_path, server, port, **proxy, NO_PROXY="127.0.0.1")
        app.environment = {k: v for k, v in app.environment.items() if not k.endswith("_proxy")}
        with app:
            assert app.call("chat", "Hi", new_id())["answer"] == DEFAULT_TEXT
    assert "Missing file" in app.log
    assert "no share link" in app.log


def test_a_script_cannot_launch_or_mount_the_app_without_its_safeguards(server, tmp_path):
    (tmp_path / "mine.py").write_text(SCRIPT.format(root=str(ROOT)))
    with (
        App(tmp_path, server, [sys.executable, "mine.py"], password="sesame") as app,
        client(app) as http,
    ):
        assert http.post("/gradio_api/call/chat", json={"data": ["Hi", new_id()]}).status_code == 401
        http.post("/login", data={"username": "guest", "password": "sesame"})
        assert http.get("/config").status_code == 200
        assert "Content-Security-Policy" in http.get("/").headers
        for path in ("/gradio_api/file=mine.py", "/monitoring"):
            assert http.get(path).status_code == 404
    assert "cannot be mounted" in app.log


def test_gradios_own_command_serves_the_app_with_its_budgets(server, tmp_path):
    source = (ROOT / "app.py").read_text()
    (tmp_path / "app.py").write_text(f"import os; print('Process', os.getpid())\n{source}\nprint('Ended')")
    command = [Path(sys.executable).with_name("gradio"), "app.py"]
    with App(tmp_path, server, command, PYTHONPATH=ROOT, public=True) as app:
        try:
            assert app.call("chat", "Hi", new_id())["answer"] == DEFAULT_TEXT
        finally:  # the command passes no signal on to the app
            os.kill(int(app.log.partition("Process ")[2].split()[0]), signal.SIGTERM)
        until(lambda: "Ended" in app.log)
    assert app.log.count("whole app: 2,000,000") == 1
    assert "Traceback" not in app.log
