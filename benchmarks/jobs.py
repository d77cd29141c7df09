"""Every large job, through page, HTTP API and chain, and the pause that it causes in another's stream."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, chdir
from typing import Any
from unittest.mock import patch

from benchmarks import bystander
from benchmarks.apps import Server, running
from benchmarks.bystander import Pauses
from benchmarks.clients import Caller, Timing, connected
from benchmarks.model import Order
from benchmarks.pages import OurPage, chromium, visiting
from benchmarks.report import Run, Table
from benchmarks.texts import Writer
from chatbot import build_chain
from tests.support.apps import new_id
from tests.support.documents import pdf

TURNS, PASTE_TOKENS, PDF_PAGES, CODE_TOKENS = 1_000, 5_000, 30, 2_000  # the usual sizes
CODE_RATE = 1_000
STALL_MS = 250  # four frames
PAUSE = "pause, ms"
ON_HISTORY = ("import", "export", "search", "compaction", "recall")

Send = Callable[[Order, str], Awaitable[Timing]]


async def measure(run: Run) -> list[Table]:
    table = Table(
        "Large jobs",
        "Each job once, while another visitor reads a stream; a pause is the longest gap between that "
        "stream's frames meanwhile, and about 63 ms is none. Compaction (the first send after an import), "
        "recall (the next send, about an old message) and a paste are timed to the first token. Code is "
        f"timed as tail lag at {CODE_RATE:,} tokens a second, with the reply limit raised to fit. Search "
        "is for a word that is nowhere, the slowest kind. The page is a real browser; the chain runs in "
        "the harness's process.",
    )
    for scale in (1, 10):
        for way, work in (("page", _page), ("API", _api), ("chain", _chain)):
            with running("ours", run.model, max_reply_tokens=30_000) as server:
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
        self._table.put(f"{job}, {size}", f"{self._way}, ms", seconds * 1000)
        self._table.put(
            f"{job}, {size}", f"{self._way} {PAUSE}", await self.pauses.longest(began, ended) * 1000
        )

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
    ):

        async def export() -> None:
            async with page.page.expect_download():
                await page.page.click('[data-act="export"][data-value="json"]')

        async def search() -> None:
            await page.page.fill("[name=search]", "zqxjk")
            await page.page.press("[name=search]", "Enter")  # or it would wait for more typing
            await page.page.wait_for_function("!document.querySelector('.mc-open')")

        async def attach() -> None:
            await page.page.set_input_files("#attach input", server.folder / "report.pdf")
            await page.page.wait_for_function("document.querySelector('#tray .mc-file')")

        await page.open()
        await jobs.time("import", jobs.turns, page.importing(jobs.said), needed=True)
        await page.show_panel("history")
        await jobs.time("export", jobs.turns, export)
        await jobs.time("search", jobs.turns, search)
        await page.show_panel("usage")
        await jobs.converse(page.send, page.new_chat)
        await page.new_chat()
        (server.folder / "report.pdf").write_bytes(_report(pages := PDF_PAGES * jobs.scale))
        await jobs.time("pdf", f"{pages} pages", attach)


async def _api(jobs: Jobs, server: Server) -> None:
    async with connected(server.url) as site, bystander.standing_by(server.url) as jobs.pauses:
        caller = Caller(site)
        await jobs.time("import", jobs.turns, lambda: caller.api("import_history", jobs.said), needed=True)
        await jobs.time("export", jobs.turns, lambda: caller.api("export"))
        await jobs.converse(caller.send, caller.clear)


async def _chain(jobs: Jobs, server: Server) -> None:
    async with connected(server.url) as site:  # a chain cannot import, so it takes over the app's database
        caller = Caller(site)
        await caller.api("import_history", jobs.said)
    server.stop()
    session_id = caller.session_id

    async def start_afresh() -> None:
        nonlocal session_id
        session_id = new_id()

    async def send(order: Order, question: str) -> Timing:
        timing = Timing(order, time.time())
        async for piece in stream(order.ask(question), session_id):
            timing.see(piece)
        return timing.whole()

    async def stand_by() -> None:
        while True:
            note = bystander.noting(jobs.pauses.add)
            async for piece in stream(bystander.order().ask(), new_id()):
                note(piece)

    async with _streaming(server) as stream:
        jobs.pauses = Pauses()
        other = asyncio.create_task(stand_by())
        try:
            await jobs.pauses.reach(time.time() + 2)
            await jobs.converse(send, start_afresh)
        finally:
            other.cancel()
            await asyncio.wait([other])


@asynccontextmanager
async def _streaming(server: Server) -> AsyncIterator[Callable[[str, str], AsyncIterator[str]]]:
    with patch.dict(os.environ, server.environment, clear=True), chdir(server.folder):
        chain = build_chain()
    try:
        yield lambda text, session_id: chain.astream(text, {"configurable": {"session_id": session_id}})
    finally:
        chain.close()


def _report(pages: int) -> bytes:
    writer = Writer(pages)
    next_line = ") Tj 0 -14 Td ("
    return pdf(*(next_line.join(writer.line(12) for _ in range(40)) for _ in range(pages)))
