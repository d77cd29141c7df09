"""DashScope's compatible mode and every other OpenAI-compatible server, through one async client.

It is aiohttp and not the OpenAI SDK because it reads a stream with half the CPU (see docs/performance.md).
"""

import asyncio
import json
import logging
import time
from contextlib import suppress
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import aiohttp
from langchain_core.messages import BaseMessage
from pydantic import Field, InstanceOf
from yarl import URL

from chatbot.models import responses
from chatbot.models.adaptation import Lesson, lessons
from chatbot.models.base import StreamingModel
from chatbot.models.cancellation import note_sent
from chatbot.models.dialect import Dialect
from chatbot.models.http_response import read_answer
from chatbot.models.request_body import CallOptions, request_body
from chatbot.models.route import Route, is_untrusted
from chatbot.models.server_errors import AT_WORK_SECONDS, Cause, Fault
from chatbot.models.stream_parser import StreamParser
from chatbot.records import JsonObject

log = logging.getLogger(__name__)

MAX_LESSONS = 6  # in one call; each answers a different refusal
CONNECT_SECONDS = 10
IDLE_SECONDS = 50
READY_SECONDS = 1  # between two attempts to have a connection ready
READY_AGAIN_SECONDS = 30  # after one that failed
SILENT_SECONDS = 120  # routers forget a connection that says nothing for a few minutes, and tell nobody


class Client:
    """One server's connections. It sends the key that it is given to that server, and nothing else."""

    def __init__(self, base_url: str, key: str, stall_seconds: float) -> None:
        base = URL(base_url)
        self.url = base.with_path(base.path.rstrip("/") + "/chat/completions", keep_query=True)
        self._responses_url = base.with_path(base.path.rstrip("/") + responses.PATH, keep_query=True)
        self._route = Route(base_url)
        self.is_local = self._route.is_local
        self._headers = {"Content-Type": "application/json", "Accept": "text/event-stream, application/json"}
        if key:
            self._headers["Authorization"] = f"Bearer {key}"
        # Shorter than a stall, so that a host that never answers is known to have cost nothing.
        self._timeout = aiohttp.ClientTimeout(connect=min(CONNECT_SECONDS, stall_seconds * 0.9))
        self._proxy = URL(self._route.proxy) if self._route.proxy else None
        self._tls = self._route.tls
        self._readying: asyncio.Task[None] | None = None
        self._ready_due = 0.0
        self._kept_since: WeakKeyDictionary[object, float] = WeakKeyDictionary()
        self._sessions: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, asyncio.Task[None]]] = {}

    async def post(self, body: JsonObject) -> aiohttp.ClientResponse:
        data = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        for may_repeat in (True, False):
            seen, late = SimpleNamespace(reused=False), time.monotonic() + AT_WORK_SECONDS
            try:
                response = await self._session().post(
                    self.url if "messages" in body else self._responses_url,
                    data=data,
                    headers=self._headers,
                    proxy=self._proxy,
                    allow_redirects=False,
                    trace_request_ctx=seen,
                )
            except (aiohttp.ClientError, OSError) as error:
                # llama.cpp closes a connection after a stream without saying so, and idle ones time out.
                if not (may_repeat and seen.reused and time.monotonic() < late):
                    raise self._fault(error) from None
            else:
                if not (may_repeat and seen.reused and response.status == 408 and time.monotonic() < late):
                    return response
                response.close()  # some servers say so as they close an idle connection
            note_sent(False)
        raise AssertionError

    def connect_ahead(self) -> None:
        """Have a connection ready for the next call. No request is made on it, and nobody waits for it."""
        # Nearby, there is no handshake worth saving, and a small server may take one connection at a time.
        if (self.is_local and not self._tls) or time.monotonic() < self._ready_due:
            return
        if not self._readying or self._readying.done():
            self._readying = asyncio.create_task(self._make_ready(self._session()))

    async def _make_ready(self, session: aiohttp.ClientSession) -> None:
        assert session.connector
        request = aiohttp.ClientRequest("POST", self.url, proxy=self._proxy, loop=asyncio.get_running_loop())
        try:
            connection = await session.connector.connect(request, [], self._timeout)  # an idle one, if any
        except (aiohttp.ClientError, OSError):  # the call will meet the same fault, and report it
            self._ready_due = time.monotonic() + READY_AGAIN_SECONDS
            return
        now = time.monotonic()
        if now - self._kept_since.setdefault(connection.protocol, now) > SILENT_SECONDS:
            connection.close()
            return await self._make_ready(session)
        connection.release()
        self._ready_due = now + READY_SECONDS

    def _fault(self, error: Exception) -> Fault:
        words = f"{type(error).__name__}: {error}"
        if isinstance(error, aiohttp.ClientHttpProxyError):  # its own words have the proxy's password
            words = f"The proxy answered {error.status} {error.message}"
        return Fault(Cause.UNTRUSTED if is_untrusted(error) else Cause.UNREACHABLE, words)

    async def close(self) -> None:
        if self._readying:
            with suppress(RuntimeError):
                self._readying.get_loop().call_soon_threadsafe(self._readying.cancel)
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
            connector = aiohttp.TCPConnector(limit=0, ssl=self._tls or True, keepalive_timeout=IDLE_SECONDS)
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
                await read_answer(response, parser, body.get(dialect.limit_field), self.pace)
            except Fault as fault:
                if parser.answered or parser.finish or parser.usage or not fault.is_refusal:
                    raise
                note_sent(False)
                if "messages" not in body and response.status in (404, 405):  # it lacks that protocol
                    raise Fault(Cause.NO_TOOLS, fault.words) from None
                return fault
        return None
