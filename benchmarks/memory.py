"""The server's resident memory, after one chat and over many sessions."""

import asyncio
from collections.abc import Iterator

from benchmarks.apps import RELEASE, Server, running
from benchmarks.clients import Caller, Site, Tab, connected
from benchmarks.model import Order
from benchmarks.pages import chromium, visiting
from benchmarks.report import Run, Table
from benchmarks.texts import Writer

AT_ONCE = 16
FLAT = 1.1
ENCODER_MB = 250
RECALLED_TURNS = 30
ROW, ENCODER = "After one chat, MB", "Once the encoder is loaded, MB"


async def measure(run: Run) -> list[Table]:
    sessions = 1_000 if run.quick else 10_000
    table = Table(
        "Server memory",
        "Resident memory with a hosted model, after three turns in a browser, and after a chat of "
        f"{RECALLED_TURNS} turns has been compacted and indexed by meaning. Then each of "
        f"{sessions:,} new visitors sends one message through the page's event, in a new Gradio session, and "
        "leaves. Caches fill at first, so flat means that the second half adds at most a tenth.",
    )
    async with chromium() as browser:
        for app in run.apps:
            with running(app, run.model) as server:
                async with visiting(browser, app, server) as page:
                    await page.open()
                    for _ in range(3):
                        await page.send(Order(200))
                table.put(ROW, app, server.megabytes)
                if app == "ours":
                    await load_encoder(server)
                    table.put(ENCODER, app, server.megabytes)
                    if not run.brief:
                        await _many(server, sessions, table)
    table.at_most("No more than the first release", table.get(ROW), table.get(ROW, RELEASE))
    table.at_most(
        f"The encoder adds at most {ENCODER_MB} MB", table.get(ENCODER), table.get(ROW), plus=ENCODER_MB
    )
    table.at_most(
        f"Flat over {sessions:,} sessions", table.get(_row(sessions)), table.get(_row(sessions // 2)), FLAT
    )
    return [table]


async def load_encoder(server: Server) -> None:
    async with connected(server.url) as site:
        caller = Caller(site)
        await caller.api("import_history", Writer().history(RECALLED_TURNS))
        await caller.api("compact")
        await caller.indexed()
    assert "by words alone" not in server.log, server.log


async def _many(server: Server, sessions: int, table: Table) -> None:
    async def visit(site: Site, left: Iterator[int]) -> None:
        for _ in left:
            tab = Tab(site)
            await tab.open()
            await tab.send(Order(0, kind="markdown"))
            tab.close()

    done = 0
    async with connected(server.url) as site:
        for goal in (sessions // 10, sessions // 4, sessions // 2, sessions * 3 // 4, sessions):
            left = iter(range(done, done := goal))
            await asyncio.gather(*(visit(site, left) for _ in range(AT_ONCE)))
            table.put(_row(goal), "ours", server.megabytes)


def _row(sessions: int) -> str:
    return f"After {sessions:,} sessions, MB"
