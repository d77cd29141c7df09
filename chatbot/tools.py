"""The tools a model may call. A tool's error is a result like any other, and every result is bounded."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Protocol
from zoneinfo import ZoneInfo

from chatbot.records import Wire
from chatbot.tokens.counting import Counter

MAX_RESULT_TOKENS = 4_000
MAX_CALLS_PER_ROUND = 32
UNFINISHED = "Error: the tool was stopped before it finished."
_CLIPPED = "\n[result cut to fit]"


class Desk(Protocol):
    """What the built-in tools may see: one session. Both methods block."""

    def search(self, query: str, tokens: int) -> str: ...

    def read_file(self, name: str, start: int, tokens: int) -> str: ...


@dataclass(frozen=True, slots=True)
class Tool:
    schema: Wire
    run: Callable[[dict[str, Any], Desk, int], Awaitable[object]]  # (arguments, desk, token budget)


def _builtin(name: str, description: str, run: Callable[..., str], /, **parameters: tuple[str, str]) -> Tool:
    """A parameter is required unless its description starts with "Optional"."""
    properties = {key: {"type": kind, "description": about} for key, (kind, about) in parameters.items()}
    required = [key for key, (_, about) in parameters.items() if not about.startswith("Optional")]
    schema = {"type": "object", "properties": properties, "required": required}

    async def call(arguments: dict[str, Any], desk: Desk, tokens: int) -> str:
        if missing := [key for key in required if key not in arguments]:
            raise ValueError(f"the argument {missing[0]} is missing")
        known = {key: arguments[key] for key in parameters if arguments.get(key) is not None}
        return await asyncio.to_thread(run, desk, tokens, **known)

    function = {"name": name, "description": description, "parameters": schema}
    return Tool({"type": "function", "function": function}, call)


def _search(desk: Desk, tokens: int, query: object) -> str:
    return desk.search(str(query), tokens)


def _calculate(_desk: Desk, _tokens: int, expression: object) -> str:
    from chatbot.calculator import calculate

    return calculate(str(expression))


def _time(_desk: Desk, _tokens: int, timezone: object = "") -> str:
    now = datetime.now(ZoneInfo(str(timezone)) if timezone else UTC)
    return f"{now.isoformat(timespec='seconds')} ({now:%A}, {now.tzinfo})"


def _read(desk: Desk, tokens: int, name: object, start: Any = 0) -> str:
    return desk.read_file(str(name), max(0, int(start)), tokens)


_READ_FILE = _builtin(
    "read_file",
    "Read one page of a large attached file.",
    _read,
    name=("string", "The file's name"),
    start=("integer", "Optional: where the page starts, as the previous page says"),
)
_BUILT_IN = (
    _builtin(
        "search_conversation",
        "Search this conversation's earlier messages and attached files.",
        _search,
        query=("string", "Key words"),
    ),
    _builtin(
        "calculator",
        "Work out an arithmetic expression.",
        _calculate,
        expression=("string", "Such as 2*sqrt(3)"),
    ),
    _builtin(
        "current_time", "The date and time.", _time, timezone=("string", "Optional: such as Asia/Shanghai")
    ),
)


def from_langchain(given: Any) -> Tool:
    from langchain_core.tools import BaseTool, tool
    from langchain_core.utils.function_calling import convert_to_openai_tool

    made = given if isinstance(given, BaseTool) else tool(given)
    return Tool(convert_to_openai_tool(made), lambda arguments, _desk, _tokens: made.ainvoke(arguments))


class Toolbox:
    def __init__(self, extra: Sequence[Tool] = ()) -> None:
        self._tools = {tool.schema["function"]["name"]: tool for tool in (*_BUILT_IN, _READ_FILE, *extra)}

    def schemas(self, with_files: bool) -> tuple[Wire, ...]:
        return tuple(tool.schema for tool in self._tools.values() if with_files or tool is not _READ_FILE)

    async def run(self, name: str, arguments: str, desk: Desk, counter: Counter, tokens: int) -> str:
        try:
            if name not in self._tools:
                raise ValueError(f"there is no tool named {name}")
            given = parse_arguments(arguments)
            if given is None:
                raise ValueError(f"the arguments are not a JSON object: {arguments[:200]}")
            result = await self._tools[name].run(given, desk, tokens)
            text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
        except Exception as error:
            text = f"Error: {error or type(error).__name__}"
        text = text.encode(errors="replace").decode()
        if len(counter.clip(text, tokens)) < len(text):
            text = counter.clip(text, max(1, tokens - counter.text(_CLIPPED))) + _CLIPPED
        return text if text.strip() else "(no output)"


def parse_arguments(arguments: str) -> dict[str, Any] | None:
    try:
        given = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return None
    return given if isinstance(given, dict) else None
