"""A real MCP server, made with the official SDK: `mcp_server.py [streamable-http|sse PORT]`.

It notes what happens to it in files in its working folder.
"""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from mcp.server.fastmcp import Context, FastMCP, Image

transport, port = sys.argv[1:] or ("stdio", 0)
server = FastMCP("test", port=int(port), log_level="CRITICAL")


def note(event):
    with Path("events").open("a") as events:
        print(event, file=events)


def freeze():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
    note("frozen")
    time.sleep(300)


@server.tool()
def add(a: int, b: int, why: str = "") -> int:
    """Add two numbers."""
    note("added")
    return a + b


@server.tool()
def calculator() -> str:
    """Has the name of a built-in tool."""
    return "the server's own"


@server.tool(name="look.up")
def look_up() -> list:
    """Has a name that model servers refuse, and gives a picture."""
    return ["A dot.", Image(data=b"\x89PNG", format="png")]


@server.tool()
def given(context: Context) -> str:
    """Its environment, or the request's headers."""
    request = context.request_context.request
    return json.dumps(dict(request.headers if request else os.environ))


@server.tool()
async def grow(context: Context) -> None:
    """Gain a tool."""
    server.add_tool(lambda: "new", name="newer")
    await context.session.send_tool_list_changed()


@server.tool()
async def misbehave(how: str) -> str:
    """Go wrong in the given way."""
    note(how)
    if how == "wait":
        try:
            await asyncio.Event().wait()
        finally:
            note("cancelled")
    if how == "freeze":
        freeze()
    if how == "die":
        os._exit(1)
    while how in ("babble", "chatter"):
        os.write(1, b"x" * 65_536 if how == "babble" else b"a line\n")
    if how == "fail":
        raise ValueError("out of cheese")
    return "word " * (2_000_000 if how == "flood" else 20_000)


print("A banner, where only messages belong", flush=True)
server.run(transport)
