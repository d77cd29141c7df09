"""Each app in a process of its own, on loopback, with the stand-in for its model."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks.model import Model
from tests.support.apps import App

HERE = Path(__file__).parent
START_SECONDS = 180
RELEASE, RELEASE_COMMIT = "release", "2b9124c"  # our first, run from the history with today's libraries
PACKAGES = {
    "chainlit": ["chainlit", "openai"],
    "chatinterface": ["gradio", "openai"],
    "recipe": ["gradio", "langchain-core", "langchain-community", "dashscope"],
    "openwebui": ["open-webui"],
}
# They bring several gigabytes of PyTorch, for local embeddings that a chat does not use.
OPEN_WEBUI_SKIPS = ("accelerate", "sentence-transformers")


class Server(App):
    """Started when its first page has been served, which took `start_seconds`."""

    def start(self) -> Self:
        self._log = self.folder / "server.log"
        began = time.monotonic()
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.folder, env=self.environment, stdout=log, stderr=log
            )
        while not self._serves():
            if self.process.poll() is not None or time.monotonic() - began > START_SECONDS:
                self.kill()
                raise RuntimeError(f"{self.command} did not start:\n{self.log[-2000:]}")
            time.sleep(0.01)
        self.start_seconds = time.monotonic() - began
        return self

    @property
    def megabytes(self) -> float:
        return psutil.Process(self.process.pid).memory_info().rss / 1e6

    def _serves(self) -> bool:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=START_SECONDS)
        with suppress(OSError):
            connection.request("GET", "/")
            response = connection.getresponse()
            return bool(response.read()) and response.status == 200
        return False


@contextmanager
def running(name: str, model: Model, history: Sequence[Any] = (), **settings: Any) -> Iterator[Server]:
    """`settings` are ours, except names in capitals. A peer with no store opens every chat with `history`."""
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        if name == "ours":
            server = Server(folder, model, **{"recall_by_meaning": None} | settings)  # tests turn it off
        else:
            server = _release(model, folder) if name == RELEASE else _peer(name, model, folder, history)
        server.environment |= {name: str(value) for name, value in settings.items() if name.isupper()}
        server.start()
        try:
            yield server
        except Exception as error:
            error.add_note(
                f"The server's exit code is {server.process.poll()}. Its log ends:\n{server.log[-3000:]}"
            )
            raise
        finally:
            server.kill()


def _release(model: Model, folder: str) -> Server:
    files = subprocess.check_output(["git", "archive", RELEASE_COMMIT, "app.py", "chatbot"], cwd=HERE.parent)
    subprocess.run(["tar", "x"], input=files, cwd=folder, check=True)
    return Server(folder, model, [sys.executable, "app.py"], recall_by_meaning=None)


def _peer(name: str, model: Model, folder: str, history: Sequence[Any]) -> Server:
    programs = _installed(name)
    Path(folder, "history.json").write_text(json.dumps(history))
    server = Server(folder)
    listen = ["--host", "127.0.0.1", "--port", str(server.port)]
    script = str(HERE / "peers" / f"{name}_chat.py")
    server.command = {
        "chainlit": [programs / "chainlit", "run", script, "--headless", *listen],
        "openwebui": [programs / "open-webui", "serve", *listen],
    }.get(name, [programs / "python", script])
    server.environment |= {
        "OPENAI_BASE_URL": model.url,
        "OPENAI_API_BASE_URL": model.url,
        "OPENAI_API_KEY": "sk-test-key",
        "DASHSCOPE_HTTP_BASE_URL": f"{model.origin}/api/v1",
        "DASHSCOPE_API_KEY": "sk-test-key",
        "NO_PROXY": "127.0.0.1",
        "GRADIO_ANALYTICS_ENABLED": "False",
        "LANGSMITH_TRACING": "false",
        "HF_HUB_OFFLINE": "1",
        # The rest is for Open WebUI.
        "DATA_DIR": folder,
        "OFFLINE_MODE": "true",
        "ANONYMIZED_TELEMETRY": "false",
        "WEBUI_AUTH": "false",
        "ENABLE_OLLAMA_API": "false",
        "ENABLE_EVALUATION_ARENA_MODELS": "false",
        "RAG_EMBEDDING_ENGINE": "openai",
        "DEFAULT_MODELS": "qwen-plus",
    }
    return server


def versions(name: str) -> dict[str, str]:
    ours = name in ("ours", RELEASE)
    python = sys.executable if ours else _installed(name) / "python"
    packages = ["gradio", "langchain-core"] if ours else PACKAGES[name]
    return dict(zip(packages, _metadata(python, f"map(version, {packages})"), strict=True))


def _metadata(python: str | Path, expression: str) -> list[str]:
    script = f"from importlib.metadata import *; print(*{expression}, sep='\\n')"
    return subprocess.check_output([python, "-c", script], text=True).splitlines()


def _installed(name: str) -> Path:
    """The peer's folder of programs. Its first use installs it; delete the folder to upgrade."""
    home = HERE / ".peers" / name
    python, done = home / "bin" / "python", home / "installed"
    if not done.exists():
        print(f"Installing {name}", file=sys.stderr)
        uv = shutil.which("uv")
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        install: list[Any] = (
            [uv, "pip", "install", "-qp", python] if uv else [python, "-m", "pip", "install", "-q"]
        )
        packages = PACKAGES[name]
        if name == "openwebui":
            subprocess.run([*install, "--no-deps", *packages], check=True)
            needs = _metadata(python, "requires('open-webui')")
            packages = [
                each for each in needs if "extra ==" not in each and not each.startswith(OPEN_WEBUI_SKIPS)
            ]
        subprocess.run([*install, *packages], check=True)
        done.touch()
    return python.parent
