"""Fifty visitors, a faulty model and a crash; then the books must balance and the server be at rest."""

import asyncio
import random
import time
from typing import Any

import aiohttp
import psutil

from benchmarks.apps import Server, running
from benchmarks.audit import MARK, Diary, audit
from benchmarks.clients import Caller, Site, Tab, connected
from benchmarks.model import FAULTS, Order
from benchmarks.report import Run, Table
from benchmarks.texts import Writer
from chatbot.locales import say
from tests.support.apps import Refused, new_id

VISITORS = 50
FAULT_SHARE = 0.2
ENDINGS = {"read": 65, "stop": 12, "refresh": 15, "clear": 8}  # of a turn, by weight
# So that stalls end, and sessions compact, many times within the run.
SETTINGS: dict[str, Any] = {"stall_seconds": 5, "min_new_token_count": 2_000}
TURN_SECONDS = 90
SETTLE_SECONDS = 10
MORE_THREADS, MORE_MEMORY = 4, 1.25


async def measure(run: Run) -> list[Table]:
    minutes = run.minutes or 10
    table = Table(
        "Soak",
        f"{minutes:g} minutes of {VISITORS} visitors, half through the page's events and half through "
        "the API, who send, stop, clear and refresh. A fifth of their turns meet a 429, a 500, a stall or "
        "a dropped connection, and the server gets `kill -9` halfway. Stalls are given up after 5 s and "
        "sessions compact every 2,000 tokens. Rest is the state after one quiet turn by as many visitors, "
        "before the soak.",
    )
    diary = Diary()
    with running("ours", run.model, **SETTINGS) as server:
        async with connected(server.url) as site:
            await asyncio.gather(*(Visitor(site, number, diary).warm_up() for number in range(VISITORS)))
        before = await _rest(server)
        async with connected(server.url) as site:
            seconds = minutes * 60
            visits = [Visitor(site, number, diary).visit(time.time() + seconds) for number in range(VISITORS)]
            await asyncio.gather(*visits, _crash(server, seconds / 2, diary))
        after = await _rest(server)
        async with connected(server.url) as site:
            await audit(site, diary, calls := run.model.calls(), table)
        tracebacks = server.log.count("Traceback")
        if tracebacks:
            print(server.log[-5000:])
    table.at_most("Tracebacks in the server's log", tracebacks, 0)
    table.at_most("Running turns at rest", after["turns"], 0)
    table.at_most("Visitors' connections at rest", after["visitors"], 0)
    table.at_most(
        "Calls still open at the stand-in", sum(c["status"] == 200 and not c["ended"] for c in calls), 0
    )
    table.at_most("Idle connections kept for the model, at most one a visitor", after["model"], VISITORS)
    table.at_most("Threads at rest", after["threads"], before["threads"], plus=MORE_THREADS)
    table.at_most("Memory at rest, MB", after["memory"], before["memory"], MORE_MEMORY)
    return [table]


class Visitor:
    def __init__(self, site: Site, number: int, diary: Diary) -> None:
        self._site, self._number, self._diary = site, number, diary
        self._random, self._writer = random.Random(number), Writer(number)
        self._token = new_id()
        self._overtaken = False
        self._tab = self._new_tab(new_id())

    async def warm_up(self) -> None:
        await self._tab.open()
        await self._send(Order(100, 50))
        self._tab.close()

    async def visit(self, until: float) -> None:
        step = self._tab.open
        while time.time() < until:
            began = time.time()
            try:
                async with asyncio.timeout(TURN_SECONDS):
                    await step()
                step = self._turn
            except (aiohttp.ClientError, OSError, Refused) as error:
                self._diary.errors.append((began, time.time(), repr(error)))
                step = self._refresh
            await asyncio.sleep(self._random.uniform(0.2, 2))
        self._tab.close()

    async def _turn(self) -> None:
        chance = self._random
        fault = chance.choice(list(FAULTS)) if chance.random() < FAULT_SHARE else ""
        order = Order(chance.randint(30, 300), 50, fault)
        [ending] = chance.choices(list(ENDINGS), list(ENDINGS.values()))
        self._diary.done.update([f"Turns ended by {ending}", f"Turns with fault: {fault or 'none'}"])
        sending = asyncio.create_task(self._send(order))
        try:
            if ending != "read":
                await asyncio.wait([sending], timeout=chance.uniform(0, order.tokens / order.rate))
            if ending == "refresh":
                sending.cancel()
                self._overtaken = order.tag not in self._diary.accepted
                return await self._refresh()
            if ending != "read":
                self._diary.stopped[order.tag] = time.time()
                await (self._tab.stop() if ending == "stop" else self._tab.clear())
                self._diary.owners[self._tab.session_id] = self._number  # a Clear can overtake its send
            await sending
        finally:
            sending.cancel()
            await asyncio.gather(sending, return_exceptions=True)

    async def _send(self, order: Order) -> None:
        tab, diary = self._tab, self._diary
        diary.visitors[order.tag] = self._number
        diary.owners[tab.session_id] = self._number

        def see(frame: str) -> None:
            self._see(frame)
            if not isinstance(tab, Tab):  # the API gives no frame until the message is stored
                diary.accepted.add(order.tag)

        tab.on_frame = see
        overtaken, self._overtaken = self._overtaken, False
        try:
            await tab.say(order.ask(self._writer.line(20)))
        except Refused as refusal:
            if overtaken and str(refusal) == say("service.busy", "en"):
                self._overtaken = True  # that turn may outlast the next send too
                diary.done["Sends refused as busy, after a refresh had overtaken the send before"] += 1
            elif not order.kind:
                raise

    async def _refresh(self) -> None:
        self._tab.close()
        self._tab = self._new_tab(self._tab.session_id)
        await self._tab.open()  # a page follows a running turn to its end
        while (await self._tab.api("snapshot"))["running"]:  # noqa: ASYNC110
            await asyncio.sleep(0.5)

    def _new_tab(self, session_id: str) -> Caller:
        tab = Tab(self._site, session_id, self._token) if self._number % 2 else Caller(self._site, session_id)
        tab.on_frame = self._see
        return tab

    def _see(self, frame: str) -> None:
        for kind, digits in MARK.findall(frame):
            tag = int(digits)
            self._diary.shown.add((self._number, tag))
            self._diary.accepted.add(tag)
            if kind == "LAST":
                self._diary.finished.setdefault(tag, time.time())


async def _crash(server: Server, after: float, diary: Diary) -> None:
    await asyncio.sleep(after)
    diary.killed = time.time()
    server.kill()
    await asyncio.to_thread(server.start)
    diary.restarted = time.time()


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
