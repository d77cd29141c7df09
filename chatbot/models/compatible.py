"""DashScope's compatible mode and every other OpenAI-compatible server, through one async client.

It is aiohttp and not the OpenAI SDK because it reads a stream with half the CPU (see docs/performance.md).
"""

import asyncio
import json
import ssl
from contextlib import suppress
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi
from langchain_core.messages import BaseMessage
from pydantic import Field, InstanceOf
from pydantic_core import from_json
from yarl import URL

from chatbot.models.base import CallOptions, StreamingModel, to_openai
from chatbot.models.server_errors import Cause, Fault, refusal
from chatbot.models.stream_parser import StreamParser
from chatbot.records import JsonObject

MAX_LINE_BYTES = 16 << 20
MAX_ERROR_BYTES = 64 << 10
CONNECT_SECONDS = 10
LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Client:
    """One server's connections. It sends the key that it is given to that server, and nothing else."""

    def __init__(self, base_url: str, key: str, stall_seconds: float) -> None:
        base = URL(base_url)
        self.url = base.with_path(base.path.rstrip("/") + "/chat/completions", keep_query=True)
        self._headers = {"Content-Type": "application/json", "Accept": "text/event-stream"}
        if key:
            self._headers["Authorization"] = f"Bearer {key}"
        # Shorter than a stall, so that a host that never answers is known to have cost nothing.
        self._timeout = aiohttp.ClientTimeout(connect=min(CONNECT_SECONDS, stall_seconds * 0.9))
        # aiohttp's own `trust_env` would also send credentials from .netrc.
        direct = base.host in LOOPBACK or proxy_bypass(base.host or "")
        self._proxy = None if direct else getproxies().get(base.scheme)
        self._tls: ssl.SSLContext | bool = True
        if base.scheme == "https":
            self._tls = ssl.create_default_context()
            self._tls.load_verify_locations(certifi.where())  # Python on macOS may have no roots of its own
        self._sessions: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, asyncio.Task[None]]] = {}

    async def post(self, body: JsonObject) -> aiohttp.ClientResponse:
        data = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        try:
            return await self._session().post(
                self.url, data=data, headers=self._headers, proxy=self._proxy, allow_redirects=False
            )
        except (aiohttp.ClientError, OSError) as error:
            raise Fault(Cause.UNREACHABLE, f"{type(error).__name__}: {error}") from None

    async def close(self) -> None:
        for loop, (session, keeper) in list(self._sessions.items()):
            with suppress(RuntimeError):  # that loop has closed
                loop.call_soon_threadsafe(keeper.cancel)
            if loop is asyncio.get_running_loop():
                await session.close()
                await asyncio.wait([keeper])

    def _session(self) -> aiohttp.ClientSession:
        """A session belongs to one event loop. A task keeps it, so it closes when that loop ends."""
        loop = asyncio.get_running_loop()

        async def keep() -> None:
            try:
                await asyncio.Event().wait()
            finally:
                await self._sessions.pop(loop)[0].close()

        if loop not in self._sessions:
            connector = aiohttp.TCPConnector(limit=0, ssl=self._tls, keepalive_timeout=50)
            jar = aiohttp.DummyCookieJar()
            session = aiohttp.ClientSession(connector=connector, timeout=self._timeout, cookie_jar=jar)
            self._sessions[loop] = session, loop.create_task(keep())
        return self._sessions[loop][0]


class CompatibleModel(StreamingModel):
    client: InstanceOf[Client] = Field(exclude=True, repr=False)
    dashscope: bool = False

    @property
    def _llm_type(self) -> str:
        return "openai-compatible"

    def body(self, messages: list[BaseMessage], options: CallOptions) -> JsonObject:
        is_openai = f".{self.client.url.host}".endswith(".api.openai.com")
        return {
            "model": self.model_name,
            "messages": [to_openai(message) for message in messages],
            "stream": True,
            "stream_options": {"include_usage": True},
            **options.fields("max_completion_tokens" if is_openai else "max_tokens", self.dashscope),
        }

    async def _call(self, messages: list[BaseMessage], options: CallOptions, parser: StreamParser) -> None:
        async with await self.client.post(self.body(messages, options)) as response:
            # Some servers stream under a plain content type, so only a page or a JSON value is ruled out.
            if response.status != 200 or response.content_type in ("application/json", "text/html"):
                raise await _refusal(response)
            try:
                await _read(response.content, parser)
            except (aiohttp.ClientError, OSError) as error:
                raise Fault(Cause.CUT_OFF, f"{type(error).__name__}: {error}") from None
            if not (parser.answered or parser.finish or response.content_type == "text/event-stream"):
                raise Fault(Cause.NOT_A_STREAM, response.content_type)
            # A connection can be used again only once its body has ended, which follows [DONE] closely.
            with suppress(TimeoutError):
                async with asyncio.timeout(0.02):
                    await response.content.wait_eof()


async def _read(content: aiohttp.StreamReader, parser: StreamParser) -> None:
    """Server-sent events, one JSON value on each `data:` line."""
    rest = bytearray()
    while True:
        data = await content.readany()
        ended = not data
        if rest:
            rest += data
            if len(rest) > MAX_LINE_BYTES:
                raise Fault(Cause.NOT_A_STREAM, "a line is too long")
            if not ended and b"\n" not in data:
                continue
            data = bytes(rest)
        lines = data.split(b"\n")
        if rest or lines[-1]:
            rest[:] = b"" if ended else lines.pop()
        for line in lines:
            if line.startswith(b"data:"):
                if _event(line[5:], parser):
                    return
            elif line.startswith(b"error:"):  # llama.cpp
                raise refusal(None, _parsed(line[6:]))
        if ended:
            return


def _event(data: bytes, parser: StreamParser) -> bool:
    """True when it is the last."""
    try:
        event = from_json(data)
    except ValueError:
        if data.strip() in (b"", b"[DONE]"):
            return bool(data.strip())
        event = _parsed(data)  # the fast parser refuses half of an emoji
    if not isinstance(event, dict):
        raise Fault(Cause.CUT_OFF, event)
    choices = event.get("choices")
    if event.get("error") or (not choices and event.get("message")):
        raise refusal(None, event)
    if choices:
        parser.add(choices[0].get("delta") or {}, choices[0].get("finish_reason"))
    if usage := event.get("usage"):
        parser.bill(usage)
    return False


async def _refusal(response: aiohttp.ClientResponse) -> Fault:
    data = b""
    with suppress(aiohttp.ClientError, OSError):  # the status says enough
        async with asyncio.timeout(2):
            while part := await response.content.read(MAX_ERROR_BYTES - len(data)):
                data += part
    body = _parsed(data)
    if response.status != 200:
        return refusal(response.status, body, response.headers.get("Retry-After"))
    is_error = isinstance(body, dict) and (body.get("error") or body.get("code"))
    return refusal(None, body) if is_error else Fault(Cause.NOT_A_STREAM, response.content_type)


def _parsed(data: bytes) -> Any:
    text = data.decode(errors="replace")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
