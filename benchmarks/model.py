"""The stand-in model, in a process of its own. The last word of a question orders its reply."""

import asyncio
import itertools
import re
import subprocess
import sys
import threading
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, Self

import httpx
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
    kind: str = ""  # "code", "markdown" (a history's usual answer) or one of FAULTS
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

    def calls(self) -> list[dict[str, Any]]:
        """The stand-in's own record. A summary's `tag` is that of a question in it, if any."""
        return httpx.get(f"{self.origin}/calls", trust_env=False, timeout=60).json()

    def replies(self) -> dict[int, dict[str, Any]]:
        return {call["tag"]: call for call in self.calls() if not call["summary"]}


class _Server(StandIn):
    def __init__(self) -> None:
        super().__init__()
        self.responder = self._answer
        self._notes: list[tuple[Record, dict[str, Any]]] = []
        self._attempts: dict[int, int] = defaultdict(int)
        self._summary = Reply(chunks=["".join(Writer().prose(SUMMARY_TOKENS)).strip()])
        self._recall_header = say("recall.header", "en")

    def routes(self) -> list[web.RouteDef]:
        return [*super().routes(), web.get("/calls", self._calls)]

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        # Counted beforehand in a thread, or the stand-in itself would pause every other stream.
        if (request.content_length or 0) > LARGE_BYTES and "messages" in (body := await request.json()):
            await asyncio.to_thread(rules.count_input, body["messages"])
        return await super()._complete(request)

    def _answer(self, body: dict[str, Any]) -> Reply:
        asked = body["messages"][-1]["content"]
        summary = is_summary(body)
        found = ORDER.search(asked) if summary else ORDER.fullmatch(asked[-60:].split()[-1])
        notes = {"tag": found and int(found[1]), "summary": summary, "recalled": self._recall_header in asked}
        self._notes.append((self.requests[-1], notes))
        if summary or not found:
            return self._summary if summary else Reply("A short answer.")
        order = Order(int(found[2]), int(found[3]), found[4], int(found[1]))
        self._attempts[order.tag] += 1
        passed = order.kind in ("limited", "flaky") and self._attempts[order.tag] > 1
        return replace(order.reply(), **({} if passed else FAULTS.get(order.kind, {})))

    async def _calls(self, request: web.Request) -> web.Response:
        names = ("input_tokens", "output_tokens", "status", "completed", "started", "due", "ended")
        rows = [notes | {name: getattr(record, name) for name in names} for record, notes in self._notes]
        return web.json_response(rows)


if __name__ == "__main__":
    with _Server() as server:
        print(server.port, flush=True)
        threading.Event().wait()
