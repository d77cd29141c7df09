"""Each app's page in headless Chromium, which can reach nothing but loopback."""

import asyncio
import json
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from playwright.async_api import Browser, Page, async_playwright

from benchmarks.apps import HERE, RELEASE, Server
from benchmarks.clients import Caller, Timing, connected
from benchmarks.model import Order
from benchmarks.peer_clients import open_webui_chat
from benchmarks.texts import Writer, end_mark

WAIT_SECONDS = 180
KEY_MILLISECONDS = 60
BEFORE_ENTER_SECONDS = 0.3
QUIET_CORES, QUIET_STEP, QUIET_STEPS = 0.25, 0.2, 100


@dataclass
class Seen(Timing):
    frames: int = 0  # in which the reply grew
    cpu: float = 0.0  # seconds, of all the browser's processes, from Enter until it is quiet again


@asynccontextmanager
async def chromium() -> AsyncIterator[Browser]:
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=path, args=offline)


class ChatPage:
    """A stock Gradio chat, and what all the pages share."""

    box = "textarea:visible"
    replies = ".bot-row"
    stores = False  # whether it keeps sessions; the others are given their history as they start

    def __init__(self, browser: Browser, page: Page, server: Server) -> None:
        self.page = page
        self.server = server
        self.address = server.url
        self._browser = browser

    async def open(self, mark: str = "") -> float | None:
        """Load the page. Gives the seconds until `mark` was there."""
        await self.page.goto(self.address, wait_until="commit")
        seconds = await self.until(mark) if mark else None
        await self.page.locator(self.box).wait_for()
        await self.quiet()
        return seconds

    async def new_chat(self) -> None:
        await self.open()

    async def empty_cache(self) -> None:
        await self.page.goto("about:blank")
        session = await self.page.context.new_cdp_session(self.page)
        await session.send("Network.clearBrowserCache")
        await session.detach()

    async def send(self, order: Order, question: str = "Tell me more.") -> Seen:
        box = self.page.locator(self.box)
        await box.click()
        await self.page.keyboard.insert_text(order.ask(question)[:-12])
        await self.page.keyboard.type(order.ask(question)[-12:], delay=KEY_MILLISECONDS)
        return await self.enter(order)

    async def enter(self, order: Order) -> Seen:
        """Send what has been typed."""
        await asyncio.sleep(BEFORE_ENTER_SECONDS)
        before = await self._cpu()
        await self.page.keyboard.press("Enter")
        last, first = await self._seen(order.last), await self._seen(order.first)
        await self.quiet()
        times = (milliseconds / 1000 for milliseconds in (first["acted"], first["time"], last["time"]))
        seen = Seen(order, *times)
        seen.frames, seen.cpu = last["frames"] - first["frames"], await self._cpu() - before
        return seen

    async def until(self, mark: str) -> float:
        seen = await self._seen(mark)
        return (seen["time"] - seen["acted"]) / 1000

    async def quiet(self) -> None:
        """Wait until the browser has done its drawing."""
        for _ in range(QUIET_STEPS):
            before = await self._cpu()
            await asyncio.sleep(QUIET_STEP)
            if await self._cpu() - before < QUIET_CORES * QUIET_STEP:
                return

    async def keep(self, turns: int) -> str:
        """Store a session of this length, to be opened from now on. Gives the selector of its link."""
        raise NotImplementedError

    async def show_sessions(self) -> None:
        raise NotImplementedError

    async def switch(self, link: str, mark: str) -> float:
        await self.page.evaluate("mark => bench.forget(mark)", mark)
        await self.page.click(link)
        seconds = await self.until(mark)
        await self.quiet()
        return seconds

    async def _seen(self, mark: str) -> dict[str, Any]:
        return await asyncio.wait_for(self.page.evaluate("mark => bench.until(mark)", mark), WAIT_SECONDS)

    async def _cpu(self) -> float:
        session = await self._browser.new_browser_cdp_session()
        processes = (await session.send("SystemInfo.getProcessInfo"))["processInfo"]
        await session.detach()
        return sum(process["cpuTime"] for process in processes)


class OurPage(ChatPage):
    box = "#message textarea"
    stores = True

    async def session_id(self) -> str:
        return str(await self.page.get_attribute(".mc-tray", "data-session"))

    async def new_chat(self) -> None:
        await self.open()
        old = await self.session_id()
        await self.page.click("#clear")
        await self.page.wait_for_selector(f'.mc-tray:not([data-session="{old}"])', state="attached")
        await self.open()

    async def keep(self, turns: int) -> str:
        await self.session_id()  # the page is ready
        await self.importing(Writer(turns).history(turns))()
        await self.quiet()
        return f'.mc-open[data-value="{await self.session_id()}"]'

    def importing(self, said: list[dict[str, str]]) -> Callable[[], Awaitable[None]]:
        """Saves the file, which is no part of the time, and gives the act of choosing it."""
        path = self.server.folder / "history.json"
        path.write_text(json.dumps(said))

        async def choose() -> None:
            await self.page.set_input_files("#import input", path)
            await self.until(end_mark(len(said) // 2))

        return choose

    async def grow(self, turns: int) -> Order:
        """Add turns as a visitor would have. Gives the last one's order."""
        writer = Writer(turns)
        async with connected(self.server.url) as site:
            caller = Caller(site, await self.session_id())
            for _ in range(turns):
                await caller.send(order := Order(0, kind="markdown"), writer.line(10))
        return order

    async def show_panel(self, name: str) -> None:
        await self.page.click(f'[role=tab][data-value="{name}"]')
        await self.page.wait_for_selector(f'[data-panel="{name}"]')

    async def show_sessions(self) -> None:
        await self.show_panel("history")


class ChainlitPage(ChatPage):
    box = "#chat-input"
    replies = ".ai-message"


class OpenWebUIPage(ChatPage):
    box = "#chat-input"
    replies = ".chat-assistant"
    stores = True

    async def open(self, mark: str = "") -> float | None:
        seconds = await super().open(mark)
        if await self.page.locator(".modal").count():  # the release notes, on a first visit
            await self.page.locator(".modal").get_by_role("button").last.click()
            await self.quiet()
        return seconds

    async def keep(self, turns: int) -> str:
        chat = open_webui_chat(Writer(turns).history(turns))
        headers = {"Authorization": f"Bearer {await self.page.evaluate('localStorage.token')}"}
        url = f"{self.server.url}/api/v1/chats/new"
        stored = await (await self.page.request.post(url, data={"chat": chat}, headers=headers)).json()
        self.address = f"{self.server.url}/c/{stored['id']}"
        return f'#sidebar a[href="/c/{stored["id"]}"]'

    async def show_sessions(self) -> None:
        await self.page.get_by_role("button", name="Open Sidebar").first.click()


@asynccontextmanager
async def visiting(browser: Browser, app: str, server: Server) -> AsyncIterator[Any]:
    kinds = {"ours": OurPage, RELEASE: OurPage, "chainlit": ChainlitPage, "openwebui": OpenWebUIPage}
    kind = kinds.get(app, ChatPage)
    async with await browser.new_context(viewport={"width": 1280, "height": 720}, locale="en-US") as context:
        context.set_default_timeout(WAIT_SECONDS * 1000)
        await context.add_init_script(f"(\n{(HERE / 'watch.js').read_text()})({kind.replies!r})")
        yield kind(browser, await context.new_page(), server)
