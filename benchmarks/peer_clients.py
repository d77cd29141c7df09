"""The peers' visitors without a browser. Both of their pages speak Socket.IO over a WebSocket."""

import asyncio
import json
import time
from collections.abc import Callable
from typing import Any

from benchmarks.clients import REQUEST_SECONDS, Site, Timing
from benchmarks.model import Order
from benchmarks.texts import end_mark
from tests.support.apps import new_id

MODEL = "qwen-plus"


class PeerTab:
    """A chat that starts with `said`."""

    def __init__(self, site: Site, said: list[dict[str, str]]) -> None:
        self._site, self._said = site, said
        self._on_frame: Callable[[str], object] = lambda _: None
        self._frames: asyncio.Task[None] | None = None
        self._wanted, self._found, self._frame = "", asyncio.Event(), ""

    async def open(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        if self._frames:
            self._frames.cancel()

    async def send(self, order: Order) -> Timing:
        self.timing = timing = Timing(order, time.time())
        self._on_frame = timing.see
        self._expect(order.last)
        await self._ask(order.ask())
        await self._expected()
        return timing.whole()

    async def _ask(self, text: str) -> None:
        raise NotImplementedError

    async def _connect(self, login: dict[str, str]) -> str:
        """Gives the socket's id."""
        self._socket = await self._site.http.ws_connect("/ws/socket.io/?EIO=4&transport=websocket")
        await self._socket.receive()
        self._frames = asyncio.create_task(self._read())
        return json.loads((await self._exchange("40" + json.dumps(login), '40{"sid"'))[2:])["sid"]

    async def _exchange(self, packet: str, wanted: str) -> str:
        self._expect(wanted)
        await self._socket.send_str(packet)
        return await self._expected()

    def _expect(self, wanted: str) -> None:
        self._wanted = wanted
        self._found.clear()

    async def _expected(self) -> str:
        await asyncio.wait_for(self._found.wait(), REQUEST_SECONDS)
        return self._frame

    async def _read(self) -> None:
        async with self._socket:
            async for frame in self._socket:
                if frame.data == "2":
                    await self._socket.send_str("3")
                self._on_frame(frame.data)
                if self._wanted in frame.data:
                    self._frame = frame.data
                    self._found.set()
        self._found.set()


class ChainlitTab(PeerTab):
    """Its server was given the history as it started."""

    async def open(self) -> None:
        await self._connect({"sessionId": new_id(), "clientType": "webapp"})
        await self._exchange('42["connection_successful"]', end_mark(len(self._said) // 2))

    async def _ask(self, text: str) -> None:
        message = {"id": new_id(), "name": "User", "type": "user_message", "output": text, "createdAt": None}
        await self._socket.send_str(
            "42" + json.dumps(["client_message", {"message": message, "fileReferences": []}])
        )


class OpenWebUITab(PeerTab):
    """Each has an account, since a reply goes to every socket of its user. It asks for no title or tags."""

    async def open(self) -> None:
        self._token = ""
        self._token = (await self._post("/api/v1/auths/signin", email="", password=""))["token"]
        account = {
            "name": "Visitor",
            "email": f"{new_id()}@example.com",
            "password": new_id(),
            "role": "admin",
        }
        self._token = (await self._post("/api/v1/auths/add", **account))["token"]
        self._chat = await self._post("/api/v1/chats/new", chat=open_webui_chat(self._said))
        self._socket_id = await self._connect({"token": self._token})

    async def _ask(self, text: str) -> None:
        parent, reply = self._chat["chat"]["history"]["currentId"], new_id()
        question = {
            "id": new_id(),
            "parentId": parent,
            "childrenIds": [reply],
            "role": "user",
            "content": text,
        }
        await self._post(
            "/api/chat/completions",
            model=MODEL,
            stream=True,
            chat_id=self._chat["id"],
            session_id=self._socket_id,
            id=reply,
            parent_id=parent,
            user_message=question | {"timestamp": int(time.time()), "models": [MODEL]},
        )

    async def _post(self, path: str, **body: object) -> Any:
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        async with self._site.http.post(path, json=body, headers=headers) as response:
            return await response.json()


def open_webui_chat(said: list[dict[str, str]]) -> dict[str, Any]:
    ids: list[Any] = [None, *(new_id() for _ in said), None]
    messages = [
        message
        | {"id": own, "parentId": parent, "childrenIds": [child] if child else [], "timestamp": 1}
        | ({"model": MODEL, "done": True} if message["role"] == "assistant" else {})
        for message, parent, own, child in zip(said, ids, ids[1:], ids[2:], strict=False)
    ]
    history = {"messages": {message["id"]: message for message in messages}, "currentId": ids[-2]}
    return {"title": f"{len(said) // 2} turns", "models": [MODEL], "history": history, "messages": messages}
