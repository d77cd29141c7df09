"""DashScope's compatible mode and every other OpenAI-compatible server, through one async client.

It is aiohttp and not the OpenAI SDK because it reads a stream with half the CPU (see docs/performance.md).
"""

import asyncio
import json
import logging
import ssl
from contextlib import suppress
from ipaddress import ip_address
from types import SimpleNamespace
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi
from langchain_core.messages import BaseMessage
from pydantic import Field, InstanceOf
from yarl import URL

from chatbot.models import responses
from chatbot.models.answers import read_answer
from chatbot.models.base import StreamingModel
from chatbot.models.cancellation import note_sent
from chatbot.models.dialect import Dialect
from chatbot.models.lessons import Lesson, lessons
from chatbot.models.request_body import CallOptions, request_body
from chatbot.models.server_errors import Cause, Fault
from chatbot.models.stream_parser import StreamParser
from chatbot.records import JsonObject

log = logging.getLogger(__name__)

MAX_LESSONS = 6  # in one call; each answers a different refusal
CONNECT_SECONDS = 10
LOOPBACK = ("localhost", "127.0.0.1", "::1")
LOCAL_DOMAINS = (".local", ".localhost", ".lan", ".internal", ".home.arpa")


class Client:
    """One server's connections. It sends the key that it is given to that server, and nothing else."""

    def __init__(self, base_url: str, key: str, stall_seconds: float) -> None:
        base = URL(base_url)
        self.url = base.with_path(base.path.rstrip("/") + "/chat/completions", keep_query=True)
        self._responses_url = base.with_path(base.path.rstrip("/") + responses.PATH, keep_query=True)
        self.is_local = _is_local(base.host or "")
        self._headers = {"Content-Type": "application/json", "Accept": "text/event-stream, application/json"}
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
        for may_repeat in (True, False):
            seen = SimpleNamespace(reused=False)
            try:
                return await self._session().post(
                    self.url if "messages" in body else self._responses_url,
                    data=data,
                    headers=self._headers,
                    proxy=self._proxy,
                    allow_redirects=False,
                    trace_request_ctx=seen,
                )
            except (aiohttp.ClientError, OSError) as error:
                # llama.cpp closes a connection after a stream without saying so, and idle ones time out.
                if not (may_repeat and seen.reused):
                    raise Fault(Cause.UNREACHABLE, f"{type(error).__name__}: {error}") from None
                note_sent(False)
        raise AssertionError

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
            trace = aiohttp.TraceConfig()
            trace.on_request_headers_sent.append(_on_sent)
            trace.on_connection_reuseconn.append(_on_reuse)
            session = aiohttp.ClientSession(
                connector=connector, timeout=self._timeout, cookie_jar=jar, trace_configs=[trace]
            )
            self._sessions[loop] = session, loop.create_task(keep())
        return self._sessions[loop][0]


async def _on_sent(*_: Any) -> None:
    note_sent(True)


async def _on_reuse(_session: Any, context: Any, _details: Any) -> None:
    if context.trace_request_ctx:
        context.trace_request_ctx.reused = True


def _is_local(host: str) -> bool:
    try:
        return not ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(LOCAL_DOMAINS)


class CompatibleModel(StreamingModel):
    client: InstanceOf[Client] = Field(exclude=True, repr=False)

    @property
    def _llm_type(self) -> str:
        return "openai-compatible"

    def _works_in_silence(self, options: CallOptions, parser: StreamParser) -> bool:
        dialect = self.dialect
        if dialect.slow_start or self.client.is_local:
            return not parser.answered or bool(
                options.tools
            )  # it may hold a tool call back until it is whole
        thinks_unseen = (dialect.thinks or options.thinking_budget > 0) and not dialect.budget_field
        return not parser.answered and (thinks_unseen or "stream" in dialect.omit)

    async def _send(self, messages: list[BaseMessage], options: CallOptions, parser: StreamParser) -> None:
        await self._call(messages, options, parser)  # the client knows when the request has left

    async def _call(self, messages: list[BaseMessage], options: CallOptions, parser: StreamParser) -> None:
        """A refusal costs nothing, so one that names its reason is met with a changed request."""
        dialect, tried = self.dialect, [self.body(messages, options)]
        learned: Lesson = {}
        try:
            while fault := await self._try(tried[-1], dialect, parser):
                for lesson in lessons(fault, tried[-1], dialect) if len(tried) <= MAX_LESSONS else ():
                    changed = dialect.model_copy(update=lesson)
                    if (body := request_body(self.model_name, messages, options, changed)) not in tried:
                        dialect, learned = changed, learned | lesson
                        tried.append(body)
                        break
                else:
                    raise fault
        finally:
            # Only what worked is remembered.
            if learned and (parser.answered or parser.finish):
                log.info("The server of %s wants %s", self.model_name, learned)
                for name, value in learned.items():
                    setattr(self.dialect, name, value)

    async def _try(self, body: JsonObject, dialect: Dialect, parser: StreamParser) -> Fault | None:
        """Gives a refusal, and raises any other fault."""
        async with await self.client.post(body) as response:
            try:
                await read_answer(response, parser, body.get(dialect.limit_field))
            except Fault as fault:
                if parser.answered or parser.finish or parser.usage or not fault.is_refusal:
                    raise
                note_sent(False)
                if "messages" not in body and response.status in (404, 405):  # it lacks that protocol
                    raise Fault(Cause.NO_TOOLS, fault.words) from None
                return fault
        return None
