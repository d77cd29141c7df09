"""One visitor asks for too much of a public app whose data is capped at 1 GB. Linux only.

python -m benchmarks.pressure [--messages 200000]
"""

import argparse
import json
import re
import socket
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.apps import ROOT, App, Refused, new_id
from tests.support.standin import Reply, StandIn

CAP = 1_000_000_000
CAPPED = f"""
import resource, runpy
resource.setrlimit(resource.RLIMIT_DATA, ({CAP},) * 2)
runpy.run_path({str(ROOT / "app.py")!r}, run_name="__main__")
"""
GREEDY, BYSTANDER = {"X-Forwarded-For": "198.51.100.1"}, {"X-Forwarded-For": "198.51.100.2"}


class Pressure:
    def __init__(self, app: App, server: StandIn, http: httpx.Client, messages: int) -> None:
        self.app, self.server, self.http, self.messages = app, server, http, messages
        self.session = ""

    def import_a_large_chat(self) -> str:
        roles = ("user", "assistant")
        said = [
            {"role": roles[n % 2], "content": f"Message {n}, " + "text " * 31} for n in range(self.messages)
        ]
        body = json.dumps(said)
        answer = self.http.post("/page/import", content=body, headers=_ids()).raise_for_status()
        self.session = json.loads(answer.text.splitlines()[-1])["session"]
        return f"{len(body) // 10**6} MB, {self.messages:,} messages"

    def thirty_histories_uncollected(self) -> str:
        for _ in range(30):
            self._post("history")
            time.sleep(1)
        while True:  # refused until the last of them has been read
            with suppress(Refused):
                return f"the next had {len(self._call('history')):,} messages"
            time.sleep(1)

    def four_exports_at_once(self) -> str:
        def export(_: int) -> str:
            try:
                return "whole" if len(self._call("export")["messages"]) == self.messages else "cut"
            except Refused:
                return "refused"

        with ThreadPoolExecutor(4) as threads:
            return _tally(threads.map(export, range(4)))

    def twenty_stalled_downloads(self) -> str:
        """Half from the page and half from the API."""
        with ExitStack() as stack:
            for _ in range(10):
                body, ids = (
                    '{"form": "json"}',
                    "".join(f"{k}: {v}\r\n" for k, v in _ids(self.session).items()),
                )
                stack.enter_context(self._stalled(f"GET {self._post('export')}", "\r\n"))
                page = f"{ids}Content-Length: {len(body)}\r\n\r\n{body}"
                stack.enter_context(self._stalled("POST /page/export", page))
        return ""

    def many_calls_beside_a_stream(self) -> str:
        self.server.script(Reply("word " * 100, pace=0.1))
        frames = self.app.stream("chat", "Hello", new_id(), headers=BYSTANDER)
        next(frames)
        for _ in range(2_100):
            self._post("snapshot", new_id())
        return f"2,100 uncollected; the stream gave {len(list(frames)[-1]['answer'].split())} of 100 words"

    def drafts_on_eight_huge_files(self) -> str:
        sessions = [_ids() for _ in range(8)]
        for number, ids in enumerate(sessions):
            text = "".join(
                f"Line {n} of file {number} is about item{n}.\n" for n in range(self.messages // 2)
            )
            self.http.post("/page/attach?name=a.txt", content=text, headers=ids).raise_for_status()
        with ThreadPoolExecutor(8) as threads:
            for ids in sessions:
                threads.submit(self.http.post, "/page/draft", json={"text": "item7?"}, headers=ids)
            time.sleep(0.5)
            began = time.perf_counter()
            self.app.call("chat", "Hello", new_id(), headers=BYSTANDER)
            return f"another's chat took {time.perf_counter() - began:.2f} s"

    def _call(self, endpoint: str) -> dict:
        return self.app.call(endpoint, self.session, headers=GREEDY)

    def _post(self, endpoint: str, session: str = "") -> str:
        """Gives the path of its answer."""
        path = f"/gradio_api/call/{endpoint}"
        return (
            f"{path}/{self.http.post(path, json={'data': [session or self.session]}).json().get('event_id')}"
        )

    @contextmanager
    def _stalled(self, line: str, rest: str):  # type: ignore[no-untyped-def]
        """Asks, waits for the answer to begin, and takes no more of it."""
        with socket.create_connection(("127.0.0.1", self.app.port), timeout=300) as connection:
            head = f"{line} HTTP/1.1\r\nHost: localhost\r\nX-Forwarded-For: {GREEDY['X-Forwarded-For']}\r\n"
            connection.sendall((head + rest).encode())
            connection.recv(1_000)
            yield


def _ids(session: str = "") -> dict[str, str]:
    return {"X-Session": session or new_id(), "X-Visitor": new_id()}


def _tally(outcomes) -> str:  # type: ignore[no-untyped-def]
    return ", ".join(f"{count} {outcome}" for outcome, count in Counter(outcomes).items())


def _megabytes(pid: int, field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 // 10**6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=200_000)
    messages = parser.parse_args().messages
    settings = {"public": True, "proxy_hops": 1, "visitor_stored_mb": "none", "PYTHONPATH": ROOT}
    with (
        tempfile.TemporaryDirectory() as folder,
        StandIn() as server,
        App(folder, server, [sys.executable, "-c", CAPPED], **settings) as app,
        httpx.Client(base_url=app.url, headers=GREEDY, timeout=600, trust_env=False) as http,
    ):
        pressure, pid = Pressure(app, server, http, messages), app.process.pid
        app.call("chat", "Hello", new_id())
        print(f"At rest: {_megabytes(pid, 'VmRSS')} MB\n\n| Step | Peak MB | After | |\n|---|---|---|---|")
        for name in (name for name in vars(Pressure) if not name.startswith("_")):
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # starts the peak afresh
            outcome = getattr(pressure, name)()
            http.get("/health").raise_for_status()
            sizes = " | ".join(str(_megabytes(pid, field)) for field in ("VmHWM", "VmRSS"))
            print(f"| {name.replace('_', ' ')} | {sizes} | {outcome} |", flush=True)
            if "Traceback" in app.log:
                sys.exit(app.log)


if __name__ == "__main__":
    main()
