"""Real llama.cpp and Ollama, found on PATH, each running a part of SmolLM2-135M on one thread."""

import json
import os
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

from chatbot.errors import ChatError
from chatbot.models import download
from tests.support.apps import free_port
from tests.support.needs import lacking

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Of its 30. It then writes nonsense, but what is tested is what it is sent, and that takes a tenth as long.
LAYERS = 2
START_SECONDS = 120
CHATML = """{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


def make_gguf(target):
    from tests.support.gguf_file import convert

    try:
        convert(download.fetch(MODEL, lambda *_: None), target, LAYERS)
    except ChatError:
        lacking(f"{MODEL}, from the Hugging Face hub")
    return target


@contextmanager
def llama_cpp(gguf, window, *more):
    port = free_port()
    options = ["-c", window, "-np", 1, "-t", 1, "--port", port, "--flash-attn", "off"]  # it is slow on a CPU
    command = [_program("llama-server"), "-m", gguf, *options, *more]
    with _running(command, os.environ, f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def ollama(gguf, window, home):
    program, host = _program("ollama"), f"127.0.0.1:{free_port()}"
    environment = os.environ | {
        "HOME": str(home),
        "OLLAMA_MODELS": str(home / "models"),
        "OLLAMA_HOST": host,
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_CONTEXT_LENGTH": str(window),
    }
    recipe = home / "Modelfile"
    recipe.write_text(f'FROM {gguf}\nPARAMETER num_thread 1\nTEMPLATE """{CHATML}"""\n')
    with _running([program, "serve"], environment, f"http://{host}/api/version"):
        subprocess.run(
            [program, "create", "smol", "-f", recipe], env=environment, check=True, capture_output=True
        )
        yield f"http://{host}"


@contextmanager
def tapped(url, only_v1=False):
    """A proxy that lists each chat request with its status. With `only_v1` it hides what server this is."""
    seen = []

    class Tap(BaseHTTPRequestHandler):
        def relay(self):
            data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if only_v1 and not self.path.startswith("/v1/"):
                return self.send_error(404)
            headers = {"Content-Type": "application/json"}
            answer = requests.request(self.command, url + self.path, data=data, headers=headers, timeout=300)
            if self.path.endswith("/chat/completions"):
                seen.append((json.loads(data), answer.status_code))
            self.send_response(answer.status_code)
            self.send_header("Content-Type", answer.headers.get("Content-Type", "text/plain"))
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_POST = relay

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Tap) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}/v1", seen
        finally:
            proxy.shutdown()


def _program(name):
    return shutil.which(name) or lacking(f"{name} on PATH")


@contextmanager
def _running(command, environment, health):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([str(part) for part in command], env=environment, **quiet) as process:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _answers(health):
                assert process.poll() is None and time.monotonic() < deadline, f"{command[0]} did not start"
                time.sleep(0.1)
            yield
        finally:
            process.terminate()


def _answers(url):
    with suppress(requests.RequestException):
        return requests.get(url, timeout=5).ok
    return False
