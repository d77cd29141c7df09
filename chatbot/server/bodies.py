"""Bodies in and out: each is bounded, counted against its party's memory, and cut off if it stalls."""

import asyncio
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import Message, Receive, Send

from chatbot.errors import ChatError
from chatbot.files.attachments import MAX_UPLOAD_BYTES
from chatbot.files.imports import MAX_FILE_BYTES
from chatbot.server.memory_limit import MemoryClaim

MAX_JSON_BYTES = 20_000_000
MAX_JSON_VALUES = 2_000_000  # parsed, a body of tiny values takes many times its size
MAX_FORM_BYTES = 10_000
# Parsing holds the bytes and two copies of the text, and one emoji makes a copy four times as large.
BYTE_WEIGHT, VALUE_WEIGHT = 10, 100
PART_BYTES = 250_000
STALL_SECONDS = 60


class TooLargeError(ChatError):
    """A request's body is over its limit."""


class StalledError(Exception):
    """The caller has stopped sending or taking a body."""


@dataclass(slots=True)
class Incoming:
    """A request's `receive`."""

    receive: Receive
    claim: MemoryClaim
    most: int
    upload: bool  # its route claims the memory, since only that knows how the file is read
    size: int = 0
    values: int = 0
    ended: bool = False

    @classmethod
    def of(cls, path: str, receive: Receive, claim: MemoryClaim, public: bool) -> "Incoming":
        if path in ("/page/attach", "/page/import"):
            own = path == "/page/import" and not public
            return cls(receive, claim, MAX_FILE_BYTES if own else MAX_UPLOAD_BYTES, True)
        at_door = path.startswith(("/login", "/door/", "/owner/login"))
        return cls(receive, claim, MAX_FORM_BYTES if at_door else MAX_JSON_BYTES, False)

    def require(self, size: int) -> None:
        if size > self.most or self.values > MAX_JSON_VALUES:
            key = "service.body_too_large" if size > self.most else "service.too_many_values"
            raise TooLargeError(key, megabytes=self.most // 2**20 if self.upload else MAX_JSON_BYTES // 10**6)

    async def __call__(self) -> Message:
        if self.ended:  # what is left to hear is that the caller has gone
            return await self.receive()
        try:
            async with asyncio.timeout(STALL_SECONDS):
                message = await self.receive()
        except TimeoutError:
            raise ChatError("service.slow_upload") from None
        body, self.ended = message.get("body", b""), not message.get("more_body")
        values = 0 if self.upload else sum(map(body.count, (b"[", b"{", b",")))
        self.size, self.values = self.size + len(body), self.values + values
        self.require(self.size)
        if body and not self.upload:
            self.claim.grow(len(body) * BYTE_WEIGHT + values * VALUE_WEIGHT)
        return message


@dataclass(slots=True)
class Outgoing:
    """A request's `send`. A large body goes in parts: sent whole, it would wait in a buffer, uncounted."""

    send: Send
    claim: MemoryClaim
    start: Message | None = None  # held back until it is known that there is room for the body

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            if int(Headers(raw=message["headers"]).get("content-length", 0)) > PART_BYTES:
                self.start = message
                return
        elif self.start:
            if not message.get("more_body"):
                self.claim.grow(max(0, 2 * len(message.get("body", b"")) - self.claim.size))
            await self.send(self.start)
            self.start = None
        if len(body := message.get("body", b"")) < PART_BYTES // 10:
            return await self.send(message)
        for begin in range(0, len(body), PART_BYTES):
            end = begin + PART_BYTES
            more = end < len(body) or message.get("more_body", False)
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    await self.send({**message, "body": body[begin:end], "more_body": more})
            except TimeoutError:
                raise StalledError from None
            await asyncio.sleep(0)  # each part is compressed on the event loop
