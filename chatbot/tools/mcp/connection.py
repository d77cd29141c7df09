"""One run of an MCP server, from its start to its end. A server that is needed again gets a new one."""

import asyncio
import json
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import anyio
import httpx
from mcp import ClientSession, McpError, types

from chatbot.records import JsonObject
from chatbot.tools.mcp.config import ServerSpec
from chatbot.tools.mcp.errors import ToolServerError
from chatbot.tools.mcp.relay import FLOOD_LOGGER
from chatbot.tools.mcp.transports import open_streams

T = TypeVar("T")

START_SECONDS = 90  # a first start may download the server
PING_SECONDS = 5
CLOSE_SECONDS = 5
MAX_TOOLS = 500

# Its tracebacks quote a server's address, which may hold a key.
logging.getLogger("mcp").setLevel(logging.CRITICAL)


class Connection:
    def __init__(
        self, name: str, spec: ServerSpec, on_tools: Callable[[dict[str, JsonObject]], None]
    ) -> None:
        """`on_tools` gets each tool's description and parameters, at the start and when they change."""
        loop = asyncio.get_running_loop()
        self._on_tools = on_tools
        self._session: asyncio.Future[ClientSession] = loop.create_future()
        self._fault: asyncio.Future[ToolServerError] = loop.create_future()
        self._changed = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._calls = 0
        self._notices: set[asyncio.Task[None]] = set()
        self._deadline = loop.call_later(START_SECONDS, self.end, ToolServerError("tools.silent"))
        # The SDK's contexts must be entered and left by one task.
        self.task = asyncio.create_task(self._hold(name, spec))

    async def opened(self) -> ClientSession:
        await _first_of(self._session, self._fault)
        if self._fault.done():
            raise self._fault.result()
        return self._session.result()

    async def is_alive(self) -> bool:
        """A server may have died, hung or forgotten us since its last call. A busy one is not asked."""
        if self._session.done() and not (self._calls or self._fault.done()):
            try:
                async with asyncio.timeout(PING_SECONDS):
                    with suppress(McpError):  # a refusal is an answer too
                        await self._request(self._session.result().send_ping())
            except (TimeoutError, ToolServerError):
                self.end(ToolServerError("tools.silent"))
        return not self._fault.done()

    async def call(self, tool: str, arguments: JsonObject) -> str:
        session = await self.opened()
        self._calls += 1
        try:
            result = await self._request(self._call(session, tool, arguments))
        finally:
            self._calls -= 1
        if result.isError:
            raise ValueError(_text(result) or "the tool failed")
        return _text(result)

    def end(self, fault: ToolServerError) -> None:
        """Calls that are waiting get this fault."""
        if not self._fault.done():
            self._fault.set_result(fault)
            self._deadline.cancel()
            self._scope.cancel()
            asyncio.get_running_loop().call_later(CLOSE_SECONDS, self.task.cancel)

    async def _hold(self, name: str, spec: ServerSpec) -> None:
        try:
            async with (
                open_streams(name, spec, self.end) as streams,
                ClientSession(*streams, message_handler=self._hear) as session,
            ):
                with self._scope:
                    await session.initialize()
                    await self._list(session)
                    self._deadline.cancel()
                    self._session.set_result(session)
                    while await self._changed.wait():
                        self._changed.clear()
                        await self._list(session)
        except Exception as error:
            self.end(_named(error))

    async def _list(self, session: ClientSession) -> None:
        page = await session.list_tools()
        tools = page.tools
        while page.nextCursor and page.tools and len(tools) <= MAX_TOOLS:
            page = await session.list_tools(params=types.PaginatedRequestParams(cursor=page.nextCursor))
            tools += page.tools
        if len(tools) > MAX_TOOLS:
            raise ToolServerError("tools.too_many", most=MAX_TOOLS)
        self._on_tools({tool.name: _described(tool) for tool in tools})

    async def _hear(self, message: object) -> None:
        notice = getattr(message, "root", None)
        if isinstance(notice, types.ToolListChangedNotification):
            self._changed.set()
        elif isinstance(notice, types.LoggingMessageNotification) and notice.params.logger == FLOOD_LOGGER:
            self.end(ToolServerError("tools.flooded"))

    async def _request(self, request: Coroutine[Any, Any, T]) -> T:
        asking = asyncio.create_task(request)
        try:
            await _first_of(asking, self._fault)
            if asking.done():
                return asking.result()
        except (McpError, anyio.ClosedResourceError, anyio.BrokenResourceError) as error:
            # Servers give their own errors the code of a closed connection too.
            if isinstance(error, McpError) and error.error.message != "Connection closed":
                raise
            self.end(_named(error))
        finally:
            asking.cancel()
        raise self._fault.result()

    async def _call(self, session: ClientSession, tool: str, arguments: JsonObject) -> types.CallToolResult:
        # The SDK neither tells a server of a cancel, nor says which request to name in one.
        number = session._request_id
        try:
            return await session.call_tool(tool, arguments)
        except asyncio.CancelledError:
            notice = asyncio.create_task(self._cancel(session, number))
            self._notices.add(notice)
            notice.add_done_callback(self._notices.discard)
            raise

    async def _cancel(self, session: ClientSession, number: int) -> None:
        notice = types.CancelledNotification(params=types.CancelledNotificationParams(requestId=number))
        with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError, TimeoutError):
            await asyncio.wait_for(session.send_notification(types.ClientNotification(notice)), PING_SECONDS)
        await self.is_alive()  # one that is stuck in the call can be stopped only by ending it


async def _first_of(*futures: asyncio.Future[Any]) -> None:
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)


def _named(error: BaseException) -> ToolServerError:
    """In our own words, since a library's may quote the address."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ToolServerError):
        return error
    if isinstance(error, httpx.HTTPStatusError):
        return ToolServerError("tools.refused", status=error.response.status_code)
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.InvalidURL):
        return ToolServerError("tools.unreachable")
    return ToolServerError("tools.ended")


def _described(tool: types.Tool) -> JsonObject:
    # Model servers refuse parameters that lack a type or properties.
    parameters = {"type": "object", "properties": {}} | tool.inputSchema
    parameters.pop("$schema", None)
    return {"description": (tool.description or "").strip(), "parameters": parameters}


def _text(result: types.CallToolResult) -> str:
    if not result.content and result.structuredContent is not None:
        return json.dumps(result.structuredContent, ensure_ascii=False)
    return "\n".join(map(_part, result.content))


def _part(part: types.ContentBlock) -> str:
    if isinstance(part, types.ResourceLink):
        return f"{part.name}: {part.uri}"
    held = part.resource if isinstance(part, types.EmbeddedResource) else part
    if isinstance(held, types.TextContent | types.TextResourceContents):
        return held.text
    return f"[{held.mimeType or 'binary'} data left out: only text is passed on]"
