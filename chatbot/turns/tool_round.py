"""Runs the tools that one reply asked for, and saves their results."""

import asyncio
from collections.abc import Sequence

from sqlalchemy import Connection

from chatbot.memory.planner import Planner, PreparedRequest
from chatbot.models.call import ToolCall
from chatbot.records import Message
from chatbot.store import messages, sessions
from chatbot.store.database import Database
from chatbot.store.retrying import RetryingWriter
from chatbot.tools.context import ToolContext
from chatbot.tools.registry import MAX_RESULT_TOKENS, ToolRegistry
from chatbot.turns.events import TurnStream

_FRAMING = 16  # tokens around one tool result


class ToolRunner:
    def __init__(
        self, database: Database, writer: RetryingWriter, planner: Planner, tools: ToolRegistry
    ) -> None:
        self._database = database
        self._writer = writer
        self._planner = planner
        self._tools = tools

    async def run(
        self,
        stream: TurnStream,
        request: PreparedRequest,
        reply: Message,
        calls: Sequence[ToolCall],
        results: list[Message],
    ) -> None:
        stream.publish(stored=True, phase="tools")
        tokens = _result_tokens(request, reply, len(results))
        context = ToolContext(self._database, self._planner, request)

        async def run(call: ToolCall, result: Message) -> None:
            counter = request.config.counter
            result.content = await self._tools.run(call.name, call.arguments, context, counter, tokens)
            result.status = "done"

        try:
            await stream.stop.interruptible(asyncio.gather(*map(run, calls, results)))
        finally:
            await self._writer.write(_save, request.history.session.id, results)
            stream.publish(stored=True)


def _result_tokens(request: PreparedRequest, reply: Message, results: int) -> int:
    """This round has to fit beside all that is never left out, and leave space for a summary."""
    prompt, config, history = request.prompt, request.config, request.history
    kept = prompt.tokens - prompt.parts["history"] - prompt.parts["recalled"]
    kept += sum(message.tokens for message in (*history.pins, history.question, reply) if message)
    free = min(config.limit - kept - config.summary_tokens, config.limit // 2)
    return max(_FRAMING, min(MAX_RESULT_TOKENS, free // results - _FRAMING))


def _save(connection: Connection, session_id: str, results: list[Message]) -> None:
    finished = [result for result in results if result.status == "done"]
    sessions.touch(connection, session_id, sum(map(messages.text_bytes, finished)))
    messages.save(connection, [(session_id, result) for result in finished], "content", "status")
