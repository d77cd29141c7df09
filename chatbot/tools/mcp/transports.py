"""The SDK's transports, with a bound on what a server may send for one request."""

import os
import shutil
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import httpx
from mcp import StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from chatbot.tools.mcp import relay
from chatbot.tools.mcp.config import ServerSpec
from chatbot.tools.mcp.errors import ToolServerError

_MOST_BYTES = 8_000_000
_CONNECT_SECONDS = 10

OnFault = Callable[[ToolServerError], None]


@asynccontextmanager
async def open_streams(name: str, spec: ServerSpec, on_fault: OnFault) -> AsyncIterator[tuple[Any, Any]]:
    """`on_fault` hears of a broken answer, which the SDK would go on waiting for."""
    if spec.command:
        async with stdio_client(_through_relay(name, spec), errlog=None) as streams:  # type: ignore[arg-type]
            yield streams
    elif spec.is_sse:
        async with sse_client(spec.url, httpx_client_factory=lambda **_: _Client(spec, on_fault)) as streams:  # type: ignore[arg-type]
            yield streams
    else:
        async with (
            _Client(spec, on_fault) as client,
            streamable_http_client(spec.url, http_client=client) as made,
        ):
            yield made[:2]


def _through_relay(name: str, spec: ServerSpec) -> StdioServerParameters:
    """Of our environment the SDK passes on only PATH, HOME and the like."""
    command = os.path.join(spec.cwd, spec.command) if os.path.dirname(spec.command) else spec.command
    found = shutil.which(command, path=spec.env.get("PATH"))
    if not found or not Path(spec.cwd).is_dir():
        raise ToolServerError("tools.not_found")
    return StdioServerParameters(
        command=sys.executable,
        args=["-I", "-S", relay.__file__, str(_MOST_BYTES), name, found, *spec.args],
        env=spec.env,
        cwd=spec.cwd,
        encoding_error_handler="replace",
    )


class _Client(httpx.AsyncClient):
    def __init__(self, spec: ServerSpec, on_fault: OnFault) -> None:
        headers = {**spec.headers, "Accept-Encoding": "identity"}  # or a few bytes could unpack hugely
        super().__init__(headers=headers, timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS))
        self.left = _MOST_BYTES
        self.on_fault = on_fault

    async def send(self, request: httpx.Request, *, stream: bool = False, **options: Any) -> httpx.Response:
        asking = request.method == "POST"
        if asking:
            self.left = _MOST_BYTES
        response = await super().send(request, stream=True, **options)
        if asking and response.is_error:
            self.on_fault(ToolServerError("tools.refused", status=response.status_code))
        response.headers.pop("Content-Encoding", None)
        response.stream = _Counted(response.stream, self, asking)
        if not stream:
            await response.aread()
        return response


class _Counted(httpx.AsyncByteStream):
    def __init__(self, body: Any, client: _Client, awaited: bool) -> None:
        self._body = body
        self._client = client
        self._awaited = awaited  # the stream that only carries notices may drop, and is opened again

    async def __aiter__(self) -> AsyncIterator[bytes]:
        client = self._client
        try:
            async for chunk in self._body:
                client.left -= max(len(chunk), relay.LEAST_LINE_BYTES * chunk.count(b"\ndata:"))
                if client.left < 0:
                    client.on_fault(ToolServerError("tools.flooded"))
                    return
                yield chunk
        except httpx.TransportError:
            if self._awaited:
                client.on_fault(ToolServerError("tools.ended"))
            raise

    async def aclose(self) -> None:
        await self._body.aclose()
