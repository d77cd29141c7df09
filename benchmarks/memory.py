"""The server's resident memory, after one chat and over many sessions."""

import asyncio
from collections.abc import Iterator

from benchmarks.apps import Server, running
from benchmarks.clients import Site, Tab, connected
from benchmarks.model import Order
from benchmarks.pages import chromium, visiting
from benchmarks.report import Run, Table

AT_ONCE = 16
FLAT = 1.1
ROW = "After one chat, MB"


async def measure(run: Run) -> list[Table]:
    sessions = 1_000 if run.quick else 10_000
    table = Table(
        "Server memory",
        "Resident memory with a hosted model, after three turns in a browser. Then each of "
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
                    await _many(server, sessions, table)
    table.at_most("Within 1.25x of the recipe's", table.get(ROW), table.get(ROW, "recipe"), 1.25)
    table.at_most(
        f"Flat over {sessions:,} sessions", table.get(_row(sessions)), table.get(_row(sessions // 2)), FLAT
    )
    return [table]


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
