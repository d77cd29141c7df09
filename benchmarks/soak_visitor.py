"""One of the soak's visitors, who does a little of everything and writes it in the diary."""

import asyncio
import random
import time

import aiohttp

from benchmarks.audit import MARK, Diary
from benchmarks.clients import Caller, Site, Tab
from benchmarks.features import PRICES, SEES, TOOL_SERVER
from benchmarks.model import FAULTS, Order
from benchmarks.texts import Writer
from chatbot.locales import say
from tests.support.apps import Refused, new_id
from tests.support.documents import pdf, picture

FAULT_SHARE, TOOL_SHARE, SWITCH_SHARE, FILE_SHARE = 0.2, 0.1, 0.15, 0.06
ENDINGS = {"read": 55, "hurry": 10, "stop": 12, "refresh": 15, "clear": 8}  # of a turn, by weight
LARGE_FILE_TOKENS = 12_000
TURN_SECONDS = 90


class Visitor:
    """Odd numbers use the page's events, and even ones the API."""

    def __init__(self, site: Site, number: int, diary: Diary, headers: dict[str, str]) -> None:
        self._site, self._number, self._diary, self._headers = site, number, diary, headers
        self._random, self._writer = random.Random(number), Writer(number)
        self._token = new_id()
        self._overtaken = False
        self._model = ""
        self._answered = asyncio.Event()
        self._tab = self._new_tab(new_id())

    async def warm_up(self) -> None:
        await self._tab.open()
        await self._send(Order(100, 50))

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
            await asyncio.sleep(0.1 if self._overtaken else self._random.uniform(0.2, 2))

    async def _turn(self) -> None:
        chance, diary = self._random, self._diary
        diary.owners[self._tab.session_id] = self._number
        fault = chance.choice(list(FAULTS)) if chance.random() < FAULT_SHARE else ""
        order = Order(chance.randint(30, 300), 50, fault or ("tool" if chance.random() < TOOL_SHARE else ""))
        [ending] = chance.choices(list(ENDINGS), list(ENDINGS.values()))
        if not self._overtaken:
            await self._prepare(order)
        diary.done.update([f"Turns ended by {ending}", f"Turns with fault: {fault or 'none'}"])
        self._answered.clear()
        sending, answered = asyncio.create_task(self._send(order)), asyncio.create_task(self._answered.wait())
        try:
            if ending == "hurry":  # on to the next message, without waiting for a summary behind this reply
                await asyncio.wait([sending, answered], return_when=asyncio.FIRST_COMPLETED)
                if not sending.done():
                    self._overtaken, self._tab = True, self._new_tab(self._tab.session_id)
                    return
            elif ending != "read":
                await asyncio.wait([sending], timeout=chance.uniform(0, order.tokens / order.rate))
            if ending == "refresh":
                sending.cancel()
                self._overtaken = order.tag not in diary.accepted
                return await self._refresh()
            if ending in ("stop", "clear"):
                diary.stops[self._tab.session_id].append(time.time())
                await (self._tab.stop() if ending == "stop" else self._tab.clear())
                diary.owners[self._tab.session_id] = self._number  # a Clear can overtake its send
                self._model = ""
            await sending
            await self._is_running()
        finally:
            sending.cancel()
            answered.cancel()
            await asyncio.gather(sending, return_exceptions=True)

    async def _prepare(self, order: Order) -> None:
        chance, tab = self._random, self._tab
        if order.kind == "tool" or chance.random() < SWITCH_SHARE:
            self._model = chance.choice(list(PRICES))
            await tab.api(
                "configure", {"model": self._model, "tool_servers": {TOOL_SERVER: order.kind == "tool"}}
            )
        if not isinstance(tab, Tab):
            return
        if chance.random() < FILE_SHARE:
            kind = "png" if self._model == SEES else chance.choice(["txt", "md", "pdf"])
            await tab.attach(name := f"file{order.tag}.{kind}", self._file(kind))
            self._diary.files[tab.session_id].append(name)
            self._diary.done[f"Files attached: {kind}"] += 1
        await tab.draft(self._writer.line(10))

    def _file(self, kind: str) -> bytes:
        if kind == "png":
            return picture(self._random.randint(300, 1200))
        if kind == "pdf":
            return pdf(self._writer.line(12), self._writer.line(12))
        return "".join(self._writer.prose(LARGE_FILE_TOKENS if kind == "md" else 200)).encode()

    async def _send(self, order: Order) -> None:
        tab, diary = self._tab, self._diary
        diary.visitors[order.tag] = self._number
        diary.owners[tab.session_id] = self._number

        def see(frame: str) -> None:
            self._see(frame)
            if order.last in frame:
                self._answered.set()
            if not isinstance(tab, Tab):  # the API gives no frame until the message is stored
                diary.accepted.add(order.tag)

        tab.on_frame = see
        overtaken, self._overtaken = self._overtaken, False
        try:
            await tab.say(order.ask(self._writer.line(20)))
        except Refused as refusal:
            if overtaken and str(refusal) == say("service.busy", "en"):
                self._overtaken = True  # that turn may outlast the next send too
                diary.done["Sends refused as busy, with the turn before not waited for"] += 1
            elif self._number in diary.budgets and "budget" in str(refusal):
                diary.done["Sends refused by an invite's budget"] += 1
            elif order.kind not in FAULTS:
                raise

    async def _refresh(self) -> None:
        self._tab = self._new_tab(self._tab.session_id)
        await self._tab.open()  # a page follows a running turn to its end
        while await self._is_running():  # noqa: ASYNC110
            await asyncio.sleep(0.5)

    async def _is_running(self) -> bool:
        asked = time.time()
        if not (running := (await self._tab.api("snapshot"))["running"]):
            self._diary.quiet[self._tab.session_id].append(asked)
        return bool(running)

    def _new_tab(self, session_id: str) -> Caller:
        tab = Tab(self._site, session_id, self._token) if self._number % 2 else Caller(self._site, session_id)
        tab.on_frame, tab.headers = self._see, self._headers
        return tab

    def _see(self, frame: str) -> None:
        for kind, digits in MARK.findall(frame):
            tag = int(digits)
            self._diary.shown.add((self._number, tag))
            self._diary.accepted.add(tag)
            if kind == "LAST":
                self._diary.finished.setdefault(tag, time.time())
