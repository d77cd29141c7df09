"""Tools for the model to call in tests, and MCP servers that have more."""

import asyncio
import json
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from langchain_core.tools import tool

from tests.support.apps import free_port, until
from tests.support.chats import words
from tests.support.standin import Reply

COMMAND = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_server.py"))]}


@tool
def dump(size: int) -> str:
    """Give that many words."""
    return words(size, "data")


@tool
async def hang() -> str:
    """Never return."""
    await asyncio.Event().wait()


def calling(name, **arguments):
    return Reply(tool_calls=[(name, json.dumps(arguments))])


def result(server):
    return server.requests[-1].body["messages"][-1]["content"]


def offered(server):
    return [each["function"]["name"] for each in server.requests[-1].body.get("tools", ())]


def listing(folder, **servers):
    path = folder / "mcp.json"
    path.write_text(json.dumps({"mcpServers": servers}))
    return path


def events(folder):
    """What the MCP servers that run in this folder have noted."""
    path = folder / "events"
    return path.read_text().split() if path.exists() else []


@contextmanager
def mcp_server(transport, folder, port=None):
    """Gives its entry for `listing`."""
    if transport == "stdio":
        yield COMMAND
        return
    port = port or free_port()
    process = subprocess.Popen([sys.executable, *COMMAND["args"], transport, str(port)], cwd=folder)
    try:
        until(lambda: _listens(port), 60)
        yield {"url": f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"}
    finally:
        process.kill()
        process.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
