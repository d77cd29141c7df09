"""Follows a tab's session and turns each snapshot into the values of the page's components."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import gradio as gr

from chatbot.errors import BusyError, ChatError, ClosingError
from chatbot.service import AppInfo
from chatbot.sessions.snapshot import Snapshot
from chatbot.turns.window import PROGRESS_SECONDS
from chatbot.ui.actions.registry import LOADERS, Visit
from chatbot.ui.tab import PANELS
from chatbot.ui.views.chat import ChatView, PieceCache
from chatbot.ui.views.templates import Site, render
from chatbot.ui.views.tools import asked_calls

METER_SECONDS = 0.25  # figures that change faster than this cannot be read


class PageRenderer:
    """One event's frames. A part that has not changed keeps its value, which costs nothing on the wire."""

    def __init__(self, visit: Visit, site: Site, pieces: PieceCache, following: bool) -> None:
        self._following = following  # if not, there is one frame, and the tab asks again
        self._visit = visit
        self._service = visit.service
        self._site = site
        self._tab = visit.tab
        self._chat = ChatView(pieces, visit.tab.language)
        self._parts: dict[str, tuple[object, str]] = {}
        self._meter_behind = False

    async def frames(self) -> AsyncGenerator[list[Any], None]:
        try:
            async with aclosing(self._frames()) as frames:
                async for values in frames:
                    yield values
                    if not self._following:
                        return
        except ChatError as error:  # the session cannot be read
            tray = render(
                "tray", self._tab.language, tab=self._tab, now=None, notice=error, busy=False, behind=True
            )
            yield [gr.skip(), gr.skip(), tray, gr.skip(), gr.skip()]

    async def _frames(self) -> AsyncGenerator[list[Any], None]:
        service, tab, last = self._service, self._tab, None
        while True:
            starting = self._starting(service.info())
            watching = service.watch(tab.session_id, self._visit.visitor, tab.pages, tab.call_pages)
            async with aclosing(watching), aclosing(self._echoed(watching)) as snapshots:
                async for snapshot in snapshots:
                    if snapshot.session.revision and snapshot.session.id == tab.session_id:
                        tab.options = snapshot.session.options
                    if _unstored(snapshot) and snapshot.session.id == tab.session_id:
                        tab.notice, tab.notice_in_panel = snapshot.error, False
                    elif isinstance(tab.notice, BusyError) and not snapshot.running:
                        tab.notice = None
                    if (values := await self._draw(snapshot)) != last:
                        yield (last := values)
            if not starting:
                return
            await asyncio.sleep(PROGRESS_SECONDS)

    def _starting(self, info: AppInfo) -> bool:
        """Something on show changes by itself, with no turn running."""
        tools = self._tab.panel == "settings" and any(server.starting for server in info.tool_servers)
        return tools or info.status.state not in ("ready", "failed")

    async def _echoed(self, snapshots: AsyncGenerator[Snapshot, None]) -> AsyncGenerator[Snapshot, None]:
        """Repeats a snapshot if the stream pauses while the meter is behind it."""
        now = await anext(snapshots, None)
        while now:
            yield now
            if not self._meter_behind:
                now = await anext(snapshots, None)
                continue
            coming = asyncio.ensure_future(anext(snapshots, None))
            try:
                if not (await asyncio.wait([coming], timeout=METER_SECONDS))[0]:
                    yield now
                now = await coming
            finally:
                if coming.cancel():
                    await asyncio.wait([coming])

    async def _draw(self, now: Snapshot) -> list[Any]:
        tab, info, state = self._tab, self._service.info(), now.state
        status, starting = info.status, self._starting(info)
        phase = (state.phase, state.place, state.store_version) if state else object()
        stored = (
            state.store_version if state else now.session.revision,
            now.running,
            now.summarising,
            status,
            starting,
        )
        meter = phase, int(time.monotonic() / METER_SECONDS)
        self._meter_behind = not self._stale("meter", meter)
        busy = now.running or now.summarising or starting
        shared: dict[str, Any] = {
            "tab": tab,
            "now": now,
            "site": self._site,
            "info": info,
            "visitor": self._visit.visitor,
            "asked": asked_calls(now),
            "notice": None if tab.notice_in_panel else tab.notice,
            "busy": busy,
            "behind": (busy and not self._following) or isinstance(tab.notice, ClosingError),
        }
        if self._stale("panel", stored) and not now.rush:
            panel = tab.panel
            loaded = await LOADERS[panel](self._visit, now) if panel in LOADERS else {}
            html = render("panel", tab.language, panel=panel, panels=PANELS, **shared, **loaded)
            self._parts["panel"] = stored, html
        for name, key in (("top", (stored, now.config.model)), ("tray", (phase, status)), ("meter", meter)):
            if self._stale(name, key) and (name == "tray" or not now.rush):
                self._parts[name] = key, render(name, tab.language, **shared)
        # Parsing a long message takes long enough to hold up other visitors.
        chat = await asyncio.to_thread(self._chat.of, now) if self._chat.is_slow(now) else self._chat.of(now)
        names = ("top", "tray", "meter", "panel")
        return [chat, *(self._parts[name][1] if name in self._parts else gr.skip() for name in names)]

    def _stale(self, name: str, key: object) -> bool:
        return name not in self._parts or self._parts[name][0] != key


def _unstored(now: Snapshot) -> bool:
    """The turn ended in an error that the chat does not show."""
    if now.error is None:
        return False
    latest = (message for message in now.messages if message.turn == now.messages[-1].turn)
    return not any(now.error.as_notice() in (message.notes or {}).get("notices", ()) for message in latest)
