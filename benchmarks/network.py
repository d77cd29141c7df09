"""The first token from a model that is far away, for a visitor who has been idle."""

import asyncio
import random
import tempfile
from contextlib import AsyncExitStack
from copy import copy
from pathlib import Path
from statistics import median

import trustme

from benchmarks.apps import running
from benchmarks.model import Order
from benchmarks.pages import ChatPage, chromium, visiting
from benchmarks.report import Run, Table
from tests.support.relays import Distant, Secured

ROUND_TRIP = 0.08
IDLE_MINUTES = 2
KEPT_SECONDS = 75  # nginx's default for an idle connection
KEY_SECONDS = 0.06, 0.26
TOKENS, RATE = 20, 100
FIRST, OPENED = "First token, ms", "Connections opened for the send, or just after"


async def measure(run: Run) -> list[Table]:
    copies, minutes = 1 if run.quick else 3, run.minutes or IDLE_MINUTES
    table = Table(
        "Over a network",
        f"The stand-in is behind TLS 1.3 and a relay that makes a round trip take {ROUND_TRIP * 1000:g} ms, "
        f"the TCP handshake's included. It closes a connection after {KEPT_SECONDS} idle seconds. A visitor "
        f"in Chromium has one turn, is idle for {minutes:g} minutes or a little more, then types a short "
        f"question at about six keys a second and presses Enter. The median of {copies} processes of each "
        "app, which all idle side by side and then take turns.",
    )
    async with AsyncExitStack() as stack:
        authority, roots = trustme.CA(), Path(stack.enter_context(tempfile.TemporaryDirectory()), "roots.pem")
        authority.cert_pem.write_to_path(roots)
        secured = stack.enter_context(Secured(run.model.port, authority, idle_seconds=KEPT_SECONDS))
        far = copy(run.model)
        distant = stack.enter_context(Distant(secured.port, ROUND_TRIP))
        far.origin = f"https://127.0.0.1:{distant.port}"
        pages: list[tuple[str, ChatPage]] = []
        for app in run.apps * copies:
            server = stack.enter_context(running(app, far, SSL_CERT_FILE=roots, REQUESTS_CA_BUNDLE=roots))
            browser = await stack.enter_async_context(chromium())  # a shared one would never be quiet
            pages.append((app, page := await stack.enter_async_context(visiting(browser, app, server))))
            await page.open()
            await page.send(Order(TOKENS, RATE))
        await asyncio.sleep(minutes * 60)
        times: dict[str, list[float]] = {app: [] for app in run.apps}
        for app, page in pages:
            await _type(page, (order := Order(TOKENS, RATE)).ask("Why?"))
            before = distant.opened
            seen = await page.enter(order)
            times[app].append((seen.first - seen.sent) * 1000)
            table.put(OPENED, app, max(distant.opened - before, table.get(OPENED, app) or 0))
    for row, figure in ((FIRST, median), ("Fastest, ms", min), ("Slowest, ms", max)):
        for app in run.apps:
            table.put(row, app, figure(times[app]))
    table.at_most("Half of the best peer's", table.get(FIRST), table.best_peer(FIRST), 0.5)
    return [table]


async def _type(page: ChatPage, text: str) -> None:
    pace = random.Random(0)
    await page.page.locator(page.box).click()
    for key in text:
        await page.page.keyboard.type(key)
        await asyncio.sleep(pace.uniform(*KEY_SECONDS))
