"""A crowd that sends at once: how long it waits, and how many streams are held."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from functools import partial

import psutil

from benchmarks.apps import Server, running
from benchmarks.clients import Caller, Site, Tab, Timing, connected
from benchmarks.model import Order
from benchmarks.peer_clients import ChainlitTab, OpenWebUITab, PeerTab
from benchmarks.report import Run, Table
from benchmarks.texts import Writer

TURNS, TOKENS, RATE = 20, 500, 50
RAMP_SECONDS = 2
LAG_SECONDS = 1
# Tail lag starts at the call, so an app that makes visitors wait their turn would pass with any N.
FIRST_SECONDS = TOKENS / RATE / 2
GIVE_UP_SECONDS = 45
CROWD = 400
MORE_STREAMS = 4  # times Chainlit's
FEWEST, MOST = 6, 1_600
ARRIVING = 8  # visitors who are set up at once, before the clock starts
PEERS = {"chainlit": ChainlitTab, "openwebui": OpenWebUITab}
REPLICAS = {"postgres": 1, "replicas": 2}  # through the page, on PostgreSQL
# By way in: the levels of a brief run. A search begins at the first.
LEVELS = {
    "chainlit": (100, 150, 200, CROWD),
    "openwebui": (25, 50, 100),
    "page": (CROWD, 600),
    "api": (CROWD, 600),
    "postgres": (CROWD,),
    "replicas": (CROWD,),
}
HELD, FIRST, LAG = "Streams held", "p95 first token, s", "p95 tail lag, s"


async def measure(run: Run) -> list[Table]:
    levels = Table(
        "Load, level by level",
        f"N visitors, each with {TURNS} earlier turns and an open connection, send within {RAMP_SECONDS} s "
        f"and read {TOKENS} tokens at {RATE} a second. Tail lag runs from when the stand-in was due to "
        "send its last word, so a wait before the call shows only in the first token. A reply that is not "
        f"whole within {GIVE_UP_SECONDS} s is an error, and has no tail lag. `postgres` is the page on "
        "PostgreSQL (without fsync), and `replicas` is two processes on it, with half of the visitors each. "
        "Processor time is in cores.",
    )
    held = Table(
        "Load",
        f"The largest N tried with no error, a p95 tail lag of at most {LAG_SECONDS} s, and a p95 first "
        f"token of at most {FIRST_SECONDS:g} s, so that the streams really overlap.",
    )
    for way, counts in LEVELS.items():
        if (way if way in PEERS else "ours") not in run.apps or not run.wants(way):
            continue
        holds = partial(_level, run, levels, way)
        if run.n or run.brief:
            held.put(HELD, way, max([count * await holds(count) for count in run.n or counts]))
        else:
            held.put(HELD, way, await _search(holds, counts[0], 1 if run.quick else 2))
            if _row(way, CROWD) not in levels.rows:
                await holds(CROWD)
    for way in ("page", "api"):
        ours, theirs = _row(way, CROWD), _row("chainlit", CROWD)
        first = levels.get(ours, FIRST)
        levels.at_most(f"{ours}: first token in half of Chainlit's", first, levels.get(theirs, FIRST), 0.5)
        levels.at_most(f"{ours}: tail lag", levels.get(ours, LAG), LAG_SECONDS)
        held.at_least(
            f"{way}: four times Chainlit's", held.get(HELD, way), held.get(HELD, "chainlit"), MORE_STREAMS
        )
    return [levels, held]


def _row(way: str, count: int) -> str:
    return f"{way}, N = {count}"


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


@contextmanager
def _servers(run: Run, way: str) -> Iterator[list[Server]]:
    """New processes for each level, so that none inherits the backlog of the last."""
    with ExitStack() as stack:
        settings = {}
        if way in REPLICAS:
            from tests.support.databases import PostgreSQL

            settings["database_url"] = stack.enter_context(PostgreSQL()).new_database()
        start = partial(running, way if way in PEERS else "ours", run.model, Writer().history(TURNS))
        yield [stack.enter_context(start(**settings)) for _ in range(REPLICAS.get(way, 1))]


async def _level(run: Run, table: Table, way: str, count: int) -> bool:
    arriving = asyncio.Semaphore(1 if way == "openwebui" else ARRIVING)  # whose first sign-ins would race

    async def arrive(site: Site, number: int) -> Caller | PeerTab:
        async with arriving:
            said = Writer(number).history(TURNS)
            await run.model.expect(said)
            visitor = PEERS[way](site, said) if way in PEERS else (Caller if way == "api" else Tab)(site)
            if isinstance(visitor, Caller):
                await visitor.api("import_history", said)
            await visitor.open()
            return visitor

    async def read(visitor: Caller | PeerTab, number: int) -> Timing:
        await asyncio.sleep(RAMP_SECONDS * number / count)
        return await asyncio.wait_for(visitor.send(Order(TOKENS, RATE)), GIVE_UP_SECONDS)

    def busy() -> list[float]:
        return [sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids) for pids in processes.values()]

    async with AsyncExitStack() as stack:
        servers = stack.enter_context(_servers(run, way))
        processes: dict[str, list[int | None]] = {
            "app": [server.process.pid for server in servers],
            "stand-in": [run.model.process.pid],
            "client": [None],
        }
        sites = [await stack.enter_async_context(connected(each.url, way not in PEERS)) for each in servers]
        spare = len(sites)  # each server has one turn first, to load what it needs
        everyone = await asyncio.gather(*(arrive(sites[n % spare], n) for n in range(count + spare)))
        for visitor in everyone[:spare]:
            await visitor.send(Order(20))
        began, before = time.monotonic(), busy()
        results = await asyncio.gather(*map(read, everyone[spare:], range(count)), return_exceptions=True)
        cores = [(now - then) / (time.monotonic() - began) for now, then in zip(busy(), before, strict=True)]
        for visitor in everyone:
            visitor.close()

    calls = run.model.replies()
    timings = [result for result in results if isinstance(result, Timing)]
    lag = _p95([timing.last - calls[timing.order.tag]["due"] for timing in timings])
    row = _row(way, count)
    table.put(row, LAG, lag)
    begun = [visitor.timing for visitor in everyone[spare:]]  # with those whose reply never ended
    first = _p95([timing.first - timing.sent if timing.first else GIVE_UP_SECONDS for timing in begun])
    table.put(row, FIRST, first)
    table.put(
        row, "input tokens", max((calls[each.order.tag]["input_tokens"] for each in timings), default=0)
    )
    table.put(row, "errors", count - len(timings))
    for name, share in zip(processes, cores, strict=True):
        table.put(row, name, round(share, 2))
    return len(timings) == count and (lag or 0) <= LAG_SECONDS and (first or 0) <= FIRST_SECONDS


def _p95(values: list[float]) -> float | None:
    return sorted(values)[math.ceil(0.95 * len(values)) - 1] if values else None
