"""The tools a model may call. A tool's error is a result like any other, and every result is bounded."""

import json
from collections.abc import Sequence

from chatbot.models.call import parse_arguments
from chatbot.records import Attachment, JsonObject, Session
from chatbot.tokens.counter import Counter
from chatbot.tools.builtin import BUILT_IN, READ_FILE
from chatbot.tools.context import ToolContext
from chatbot.tools.tool import Tool

MAX_RESULT_TOKENS = 4_000
UNFINISHED = "Error: the tool was stopped before it finished."
_CLIPPED = "\n[result cut to fit]"


class ToolRegistry:
    def __init__(self, extra: Sequence[Tool] = ()) -> None:
        self._tools = {tool.schema["function"]["name"]: tool for tool in (*BUILT_IN, READ_FILE, *extra)}

    def schemas(self, session: Session, files: Sequence[Attachment]) -> tuple[JsonObject, ...]:
        with_files = any(not file.inline for file in files)
        return tuple(tool.schema for tool in self._tools.values() if with_files or tool is not READ_FILE)

    async def run(
        self, name: str, arguments: str, context: ToolContext, counter: Counter, tokens: int
    ) -> str:
        try:
            if name not in self._tools:
                raise ValueError(f"there is no tool named {name}")
            given = parse_arguments(arguments)
            if given is None:
                raise ValueError(f"the arguments are not a JSON object: {arguments[:200]}")
            result = await self._tools[name].run(given, context, tokens)
            text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
        except Exception as error:
            text = f"Error: {error or type(error).__name__}"
        text = text.encode(errors="replace").decode()
        if len(counter.clip(text, tokens)) < len(text):
            text = counter.clip(text, max(1, tokens - counter.text(_CLIPPED))) + _CLIPPED
        return text if text.strip() else "(no output)"
