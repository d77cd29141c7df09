"""What one visitor sees in a real browser, at each length of conversation."""

import time
from collections.abc import Awaitable, Callable
from statistics import median
from typing import TypeVar

from benchmarks.apps import running
from benchmarks.model import Order
from benchmarks.pages import ChatPage, OurPage, Seen, chromium, visiting
from benchmarks.report import Run, Table
from benchmarks.texts import Writer, end_mark

T = TypeVar("T")

TOKENS, RATE = 600, 100
SHORT_TOKENS = 20
UNCOMPACTED = 30  # turns; a compaction falls about every eighty
DUE_TURNS = 90  # a shorter import is not due for one
OTHER_TURNS = 3  # of the session that a switch starts from
PATIENCE_SECONDS = 16  # once a figure has taken this long, no further sample is begun
FRAME_MS = 17
LEAST_FRAMES = 30
FLAT = 1.25

FIRST, COMPACTS = "First token, ms", "First token of the send that compacts an import, ms"
LAG, CPU, FRAMES = "Tail lag, ms", "Browser CPU for one reply, s", "Frames a second"
LOAD, REFRESH, SWITCH = "Page load, ms", "Refresh, ms", "Session switch, ms"

METHOD = (
    "Headless Chromium. A turn is a short question and a four-paragraph Markdown answer. The visitor "
    "types, pauses and presses Enter; first token is the median of seven such sends (five in a quick "
    f"run), and a new chat is a newly loaded page each time. Tail lag, CPU and frames are for {TOKENS} "
    f"tokens at {RATE} a second. A page load starts with an empty cache and a refresh with a full one; "
    f"both end when the last answer is there. Ours imports all but the last {UNCOMPACTED} turns "
    f"({100 - DUE_TURNS} of 100), compacts them on one send (a figure of its own) and takes the rest turn "
    "by turn, which leaves it as a chat grown that long would be, except that recall by meaning may still be "
    "indexing it meanwhile. Peers without a store are given their "
    "history as they start, and have no sessions to switch between."
)


def row(figure: str, turns: int) -> str:
    return f"{figure}, {turns:,} turns" if turns else f"{figure}, new chat"


async def measure(run: Run) -> list[Table]:
    table = Table("In the browser", METHOD)
    async with chromium() as browser:
        table.method += f" Chromium {browser.version}."
        for app in run.apps:
            for turns in filter(run.wants, (0, 100, 1_000, 10_000) if app == "ours" else (0, 100)):
                with running(app, run.model, Writer(turns).history(0 if app == "ours" else turns)) as server:
                    async with visiting(browser, app, server) as page:
                        await page.open()
                        await page.send(Order(SHORT_TOKENS))  # so that the server has loaded what it needs
                        figures = await _arriving(run, page, turns) if turns else {}
                        figures |= await _chatting(run, page, turns)
                for figure, value in figures.items():
                    table.put(row(figure, turns), app, value)
    order = [FIRST, COMPACTS, LAG, CPU, FRAMES, LOAD, REFRESH, SWITCH]
    table.rows = {
        name: cells for figure in order for name, cells in table.rows.items() if name.startswith(figure)
    }
    _judge(table, run.brief)
    return [table]


async def _arriving(run: Run, page: ChatPage, turns: int) -> dict[str, float]:
    figures, mark = {}, end_mark(turns)
    if page.stores:
        other = await page.keep(OTHER_TURNS)
        if isinstance(page, OurPage):
            link = await page.keep(imported := max(turns - UNCOMPACTED, DUE_TURNS))
            seen = await page.send(Order(0, kind="markdown"))
            figures[COMPACTS] = (seen.first - seen.sent) * 1000
            mark = (await page.grow(turns - imported - 1)).last
        else:
            link = await page.keep(turns)

    if run.brief:
        await page.open(mark)
        return figures

    async def load() -> float:
        await page.empty_cache()
        return await refresh()

    async def refresh() -> float:
        return (await page.open(mark) or 0) * 1000

    async def switch() -> float:
        await page.switch(other, end_mark(OTHER_TURNS))
        return await page.switch(link, mark) * 1000

    count = 3 if run.quick else 5
    figures[LOAD] = median(await _samples(load, count))
    figures[REFRESH] = median(await _samples(refresh, count))
    if page.stores:
        await page.show_sessions()
        figures[SWITCH] = median(await _samples(switch, count))
        await page.open(mark)
    return figures


async def _chatting(run: Run, page: ChatPage, turns: int) -> dict[str, float]:
    writer = Writer(turns + 1)

    async def send(tokens: int = SHORT_TOKENS) -> Seen:
        if not turns:
            await page.new_chat()
        return await page.send(Order(tokens, RATE), f"{writer.line(12)}?")

    sends = [await send() for _ in range(_sends(run))]
    first = {FIRST: median(seen.first - seen.sent for seen in sends) * 1000}
    if run.brief and turns > 100:
        return first
    replies = await _samples(lambda: send(TOKENS), 3 if turns == 100 and not (run.quick or run.brief) else 1)
    calls = run.model.replies()
    return first | {
        LAG: median(seen.last - calls[seen.order.tag]["due"] for seen in replies) * 1000,
        CPU: median(seen.cpu for seen in replies),
        FRAMES: median(seen.frames / max(seen.last - seen.first, TOKENS / RATE) for seen in replies),
    }


def _sends(run: Run) -> int:
    return 5 if run.quick else 7


async def _samples(take: Callable[[], Awaitable[T]], most: int) -> list[T]:
    began = time.monotonic()
    taken: list[T] = []
    while len(taken) < most and time.monotonic() - began < PATIENCE_SECONDS:
        taken.append(await take())
    return taken


def _judge(table: Table, brief: bool) -> None:
    def beside_peers(name: str, wording: str, times: float = 1, plus: float = 0) -> None:
        table.at_most(f"{name}: {wording}", table.get(name), table.best_peer(name), times, plus)

    beside_peers(row(FIRST, 0), "no slower than the best peer")
    beside_peers(row(FIRST, 100), "half of the best peer's", 0.5)
    for name in (row(FIRST, 1_000), row(FIRST, 10_000)):
        table.at_most(f"{name}: within 1.5x of our new chat", table.get(name), table.get(row(FIRST, 0)), 1.5)
    beside_peers(row(LAG, 100), "within a screen frame of the best peer's", plus=FRAME_MS)
    for turns in (0, 100):
        beside_peers(row(CPU, turns), "half of the best peer's", 0.5)
    table.at_least(f"{row(FRAMES, 0)}: at least {LEAST_FRAMES}", table.get(row(FRAMES, 0)), LEAST_FRAMES)
    for figure in () if brief else (LOAD, REFRESH, SWITCH):
        beside_peers(row(figure, 100), "no slower than the best peer")
        name = row(figure, 10_000)
        table.at_most(
            f"{name}: flat (within {FLAT}x of 100 turns)", table.get(name), table.get(row(figure, 100)), FLAT
        )
