"""A stand-in for the Hugging Face Hub on loopback, with one Space. It keeps every byte that it is sent."""

import base64
import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.apps import ROOT, clean_environment

SPACE = "yaoyao/chat"
TOKEN = "hf_standInTokenOfTheTests"


@contextmanager
def serving(answer):
    """Gives the port. `answer(request, body)` gives a status, and text (a page) or anything else (JSON)."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            status, result = answer(self, self.rfile.read(int(self.headers.get("content-length", 0))))
            page = isinstance(result, str)
            self.send_response(status)
            self.send_header("Content-Type", "text/html" if page else "application/json")
            if status == 404:
                self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()
            self.wfile.write((result if page else json.dumps(result)).encode())

        do_GET = do_POST = do_PUT = do_DELETE = do_CONNECT = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


class Hub:
    def __init__(self):
        self.space = None  # its settings, once it exists
        self.files, self.variables, self.secrets = {}, {}, {}
        self.buckets, self.volumes = {}, []  # the first by name, and whether each is private
        self.allows_buckets = True
        self.received = b""  # with file contents and samples decoded
        self.refusal = None  # a status and a message, for every change

    def __enter__(self):
        self._serving = serving(self._answer)
        self.url = f"http://127.0.0.1:{self._serving.__enter__()}"
        return self

    def __exit__(self, *fault):
        self._serving.__exit__(*fault)

    @property
    def values(self):
        return {name: variable["value"] for name, variable in self.variables.items()}

    def deploy(self, folder, *arguments, command=None, space=SPACE, typed="", **environment):
        """Run the real command in `folder`, against this Hub alone."""
        ours = {"HF_ENDPOINT": self.url, "HF_TOKEN": TOKEN, "HF_HOME": str(folder / ".hub")}
        return subprocess.run(
            [*(command or [sys.executable, ROOT / "app.py"]), "deploy", space, *arguments],
            cwd=folder,
            env=clean_environment() | ours | {"HF_HUB_DISABLE_TELEMETRY": "1"} | environment,
            input=typed,
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )

    def _bucket(self, method, name, given):
        if not self.allows_buckets:
            return 402, {"error": "Storage needs a plan"}
        if method == "GET":
            figures = {"createdAt": "2027-01-01T00:00:00.000Z", "size": 0, "totalFiles": 0}
            return 200, {"id": name, "private": self.buckets[name], **figures}
        status = 409 if name in self.buckets else 200
        self.buckets.setdefault(name, given.get("visibility") == "private")
        return status, {"url": f"{self.url}/buckets/{name}"}

    def _answer(self, request, body):
        self.received += f"{request.requestline}{request.headers}".encode() + body
        if request.headers.get("authorization") != f"Bearer {TOKEN}":
            return 401, {"error": "Invalid credentials"}
        if self.refusal and request.command != "GET":
            return self.refusal[0], {"error": self.refusal[1]}
        path = urlsplit(request.path).path.removeprefix(f"/api/spaces/{SPACE}")
        lines = [json.loads(line) for line in body.splitlines()]
        given = lines[0] if lines else {}
        match request.command, path:
            case "POST", "/api/repos/create":
                self.space, self.files = given, {".gitattributes": b""}
                return 200, {"url": f"{self.url}/spaces/{SPACE}"}
            case _ if self.space is None:
                return 404, {"error": "Repository not found"}
            case method, bucket if bucket.startswith("/api/buckets/"):
                return self._bucket(method, bucket.removeprefix("/api/buckets/"), given)
            case "GET", "/runtime":
                return 200, {"stage": "RUNNING", "volumes": self.volumes or None}
            case "PUT", "/volumes":
                self.volumes = given["volumes"]
                return 200, {}
            case "GET", "":
                return 200, {"id": SPACE, "sha": "0" * 40}
            case "GET", "/tree/main":
                return 200, [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in self.files]
            case "POST", "/api/validate-yaml":
                return 200, {}
            case "PUT", "/settings":
                self.space |= given
                return 200, {}
            case "POST", "/hardware":
                self.space["hardware"] = given["flavor"]
                return 200, {"stage": "BUILDING"}
            case "POST", "/secrets":
                self.secrets[given["key"]] = given["value"]
                return 200, {}
            case method, "/variables":
                if method == "POST":
                    self.variables[given["key"]] = given
                elif method == "DELETE":
                    del self.variables[given["key"]]
                return 200, self.variables
            case "POST", "/preupload/main":
                self.received += b"".join(base64.b64decode(file["sample"]) for file in given["files"])
                modes = {"uploadMode": "regular", "shouldIgnore": False}
                return 200, {"files": [{"path": file["path"], **modes} for file in given["files"]]}
            case "POST", "/commit/main":
                for line in lines:
                    if line["key"] == "file":
                        content = self.files[line["value"]["path"]] = base64.b64decode(
                            line["value"]["content"]
                        )
                        self.received += content
                    elif line["key"] == "deletedFile":
                        del self.files[line["value"]["path"]]
                return 200, {"commitUrl": f"{self.url}/spaces/{SPACE}/commit/1", "commitOid": "1" * 40}
        return 400, {"error": f"The stand-in knows no {request.command} {path}"}
