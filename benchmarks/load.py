"""How many streams one process holds."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

import psutil

from benchmarks.apps import Server, running
from benchmarks.clients import Caller, ChainlitTab, Site, Tab, Timing, connected
from benchmarks.model import Order
from benchmarks.report import Run, Table
from benchmarks.texts import Writer, end_mark

TURNS, TOKENS, RATE = 20, 500, 50
RAMP_SECONDS = 2
LAG_SECONDS = 1
# Tail lag starts at the call, so an app that makes visitors wait their turn would pass with any N.
FIRST_SECONDS = TOKENS / RATE / 2
GIVE_UP_SECONDS = 45
FIRST = {"ours": 200, "chainlit": 100}  # where a search begins
FEWEST, MOST = 6, 1_600
ARRIVING = 8  # visitors who are set up at once, before the clock starts
ROW = "Streams held"


async def measure(run: Run) -> list[Table]:
    levels = Table(
        "Load, level by level",
        f"N visitors, each with {TURNS} earlier turns and an open connection, send within {RAMP_SECONDS} s "
        f"and read {TOKENS} tokens at {RATE} a second. Tail lag runs from when the stand-in was due to "
        "send its last word, so a wait before the call shows only in the first token. Processor time is "
        "in cores.",
    )
    held = Table(
        "Load",
        f"The largest N tried with no error, a p95 tail lag of at most {LAG_SECONDS} s, and a p95 first "
        f"token of at most {FIRST_SECONDS:g} s, so that the streams really overlap. N doubles or "
        f"halves until the verdict changes, then the gap is halved {'once' if run.quick else 'twice'}.",
    )
    for way, app in (("page", "ours"), ("api", "ours"), ("chainlit", "chainlit")):
        if app not in run.apps or (app == "ours" and not run.wants(way)):
            continue

        async def holds(count: int, way: str = way, app: str = app) -> bool:
            # A new process for each level, so that none inherits the backlog of the last.
            with running(app, run.model, Writer().history(TURNS)) as server:
                return await _level(run, server, way, count, levels)

        if run.n:
            await holds(run.n)
        else:
            held.put(ROW, way, await _search(holds, FIRST[app], 1 if run.quick else 2))
    for way, name in (("page", "the page's events"), ("api", "`/chat`")):
        held.at_least(f"Twice Chainlit's, through {name}", held.get(ROW, way), held.get(ROW, "chainlit"), 2)
    return [levels] if run.n else [levels, held]


async def _search(holds: Callable[[int], Awaitable[bool]], count: int, halvings: int) -> int:
    good = bad = 0
    while not (good and bad) and FEWEST <= count <= MOST:
        if await holds(count):
            good, count = count, count * 2
        else:
            bad, count = count, count // 2
    for _ in range(halvings if good and bad else 0):
        count = (good + bad) // 2
        good, bad = (count, bad) if await holds(count) else (good, count)
    return good


async def _level(run: Run, server: Server, way: str, count: int, table: Table) -> bool:
    arriving = asyncio.Semaphore(ARRIVING)

    async def arrive(site: Site, number: int) -> Caller | ChainlitTab:
        async with arriving:
            visitor: Caller | ChainlitTab = ChainlitTab(site, end_mark(TURNS))
            if way != "chainlit":
                visitor = (Tab if way == "page" else Caller)(site)
                await visitor.api("import_history", Writer(number).history(TURNS))
            await visitor.open()
            return visitor

    async def read(visitor: Caller | ChainlitTab, number: int) -> Timing:
        await asyncio.sleep(RAMP_SECONDS * number / count)
        return await asyncio.wait_for(visitor.send(Order(TOKENS, RATE)), GIVE_UP_SECONDS)

    processes = {"app": server.process.pid, "stand-in": run.model.process.pid, "client": None}

    def busy() -> list[float]:
        return [sum(psutil.Process(pid).cpu_times()[:2]) for pid in processes.values()]

    async with connected(server.url, gradio=way != "chainlit") as site:
        warming, *visitors = await asyncio.gather(*(arrive(site, number) for number in range(count + 1)))
        await warming.send(Order(20))
        began, before = time.monotonic(), busy()
        results = await asyncio.gather(*map(read, visitors, range(count)), return_exceptions=True)
        cores = [(now - then) / (time.monotonic() - began) for now, then in zip(busy(), before, strict=True)]
        for visitor in (warming, *visitors):
            visitor.close()

    calls = run.model.replies()
    timings = [result for result in results if isinstance(result, Timing)]
    lag = _p95([timing.last - calls[timing.order.tag]["due"] for timing in timings])
    row = f"{way}, N = {count}"
    table.put(row, "p95 tail lag, s", lag)
    table.put(row, "p95 first token, s", first := _p95([timing.first - timing.sent for timing in timings]))
    table.put(row, "errors", count - len(timings))
    for name, share in zip(processes, cores, strict=True):
        table.put(row, name, round(share, 2))
    return len(timings) == count and (lag or 0) <= LAG_SECONDS and (first or 0) <= FIRST_SECONDS


def _p95(values: list[float]) -> float | None:
    return sorted(values)[math.ceil(0.95 * len(values)) - 1] if values else None
