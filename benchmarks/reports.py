"""The Spending tab on a million calls, while another visitor's reply streams."""

import asyncio
import random
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

from benchmarks.apps import Server
from benchmarks.bystander import standing_by
from benchmarks.report import Run, Table
from chatbot.records import Visitor
from chatbot.store import upgrade
from tests.support.apps import new_id
from tests.support.databases import connected
from tests.support.pages import visiting

CALLS_A_CHAT = 20
MODELS = ("qwen-plus", "qwen-max", "qwen-flash")
TIMED = """([control, wanted]) => new Promise((resolve) => {
  const began = performance.now();
  new MutationObserver((_, observer) => {
    if (!document.querySelector(wanted)) return;
    observer.disconnect();
    resolve(performance.now() - began);
  }).observe(document.querySelector("#panel"), { subtree: true, childList: true, attributes: true });
  document.querySelector(control).click();
})"""
OPENS, PAUSE = "Open the tab, ms", "Longest pause in another's stream, ms"


async def measure(run: Run) -> list[Table]:
    calls = 50_000 if run.quick else 1_000_000
    table = Table(
        "Spending",
        f"{calls:,} calls on SQLite, stored by the first release: {CALLS_A_CHAT} to a chat, a minute apart, "
        f"on {len(MODELS)} models over a year. One visitor made them all. Times are from the click until "
        "Chromium has the figures, as the median of five.",
    )
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        token = new_id()
        _store(Path(folder, "chat.db"), Visitor.of(token).id, calls)
        server = Server(folder, run.model).start()
        try:
            table.put("First start, which upgrades the database, s", "ours", server.start_seconds)
            async with standing_by(server.url) as pauses:
                began = await asyncio.to_thread(_visit, server, token, table)
                table.put(PAUSE, "ours", 1000 * await pauses.longest(began, time.time()))
        finally:
            server.kill()
    table.at_most("Opens in 200 ms", table.get(OPENS), 200)
    table.at_most("Pauses no stream for 250 ms", table.get(PAUSE), 250)
    return [table]


def _visit(server: Server, token: str, table: Table) -> float:
    """Gives the moment at which the page had loaded."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        with visiting(browser, server, load=False) as page:
            tab = page.tab
            tab.route(
                "**/queue/join*",
                lambda route: route.continue_(post_data=_as(route.request.post_data_json, token)),
            )
            page.load()
            tab.unroute("**/queue/join*")
            began, times = time.time(), []
            for _ in range(5):
                times.append(tab.evaluate(TIMED, ["[role=tab][data-value=spending]", "[data-spent=range]"]))
                page.open("usage")
            table.put("Open it for the first time, ms", "ours", times[0])
            table.put(OPENS, "ours", median(times))
            page.open("spending")
            for days in (30, 365):
                times = []
                for shift in range(5):
                    first = date.today() - timedelta(days - 1 + shift)
                    tab.fill("[name=first]", str(first))
                    show = ["[data-submit=spending_range] button", f"#spending[data-first='{first}']"]
                    times.append(tab.evaluate(TIMED, show))
                table.put(f"Show the last {days} days, ms", "ours", median(times))
            started = time.monotonic()
            with tab.expect_download(timeout=120_000):
                page.button("Download CSV").click()
            table.put("The year as CSV, s", "ours", time.monotonic() - started)
        return began


def _as(event: dict[str, list[object]], token: str) -> dict[str, list[object]]:
    """The page's first event, from a browser that has kept this visitor's token."""
    return event | {"data": [*event["data"][:-1], {"visitor": token}]}


def _store(path: Path, owner: str, calls: int) -> None:
    with connected(f"sqlite:///{path}") as connection:
        upgrade.migrate(connection, "0001")
        connection.commit()
    draw, now = random.Random(0), time.time()
    starts = sorted(now - 1_200 - draw.uniform(0, 365 * 86_400) for _ in range(calls // CALLS_A_CHAT))
    chats = [(new_id(), start) for start in starts]

    def rows() -> Iterator[tuple[object, ...]]:
        for session_id, start in chats:
            model = draw.choice(MODELS)
            for turn in range(CALLS_A_CHAT):
                purpose, sent, got = (
                    "summary" if turn == 12 else "reply",
                    500 * turn + 30,
                    draw.randint(50, 900),
                )
                cost = 800_000 * sent + 2_000_000 * got
                yield session_id, turn, purpose, model, start + 60 * turn, sent, got, sent // 2, cost

    with closing(sqlite3.connect(path)) as database, database:
        database.executemany(
            "INSERT INTO sessions (id, owner, address, title, options, last_id, revision, context_tokens, "
            "stored_bytes, created, updated) VALUES (?1, ?2, '', 'A chat', '{}', 0, 1, 0, 0, ?3, ?3)",
            ((session_id, owner, start) for session_id, start in chats),
        )
        database.executemany(
            "INSERT INTO calls (session_id, question_id, turn, purpose, model, status, started, "
            "counted_input, predicted_input, counted_output, input_tokens, output_tokens, source, "
            "cached_tokens, cost, currency, setup, imported) "
            "VALUES (?1, ?2, ?2, ?3, ?4, 'done', ?5, ?6, ?6, ?7, ?6, ?7, 'billed', ?8, ?9, 'CNY', '', 0)",
            rows(),
        )
