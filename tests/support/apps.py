"""The real app in a process of its own, set up only through its environment."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[2]
# For anything that is sure to come. Less than the app's own limits of a minute, which would hide a fault.
WAIT_SECONDS = 45
# Below those that the system hands out by itself. Runs side by side start at different places.
_ports = (12_000 + (os.getpid() * 499 + number) % 20_000 for number in range(20_000))


def new_id():
    return str(uuid.uuid4())


def free_port():
    """It stays free until it is used: nothing else in this run is given it."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", next(_ports))) as probe:
            return probe.getsockname()[1]


def until(condition, seconds=WAIT_SECONDS):
    """Wait for something to become true, and give it."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def clean_environment():
    ours = ("CHATBOT_", "DASHSCOPE_", "GRADIO_", "SPACE_")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)}


class App:
    """`App(folder, server, daily_tokens=5)` sets CHATBOT_DAILY_TOKENS; a name in capitals is set as it is.

    With a stand-in `server`, the app takes it for DashScope. Without one it uses the built-in model.
    """

    def __init__(self, folder, server=None, command=None, arguments=(), **settings):
        self.folder = Path(folder)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.command = [*(command or [sys.executable, str(ROOT / "app.py")]), *arguments]
        defaults = {"database_url": f"sqlite:///{self.folder / 'chat.db'}", "GRADIO_SERVER_PORT": self.port}
        defaults |= {"recall_by_meaning": "false", "XDG_DATA_HOME": self.folder / "user-data"}
        if server:
            defaults |= {"provider": "dashscope", "DASHSCOPE_API_KEY": "sk-test-key", "base_url": server.url}
        self.environment = clean_environment() | {
            name if name.isupper() else f"CHATBOT_{name.upper()}": str(value)
            for name, value in (defaults | settings).items()
            if value is not None
        }
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        handle, self._log = tempfile.mkstemp(suffix=".log", dir=self.folder)
        self.process = subprocess.Popen(
            self.command, cwd=self.folder, env=self.environment, stdout=handle, stderr=subprocess.STDOUT
        )
        os.close(handle)
        try:
            until(lambda: "Open http" in self.log or self.process.poll() is not None, 120)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.kill()
            raise
        return self

    @property
    def log(self):
        return Path(self._log).read_text(encoding="utf-8", errors="replace")

    def stop(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
            try:
                self.process.wait(WAIT_SECONDS)
            finally:
                self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stream(self, endpoint, *arguments, headers=None):
        """The frames of a call to the HTTP API, made as curl would make it."""
        with httpx.Client(
            base_url=f"{self.url}/gradio_api/call", headers=headers, timeout=120, trust_env=False
        ) as http:
            started = http.post(f"/{endpoint}", json={"data": list(arguments)})
            started.raise_for_status()
            with http.stream("GET", f"/{endpoint}/{started.json()['event_id']}") as response:
                # Not iter_lines, which also splits at the line separators that a message may hold.
                rest = ""
                for text in response.iter_text():
                    *events, rest = (rest + text).split("\n\n")
                    for event in events:
                        kind, _, data = event.removeprefix("event: ").partition("\ndata: ")
                        if kind == "error":
                            raise Refused(json.loads(data)["error"])
                        if kind != "heartbeat":
                            yield json.loads(data)[0]

    def call(self, endpoint, *arguments, headers=None):
        return list(self.stream(endpoint, *arguments, headers=headers))[-1]


class Refused(Exception):
    pass
