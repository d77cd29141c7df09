"""Keeps the owner's MCP servers running, and says which of their tools a session is offered."""

import asyncio
import hashlib
import importlib
import logging
import re
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from chatbot.models.config import RequestConfig
from chatbot.records import JsonObject, Session, Totals
from chatbot.settings import Settings
from chatbot.tools.mcp.config import ServerSpec, read_servers
from chatbot.tools.mcp.errors import ToolServerError
from chatbot.tools.tool import Tool

if TYPE_CHECKING:
    from chatbot.tools.mcp.connection import Connection

log = logging.getLogger(__name__)

# How long after a start a turn still waits for it; then the turn goes on without that server.
FIRST_WAIT_SECONDS = 20
LATER_WAIT_SECONDS = 3
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # all that model servers take


@dataclass(frozen=True, slots=True)
class ServerStatus:
    """What the page may know of a server."""

    name: str
    on_at_first: bool
    starting: bool
    fault: ToolServerError | None  # why it has no tools
    tools: tuple[Tool, ...]
    locked: bool = False  # by the owner, so no session's switch counts

    def is_on(self, session: Session) -> bool:
        chosen = {} if self.locked else session.options.get("tool_servers", {})
        return chosen.get(self.name, self.on_at_first)

    def adds(self, config: RequestConfig) -> Totals:
        """What its schemas add to each request, beside the other tools that are on. It may ask a server."""
        own = [tool.schema for tool in self.tools]
        others = [schema for schema in config.tools if schema not in own]
        overhead = partial(config.counter.overhead, ["system", "user"] if config.system_prompt else ["user"])
        tokens = overhead([*others, *own]) - overhead(others)
        if config.price is None:
            return Totals(tokens, unpriced=True)
        return Totals(tokens, costs={config.price.currency: config.price.cost(tokens, 0)})


class _Server:
    def __init__(self, name: str, spec: ServerSpec, on_change: Callable[[], None]) -> None:
        self.name = name
        self.spec = spec
        self.listed: dict[str, JsonObject] | None = None  # kept when it dies: the next call starts it again
        self.fault: ToolServerError | None = None
        self._on_change = on_change
        self._connection: Connection | None = None
        self._connecting = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()  # of connections that have yet to close
        self._start: asyncio.Task[None] | None = None
        self._wait_until = 0.0

    def start(self) -> None:
        if self.listed is None and (self._start is None or self._start.done()):
            self._wait_until = time.monotonic() + (LATER_WAIT_SECONDS if self._start else FIRST_WAIT_SECONDS)
            self._start = asyncio.create_task(self._open())

    async def started(self) -> None:
        self.start()
        if self._start:
            await asyncio.wait([self._start], timeout=max(0, self._wait_until - time.monotonic()))

    async def call(self, tool: str, arguments: JsonObject, *_: object) -> str:
        return await (await self._connected()).call(tool, arguments)

    async def close(self) -> None:
        if self._start:
            self._start.cancel()
        if self._connection:
            self._connection.end(ToolServerError("service.shutting_down"))
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def _open(self) -> None:
        try:
            await (await self._connected()).opened()
        except ToolServerError as fault:
            if str(fault) != str(self.fault):
                log.warning("MCP server %r did not start. %s", self.name, fault)
            self.fault = fault

    async def _connected(self) -> "Connection":
        async with self._connecting:
            if not (self._connection and await self._connection.is_alive()):
                # The SDK takes long to load, which on the loop would hold up every page.
                module = await asyncio.to_thread(importlib.import_module, "chatbot.tools.mcp.connection")
                self._connection = module.Connection(self.name, self.spec, self._take)
                self._tasks.add(self._connection.task)
                self._connection.task.add_done_callback(self._tasks.discard)
            return self._connection

    def _take(self, listed: dict[str, JsonObject]) -> None:
        self.listed = {name: described for name, described in listed.items() if self.spec.offers(name)}
        self.fault = None
        self._on_change()


class McpServers:
    def __init__(self, settings: Settings, is_public: Callable[[], bool], taken: Collection[str]) -> None:
        """`taken` are the names of the app's own tools."""
        specs = read_servers(settings.mcp) if settings.mcp else {}
        self._servers = [_Server(name, spec, self._name_tools) for name, spec in specs.items()]
        self._on_at_first = settings.tools
        self._locked = "tool_servers" in settings.locked_options
        self._is_public = is_public
        self._taken = taken
        self._tools: dict[str, tuple[Tool, ...]] = {}  # by server; replaced whole, as other threads read it

    def start(self) -> None:
        for server in self._allowed():
            server.start()

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers))

    def statuses(self) -> tuple[ServerStatus, ...]:
        return tuple(
            ServerStatus(
                server.name,
                self._on_at_first,
                server.listed is None and server.fault is None,
                server.fault,
                self._tools.get(server.name, ()),
                self._locked,
            )
            for server in self._allowed()
        )

    def tools(self, chosen: dict[str, bool] | None) -> list[Tool]:
        """Those of the servers that are on, given a session's switches."""
        return [tool for server in self._on(chosen) for tool in self._tools.get(server.name, ())]

    def are_ready(self, chosen: dict[str, bool] | None) -> bool:
        return all(server.listed is not None for server in self._on(chosen))

    async def wait(self, chosen: dict[str, bool] | None) -> None:
        """For the servers that are on but have yet to start. One that failed is tried again."""
        await asyncio.gather(*(server.started() for server in self._on(chosen)))

    def _allowed(self) -> list[_Server]:
        return [server for server in self._servers if server.spec.public or not self._is_public()]

    def _on(self, chosen: dict[str, bool] | None) -> list[_Server]:
        chosen = chosen if chosen and not self._locked else {}
        return [server for server in self._allowed() if chosen.get(server.name, self._on_at_first)]

    def _name_tools(self) -> None:
        uses = Counter([*self._taken, *(name for server in self._servers for name in server.listed or ())])
        self._tools = {
            server.name: tuple(
                _tool(server, name, described, uses[name] > 1)
                for name, described in (server.listed or {}).items()
            )
            for server in self._servers
        }


def _tool(server: _Server, name: str, described: JsonObject, shared: bool) -> Tool:
    """It keeps its own name where it can: descriptions refer to it, and a longer one costs more."""
    shown = f"{server.name}__{name}" if shared else name
    if not _PLAIN_NAME.fullmatch(shown):
        digest = hashlib.sha256(shown.encode()).hexdigest()[:6]
        shown = f"{re.sub(r'[^A-Za-z0-9_-]+', '_', shown)[-57:]}_{digest}"
    return Tool(
        {"type": "function", "function": {"name": shown, **described}},
        partial(server.call, name),
        server=server.name,
        asks=not server.spec.approved & {name, "*"},
        seconds=server.spec.timeout,
    )
