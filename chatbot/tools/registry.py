"""The tools a model may call. A tool's error is a result like any other, and every result is bounded."""

import asyncio
import json
from collections.abc import Callable, Sequence

from chatbot.memory.planner import PreparedRequest
from chatbot.models.call import ToolCall, parse_arguments
from chatbot.options import SessionOptions
from chatbot.records import Attachment, JsonObject
from chatbot.settings import Settings
from chatbot.tokens.counter import Counter
from chatbot.tools.builtin import BUILT_IN, READ_FILE
from chatbot.tools.context import ToolContext
from chatbot.tools.mcp.servers import McpServers
from chatbot.tools.tool import Tool

MAX_RESULT_TOKENS = 4_000
UNFINISHED = "Error: the tool was stopped before it finished."
_CLIPPED = "\n[result cut to fit]"


class ToolRegistry:
    def __init__(self, settings: Settings, is_public: Callable[[], bool], extra: Sequence[Tool] = ()) -> None:
        self._own = {tool.name: tool for tool in (*BUILT_IN, READ_FILE, *extra)}
        self._seconds = settings.tool_seconds
        self.servers = McpServers(settings, is_public, self._own)

    def schemas(self, files: Sequence[Attachment]) -> tuple[JsonObject, ...]:
        with_files = any(file.by_tool for file in files)
        return tuple(tool.schema for tool in self._own.values() if with_files or tool is not READ_FILE)

    def server_schemas(self, options: SessionOptions) -> tuple[JsonObject, ...]:
        return tuple(tool.schema for tool in self.servers.tools(options.tool_servers))

    def find(self, call: ToolCall, request: PreparedRequest) -> tuple[Tool, JsonObject]:
        """The tool and its arguments. A model may name a tool whose switch is off: that is no tool."""
        tools = [*self._own.values(), *self.servers.tools(switches(request))]
        offered = {schema["function"]["name"] for schema in request.config.tools}
        tool = next((tool for tool in tools if tool.name == call.name and tool.name in offered), None)
        if tool is None:
            raise ValueError(f"there is no tool named {call.name}")
        arguments = parse_arguments(call.arguments)
        if arguments is None:
            raise ValueError(f"the arguments are not a JSON object: {call.arguments[:200]}")
        return tool, arguments

    async def run(self, tool: Tool, arguments: JsonObject, context: ToolContext, tokens: int) -> str:
        seconds = tool.seconds or self._seconds
        try:
            async with asyncio.timeout(seconds) as limit:
                result = await tool.run(arguments, context, tokens)
        except TimeoutError:
            if limit.expired():
                raise TimeoutError(f"the tool timed out: it gave no answer in {seconds:g} s") from None
            raise
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)


def switches(request: PreparedRequest) -> dict[str, bool] | None:
    return request.history.session.options.get("tool_servers")


def bounded(text: str, counter: Counter, tokens: int) -> str:
    text = text.encode(errors="replace").decode()
    if len(counter.clip(text, tokens)) < len(text):
        text = counter.clip(text, max(1, tokens - counter.text(_CLIPPED))) + _CLIPPED
    return text if text.strip() else "(no output)"
