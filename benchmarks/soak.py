"""Fifty visitors, a faulty model and a crash; then the books must balance and the server be at rest."""

import asyncio
import tempfile
import time
from decimal import Decimal
from pathlib import Path
from typing import Any

import psutil

from benchmarks import features
from benchmarks.apps import Server, running
from benchmarks.audit import Diary, audit
from benchmarks.clients import connected
from benchmarks.memory import load_encoder
from benchmarks.report import Run, Table
from benchmarks.soak_visitor import Visitor

VISITORS = 50
INVITED, SHORT_OF_MONEY = range(20), range(20, 24)
SMALL_BUDGET = Decimal("0.01")  # in CNY; a few turns use it up
SETTINGS: dict[str, Any] = {
    "stall_seconds": 5,  # so that stalls end, and sessions compact, many times within the run
    "min_new_token_count": 2_000,
    "daily_cost": "10000 CNY",
    "visitor_monthly_cost": "1000 CNY",
}
SUMMARY_SECONDS = 2
KILL_AT = 0.25  # of the run
SETTLE_SECONDS = 10
MORE_THREADS = 4
# What the caches may hold: recall indexes 150, histories 38, drawn messages 32, and 1,000 tabs.
CACHES_MB = 230
LEVEL = 1.03
STEPS = 6  # in which memory is noted, after the restart


async def measure(run: Run) -> list[Table]:
    minutes = run.minutes or 10
    table = Table(
        "Soak",
        f"{minutes:g} minutes of {VISITORS} visitors, half through the page's events and half through "
        "the API, who send, stop, clear and refresh, move between three models on two servers, and call an "
        "MCP tool. Those on the page also type, and attach files and images. All are under money budgets; "
        f"{len(INVITED) + len(SHORT_OF_MONEY)} are invited, {len(SHORT_OF_MONEY)} of them with too little. A "
        "fifth of their turns meet a 429, a 500, a stall or a dropped connection, and the server gets "
        "`kill -9` a quarter of the way. Stalls are given up after 5 s, and sessions compact every 2,000 "
        "tokens, with recall by meaning. Rest is the state before the soak, with the encoder loaded and "
        "after one quiet turn by as many visitors.",
    )
    diary, seconds = Diary(), minutes * 60
    diary.budgets = dict.fromkeys(SHORT_OF_MONEY, SMALL_BUDGET)
    run.model.set(summary_seconds=SUMMARY_SECONDS)
    with (
        tempfile.TemporaryDirectory(prefix="bench-") as folder,
        running("ours", run.model, **SETTINGS, **features.settings_in(Path(folder), run.model)) as server,
    ):
        await load_encoder(server)
        earlier = len(run.model.calls())
        passes = features.invite(server, INVITED, "1000 CNY")
        passes |= features.invite(server, SHORT_OF_MONEY, f"{SMALL_BUDGET} CNY")
        async with connected(server.url) as site:
            await asyncio.gather(
                *(Visitor(site, n, diary, passes.get(n, {})).warm_up() for n in range(VISITORS))
            )
        before = await _rest(server)
        async with connected(server.url) as site:
            until = time.time() + seconds
            visits = (Visitor(site, n, diary, passes.get(n, {})).visit(until) for n in range(VISITORS))
            sizes, *_ = await asyncio.gather(_crash_and_watch(server, until, diary), *visits)
        after = await _rest(server)
        diary.tool_runs = features.tool_runs(Path(folder))
        async with connected(server.url) as site:
            await audit(site, diary, passes, calls := run.model.calls()[earlier:], table)
        if tracebacks := server.log.count("Traceback"):
            print(server.log[server.log.index("Traceback") :][:5000])
    table.put("Memory at rest before, MB", "count", before["memory"])
    for step, size in enumerate(sizes, 1):
        table.put(f"Memory {step}/{STEPS} of the way from the restart, MB", "count", size)
    table.at_most("Tracebacks in the server's log", tracebacks, 0)
    table.at_most("Running turns at rest", after["turns"], 0)
    table.at_most("Visitors' connections at rest", after["visitors"], 0)
    table.at_most(
        "Calls still open at the stand-in", sum(c["status"] == 200 and not c["ended"] for c in calls), 0
    )
    table.at_most("Idle connections kept for the model, at most one a visitor", after["model"], VISITORS)
    table.at_most("Threads at rest", after["threads"], before["threads"], plus=MORE_THREADS)
    highest = max(*sizes, after["memory"])
    table.at_most(
        "Memory stays within what the caches may hold, MB", highest, before["memory"], plus=CACHES_MB
    )
    table.at_most("Memory has levelled off over the last third, MB", sizes[-1], sizes[-3], LEVEL)
    return [table]


async def _crash_and_watch(server: Server, until: float, diary: Diary) -> list[float]:
    """Gives the new process's memory at each step."""
    await asyncio.sleep((until - time.time()) * KILL_AT)
    diary.killed = time.time()
    server.kill()
    await asyncio.to_thread(server.start)
    diary.restarted = time.time()
    sizes = []
    for left in range(STEPS, 0, -1):
        await asyncio.sleep((until - time.time()) / left)
        assert server.process.poll() is None, "The server has died."
        sizes.append(server.megabytes)
    return sizes


async def _rest(server: Server) -> dict[str, float]:
    """The server's state, once its idle connections have had time to close."""
    process = psutil.Process(server.process.pid)

    def connections(inbound: bool) -> int:
        held = (each for each in process.net_connections() if each.status != psutil.CONN_LISTEN)
        return sum((each.laddr.port == server.port) == inbound for each in held)

    await asyncio.sleep(SETTLE_SECONDS)
    state = {
        "visitors": connections(inbound=True),
        "model": connections(inbound=False),
        "threads": process.num_threads(),
        "memory": server.megabytes,
    }
    async with connected(server.url, gradio=False) as site:
        return state | {"turns": (await (await site.http.get("/health")).json())["running_turns"]}
