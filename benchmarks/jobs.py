"""Every large job, through page, HTTP API and chain, and the pause that it causes in another's stream."""

import asyncio
import os
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, chdir
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks import bystander, features
from benchmarks.apps import Server, running
from benchmarks.bystander import Pauses
from benchmarks.clients import Caller, Timing, connected
from benchmarks.files import MAKERS
from benchmarks.memory import load_encoder
from benchmarks.model import TOOL_CALLS, Order
from benchmarks.pages import OurPage, chromium, visiting
from benchmarks.report import Run, Table
from benchmarks.texts import Writer
from chatbot import build_chain
from tests.support.apps import new_id

# The usual sizes.
TURNS, PASTE_TOKENS, CODE_TOKENS, MODELS, INDEXED_TURNS = 1_000, 5_000, 2_000, 500, 30
CODE_RATE = 1_000
STALL_MS = 250  # four frames
PAUSE = "pause, ms"
ON_HISTORY = ("import", "export", "search", "compaction", "recall")
BRIEF = ("picker", "mcp", "indexing", "image", *MAKERS)

Configure = Callable[[dict[str, Any]], Awaitable[object]]
Send = Callable[[Order, str], Awaitable[Timing]]


async def measure(run: Run) -> list[Table]:
    table = Table(
        "Large jobs",
        "Each job once, while another visitor reads a stream; a pause is the longest gap between that "
        "stream's frames meanwhile, and about 63 ms is none. Compaction (the first send after an import), "
        "recall (the next send, about an old message) and a paste are timed to the first token. Code is "
        f"timed as tail lag at {CODE_RATE:,} tokens a second, with the reply limit raised to fit. Search "
        "is for a word that is nowhere, the slowest kind. The picker is timed until it shows the message's "
        "price on each model, a file until it is in the tray, and `image` is the send that follows the "
        "photograph. `mcp` is the first token after calls to a local server. Indexing runs from a compaction "
        "until every vector is made; after a large import it goes on behind the later jobs. The page is a "
        "real browser; the chain runs in the harness's process.",
    )
    if run.brief and not run.only:
        run.only = ",".join(BRIEF)
    for scale in (1, 10):
        run.model.set(listed=MODELS * scale)
        for way, work in (("page", _page), ("API", _api), ("chain", _chain)):
            with tempfile.TemporaryDirectory(prefix="bench-") as folder:
                settings = features.settings_in(Path(folder), run.model)
                with running("ours", run.model, max_reply_tokens=30_000, **settings) as server:
                    await work(Jobs(run, table, way, scale), server)
    table.rows = dict(sorted(table.rows.items(), key=lambda row: row[0].split(",")[0]))
    for way in ("page", "API", "chain"):
        pauses = [
            (cells[name], job) for job, cells in table.rows.items() if (name := f"{way} {PAUSE}") in cells
        ]
        if pauses:
            pause, job = max(pauses)
            table.at_most(f"No job through the {way} stalls another's stream (worst: {job})", pause, STALL_MS)
    return [table]


