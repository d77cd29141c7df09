"""The stand-in model, in a process of its own. The last word of a question orders its reply."""

import asyncio
import gc
import itertools
import json
import re
import subprocess
import sys
import threading
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, Self

import aiohttp
import httpx
import uvloop
from aiohttp import web

from benchmarks.texts import Writer
from chatbot.locales import say
from tests.support import standin_rules as rules
from tests.support.apps import ROOT
from tests.support.chats import is_summary
from tests.support.standin import Record, Reply, StandIn

SUMMARY_TOKENS = 600
LARGE_BYTES = 200_000
ORDER = re.compile(r"ASK(\d+)Z(\d+)R(\d+)([a-z]*)")
TOOL_CALLS = {"tool": 1, "tools": 10}  # to `add`, before the reply
FAULTS: dict[str, dict[str, Any]] = {
    "limited": {"status": 429, "code": "limit_requests"},  # these two pass on a second attempt
    "flaky": {"status": 500},
    "down": {"status": 500},
    "stall": {"stall_after": 10},
    "drop": {"cut_after": 10},
}

_tags = itertools.count(1)


@dataclass(frozen=True)
class Order:
    """A reply of `tokens`, `rate` a second (0 is no pause), from the word `first` to the word `last`."""

    tokens: int
    rate: int = 0
    kind: str = ""  # "code", "markdown" (a history's usual answer), or one of TOOL_CALLS or FAULTS
    tag: int = field(default_factory=lambda: next(_tags))

    def ask(self, question: str = "Tell me more.") -> str:
        return f"{question} ASK{self.tag}Z{self.tokens}R{self.rate}{self.kind}"

    @property
    def first(self) -> str:
        return f"FIRST{self.tag}Z"

    @property
    def last(self) -> str:
        return f"LAST{self.tag}Z"

    def reply(self) -> Reply:
        writer = Writer(self.tag)
        if self.kind == "markdown":
            middle = [f" {writer.answer()}"]
        else:
            middle = (writer.code if self.kind == "code" else writer.prose)(self.tokens - 2)
        return Reply(chunks=[self.first, *middle, f" {self.last}"], pace=self.rate and 1 / self.rate)


class Model:
    """The harness's side of the stand-in."""

    def __enter__(self) -> Self:
        command = [sys.executable, "-m", "benchmarks.model"]
        self.process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout
        self.port = int(self.process.stdout.readline())
        self.origin = f"http://127.0.0.1:{self.port}"
        return self

    @property
    def url(self) -> str:
        return f"{self.origin}/v1"

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def set(self, **fields: float) -> None:
        """`summary_seconds` is how long a summary takes, and `listed` is how many models it has."""
        httpx.post(f"{self.origin}/set", json=fields, trust_env=False).raise_for_status()

    async def expect(self, said: list[dict[str, str]]) -> None:
        """Have a history counted now, so that a crowd's different ones cost no more than a peer's one."""
        async with aiohttp.request("POST", f"{self.origin}/expect", json=said, raise_for_status=True):
            pass

    def calls(self) -> list[dict[str, Any]]:
        """The stand-in's own record. A summary's `tag` is that of a question in it, if any."""
        return httpx.get(f"{self.origin}/calls", trust_env=False, timeout=60).json()

    def replies(self) -> dict[int, dict[str, Any]]:
        """Open WebUI repeats a question in further calls, which it does not stream, as for a title."""
        return {call["tag"]: call for call in self.calls() if call["streamed"] and not call["summary"]}


class _Server(StandIn):
    new_loop = staticmethod(uvloop.new_event_loop)  # it takes its processor time from the app's machine

    def __init__(self) -> None:
        super().__init__()
        self.responder = self._answer
        self._notes: list[tuple[Record, dict[str, Any]]] = []
        self._attempts: dict[int, int] = defaultdict(int)
        self._summary = "".join(Writer().prose(SUMMARY_TOKENS)).strip()
        self._set = {"summary_seconds": 0, "listed": 1}
        self._recall_header = say("recall.header", "en")

    def routes(self) -> list[web.RouteDef]:
        own = [
            web.get("/calls", self._calls),
            web.post("/set", self._take),
            web.post("/expect", self._expect),
        ]
        return [*super().routes(), *own]

    async def _expect(self, request: web.Request) -> web.Response:
        rules.count_input(await request.json())
        return web.Response()

    async def _take(self, request: web.Request) -> web.Response:
        self._set |= await request.json()
        return web.Response()

    async def _models(self, request: web.Request) -> web.Response:
        names = ["qwen-plus", *(f"maker-{n % 20}/model-{n}" for n in range(1, self._set["listed"]))]
        return web.json_response({"object": "list", "data": [{"id": name} for name in names]})

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        # Counted beforehand in a thread, or the stand-in itself would pause every other stream.
        if (request.content_length or 0) > LARGE_BYTES and "messages" in (body := await request.json()):
            await asyncio.to_thread(rules.count_input, body["messages"])
        return await super()._complete(request)

    def _answer(self, body: dict[str, Any]) -> Reply:
        said, summary = body["messages"], is_summary(body)
        question = next(message for message in reversed(said) if message["role"] == "user")
        asked = "\n".join(str(message["content"]) for message in (said if summary else [question]))
        found = ORDER.search(asked, max(0, asked.rfind("ASK")))
        notes: dict[str, Any] = {
            "tag": found and int(found[1]),
            "summary": summary,
            "streamed": bool(body.get("stream")),
            "recalled": self._recall_header in asked,
            "image": "image_url" in asked,
            "tool_result": said[-1]["content"] if said[-1]["role"] == "tool" else None,
            "wants_tool": False,
        }
        self._notes.append((self.requests[-1], notes))
        if summary:
            return Reply(chunks=[self._summary[:-1], self._summary[-1]], pace=self._set["summary_seconds"])
        if not found:
            return Reply("A short answer.")
        order = Order(int(found[2]), int(found[3]), found[4], int(found[1]))
        names = (tool["function"]["name"] for tool in body.get("tools", ()))
        name = next((name for name in names if name.endswith("add")), None)
        if order.kind in TOOL_CALLS and name and notes["tool_result"] is None:
            notes["wants_tool"] = True
            return Reply(tool_calls=[(name, json.dumps({"a": order.tag, "b": 1}))] * TOOL_CALLS[order.kind])
        self._attempts[order.tag] += 1
        passed = order.kind in ("limited", "flaky") and self._attempts[order.tag] > 1
        return replace(order.reply(), **({} if passed else FAULTS.get(order.kind, {})))

    async def _calls(self, request: web.Request) -> web.Response:
        names = ("input_tokens", "output_tokens", "status", "completed", "started", "due", "ended")
        rows = [
            notes | {"model": record.body["model"]} | {name: getattr(record, name) for name in names}
            for record, notes in self._notes
        ]
        return web.json_response(rows)


if __name__ == "__main__":
    with _Server() as server:
        gc.disable()  # it keeps every request, and walking them all would pause every stream
        print(server.port, flush=True)
        threading.Event().wait()
