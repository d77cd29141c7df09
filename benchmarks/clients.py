"""Visitors without a browser. They share the machine with the app, so they parse as little as they can."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Self

import aiohttp

from benchmarks.model import Order
from tests.support.apps import Refused, new_id

REQUEST_SECONDS = 300
INDEX_SECONDS = 3_600


@dataclass
class Timing:
    """When a question was sent, and when its reply's first and last words came, in Unix time."""

    order: Order
    sent: float
    first: float = 0.0
    last: float = 0.0

    def see(self, text: str) -> None:
        if not self.first and self.order.first in text:
            self.first = time.time()
        if not self.last and self.order.last in text:
            self.last = time.time()

    def whole(self) -> Self:
        if not self.last:
            raise Refused("The reply's last word never came.")
        return self


@dataclass
class Site:
    http: aiohttp.ClientSession
    events: dict[str, int]  # Gradio's, by name


@asynccontextmanager
async def connected(url: str, gradio: bool = True) -> AsyncIterator[Site]:
    # Idle connections are dropped before the server drops them, or a request could meet one that is closing.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
    timeout = aiohttp.ClientTimeout(sock_read=REQUEST_SECONDS)
    async with aiohttp.ClientSession(
        url, connector=connector, timeout=timeout, raise_for_status=True
    ) as http:
        events = (await (await http.get("/config")).json())["dependencies"] if gradio else []
        yield Site(http, {event["api_name"]: event["id"] for event in events})


class Caller:
    """One Gradio session, over the queue protocol that the page and `gradio_client` speak."""

    def __init__(self, site: Site, session_id: str | None = None) -> None:
        self.site = site
        self.session_id = session_id or new_id()
        self.on_frame: Callable[[str], object] = lambda _: None
        self.headers: dict[str, str] = {}
        self._hash = uuid.uuid4().hex
        self._reading = asyncio.Lock()
        self._ended: dict[str, dict[str, Any]] = {}

    async def call(self, name: str, *data: object, event: object = None) -> list[Any]:
        body = {
            "data": data,
            "event_data": event,
            "fn_index": self.site.events[name],
            "session_hash": self._hash,
        }
        async with self.site.http.post("/gradio_api/queue/join", json=body, headers=self.headers) as response:
            event_id = (await response.json())["event_id"]
        async with self._reading:  # a session's events share one stream
            if event_id not in self._ended:
                await self._read()
        if not (ended := self._ended.pop(event_id, None)):
            raise ConnectionError("The stream ended before the event.")
        if not ended["success"]:
            raise Refused(ended["output"].get("error"))
        return ended["output"]["data"]

    async def api(self, name: str, *data: object) -> Any:
        """One of our endpoints, on this session."""
        return (await self.call(name, *data, self.session_id))[0]

    async def indexed(self) -> None:
        """Wait until recall by meaning has caught up with this session."""
        async with asyncio.timeout(INDEX_SECONDS):
            while (await self.api("snapshot"))["indexing"]:  # noqa: ASYNC110
                await asyncio.sleep(0.2)

    async def say(self, text: str) -> None:
        await self.api("chat", text)

    async def stop(self) -> None:
        await self.api("stop")

    async def clear(self) -> None:
        await self.stop()
        self.session_id = new_id()

    async def open(self) -> None:
        """A caller of the API holds nothing open."""

    def close(self) -> None:
        pass

    async def send(self, order: Order, question: str = "Tell me more.") -> Timing:
        self.timing = timing = Timing(order, time.time())
        self.on_frame = timing.see
        await self.say(order.ask(question))
        return timing.whole()

    async def _read(self) -> None:
        path = f"/gradio_api/queue/data?session_hash={self._hash}"
        async with self.site.http.get(path, headers=self.headers) as response:
            held = bytearray()
            async for data in response.content.iter_any():
                held += data
                if b"\n" not in data:
                    continue
                *frames, held = held.split(b"\n\n")
                for frame in frames:
                    if frame.startswith(b'data: {"msg":"process_generating"'):
                        self.on_frame(frame.decode())
                    elif frame.startswith(b'data: {"msg":"process_completed"'):
                        ended = json.loads(frame[6:])
                        self._ended[ended["event_id"]] = ended


class Tab(Caller):
    """Our page's own events."""

    def __init__(self, site: Site, session_id: str | None = None, visitor: str | None = None) -> None:
        super().__init__(site, session_id)
        self.visitor = visitor or new_id()

    async def open(self) -> None:
        await self._event("on_load")

    async def say(self, text: str) -> None:
        await self._event("on_act", action="send", value=text)

    async def stop(self) -> None:
        await self._event("on_act", action="stop")

    async def clear(self) -> None:
        self.session_id = (await self._event("on_act", action="clear"))[-1]["session"]

    async def draft(self, text: str) -> dict[str, Any]:
        return await self._post("draft", json={"text": text})

    async def attach(self, name: str, data: bytes) -> None:
        await self._post("attach", params={"name": name}, data=data)

    async def _post(self, route: str, **request: Any) -> dict[str, Any]:
        headers = self.headers | {"X-Session": self.session_id, "X-Visitor": self.visitor}
        async with self.site.http.post(f"/page/{route}", headers=headers, **request) as response:
            return await response.json()

    async def _event(self, name: str, **event: object) -> list[Any]:
        return await self.call(name, None, {"visitor": self.visitor, "session": self.session_id}, event=event)