class Jobs:
    """The jobs of one size, through one way in."""

    pauses: Pauses

    def __init__(self, run: Run, table: Table, way: str, scale: int) -> None:
        self.run, self.scale = run, scale
        self._table, self._way = table, way
        self._writer = Writer(scale)
        turns = TURNS * scale // (10 if run.quick else 1)
        self.said = self._writer.history(turns if any(map(run.wants, ON_HISTORY)) else 1)
        self.turns = f"{turns:,} turns"

    async def time(
        self, job: str, size: str, work: Callable[[], Awaitable[Any]], needed: bool = False
    ) -> None:
        """A `needed` job is done even when it is not asked for, since later ones build on it."""
        if not self.run.wants(job):
            if needed:
                await work()
            return
        began = time.time()
        result = await work()
        ended = time.time()
        seconds = ended - began
        if isinstance(result, Timing):
            call = self.run.model.replies()[result.order.tag]
            seconds = result.last - call["due"] if job == "code" else result.first - result.sent
            assert job != "recall" or call["recalled"], "Nothing was recalled."
            assert job != "mcp" or call["tool_result"] == str(result.order.tag + 1), "No tool ran."
            assert job != "image" or call["image"], "No image was sent."
        self._table.put(f"{job}, {size}", f"{self._way}, ms", seconds * 1000)
        self._table.put(
            f"{job}, {size}", f"{self._way} {PAUSE}", await self.pauses.longest(began, ended) * 1000
        )

    async def call_tools(self, send: Send, configure: Configure) -> None:
        if self.run.wants("mcp"):
            kind = "tool" if self.scale == 1 else "tools"
            await configure({"tool_servers": {features.TOOL_SERVER: True}})
            await send(Order(20, kind="tool"), "Add.")  # by which time the server has started
            await self.time("mcp", f"{TOOL_CALLS[kind]} at once", lambda: send(Order(20, kind=kind), "Add."))
            await configure({"tool_servers": {features.TOOL_SERVER: False}})

    async def converse(self, send: Send, start_afresh: Callable[[], Awaitable[object]]) -> None:
        """The jobs that are turns. It begins in the session that holds `said`."""
        await self.time("compaction", self.turns, lambda: send(Order(20), "Go on."), self.run.wants("recall"))
        question = self._writer.question_about(self.said[: len(self.said) // 2])
        await self.time("recall", self.turns, lambda: send(Order(20), question))
        await start_afresh()
        paste = "".join(self._writer.prose(tokens := PASTE_TOKENS * self.scale))
        await self.time("paste", f"{tokens:,} tokens", lambda: send(Order(20), paste))
        await start_afresh()
        code = Order(CODE_TOKENS * self.scale, CODE_RATE, "code")
        await self.time("code", f"{code.tokens:,} tokens", lambda: send(code, "Write it."))


async def _page(jobs: Jobs, server: Server) -> None:
    page: OurPage
    async with (
        chromium() as browser,
        visiting(browser, "ours", server) as page,
        bystander.standing_by(server.url) as jobs.pauses,
        connected(server.url) as site,
    ):

        async def export() -> None:
            async with page.page.expect_download():
                await page.page.click('[data-act="export"][data-value="json"]')

        async def search() -> None:
            await page.page.fill("[name=search]", "zqxjk")
            await page.page.press("[name=search]", "Enter")  # or it would wait for more typing
            await page.page.wait_for_function("!document.querySelector('.mc-open')")

        async def attach(path: Path) -> None:
            await page.page.set_input_files("#attach input", path)
            await page.page.wait_for_function("document.querySelector('#tray .mc-file, #tray .mc-notice')")
            assert await page.page.locator("#tray .mc-file").count(), await page.page.inner_text("#tray")

        async def pick() -> None:
            await page.page.evaluate("document.querySelector('#model').click()")
            await page.page.wait_for_function("document.querySelector('.mc-model-cost')?.textContent")
            assert await page.page.locator(".mc-model").count() > len(features.PRICES), "Nothing was listed."

        async def api(name: str, *data: object) -> None:
            await Caller(site, await page.session_id()).api(name, *data)

        await page.open()
        await page.send(Order(20))  # so that the server has loaded what it needs
        await jobs.time("picker", f"{MODELS * jobs.scale:,} models", pick)
        await page.show_panel("usage")
        await jobs.call_tools(page.send, partial(api, "configure"))
        for kind, make in MAKERS.items():
            if jobs.run.wants(kind) or (kind == "jpg" and jobs.run.wants("image")):
                size, data = await asyncio.to_thread(make, jobs.scale)
                (path := server.folder / f"file.{kind}").write_bytes(data)
                await api("configure", {"model": features.SEES if kind == "jpg" else None})
                await jobs.time(kind, size, partial(attach, path), needed=True)
                if kind == "jpg":
                    await jobs.time("image", size, partial(page.send, Order(20)))
                await api("delete")  # or it would be indexed behind the next job
                await page.open()
        if not any(map(jobs.run.wants, (*ON_HISTORY, "paste", "code"))):
            return
        await jobs.time("import", jobs.turns, page.importing(jobs.said), needed=True)
        await page.show_panel("history")
        await jobs.time("export", jobs.turns, export)
        await jobs.time("search", jobs.turns, search)
        await page.show_panel("usage")
        await jobs.converse(page.send, page.new_chat)


async def _api(jobs: Jobs, server: Server) -> None:
    async with connected(server.url) as site, bystander.standing_by(server.url) as jobs.pauses:
        caller = Caller(site)

        async def index() -> None:
            await caller.api("compact")
            await caller.indexed()

        await caller.send(Order(20))
        await jobs.time("picker", f"{MODELS * jobs.scale:,} models", lambda: caller.call("models"))
        await jobs.call_tools(caller.send, partial(caller.api, "configure"))
        await caller.clear()
        if jobs.run.wants("indexing"):
            await load_encoder(server)
            await caller.api("import_history", Writer(1).history(turns := INDEXED_TURNS * jobs.scale))
            await jobs.time("indexing", f"{turns} turns", index)
            await caller.clear()
        await jobs.time("import", jobs.turns, lambda: caller.api("import_history", jobs.said), needed=True)
        await jobs.time("export", jobs.turns, lambda: caller.api("export"))
        await jobs.converse(caller.send, caller.clear)


async def _chain(jobs: Jobs, server: Server) -> None:
    async with connected(server.url) as site:  # a chain cannot import, so it takes over the app's database
        caller = Caller(site)
        await caller.api("import_history", jobs.said)
    server.stop()
    session_id = new_id()
    options: dict[str, Any] = {}

    async def configure(given: dict[str, Any]) -> None:
        options.update(given)

    async def start_afresh() -> None:
        nonlocal session_id
        session_id = new_id()

    async def send(order: Order, question: str) -> Timing:
        timing = Timing(order, time.time())
        async for piece in stream(order.ask(question), options | {"session_id": session_id}):
            timing.see(piece)
        return timing.whole()

    async def stand_by() -> None:
        while True:
            note = bystander.noting(jobs.pauses.add)
            async for piece in stream(bystander.order().ask(), {"session_id": new_id()}):
                note(piece)

    async with _streaming(server) as stream:
        jobs.pauses = Pauses()
        other = asyncio.create_task(stand_by())
        try:
            await jobs.pauses.reach(time.time() + 2)
            await jobs.call_tools(send, configure)
            session_id = caller.session_id
            await jobs.converse(send, start_afresh)
        finally:
            other.cancel()
            await asyncio.wait([other])


@asynccontextmanager
async def _streaming(server: Server) -> AsyncIterator[Callable[[str, dict[str, Any]], AsyncIterator[str]]]:
    with patch.dict(os.environ, server.environment, clear=True), chdir(server.folder):
        chain = build_chain()
    try:
        yield lambda text, configurable: chain.astream(text, {"configurable": configurable})
    finally:
        chain.close()
