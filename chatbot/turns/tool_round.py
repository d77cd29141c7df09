"""Runs the tools that one reply asked for, and saves their results."""

import asyncio
from collections.abc import Sequence
from itertools import starmap

from sqlalchemy import Connection

from chatbot.memory.planner import Planner, PreparedRequest
from chatbot.models.call import ToolCall
from chatbot.records import JsonObject, Message
from chatbot.store import messages, sessions
from chatbot.store.database import Database
from chatbot.store.retrying import RetryingWriter
from chatbot.tools.context import ToolContext
from chatbot.tools.registry import MAX_RESULT_TOKENS, ToolRegistry, bounded, switches
from chatbot.tools.tool import Tool
from chatbot.turns import approval
from chatbot.turns.events import TurnStream

_FRAMING = 16  # tokens around one tool result
_DECLINED = "Error: the user declined this call. Do not try it again unless they ask."
_UNANSWERED = "Error: declined, as the user did not answer in time."
_UNATTENDED = "Error: declined, as this tool needs the user's approval and there is no one to ask."


class ToolRunner:
    def __init__(
        self, database: Database, writer: RetryingWriter, planner: Planner, tools: ToolRegistry
    ) -> None:
        self._database = database
        self._writer = writer
        self._planner = planner
        self._tools = tools

    async def wait_for_servers(self, stream: TurnStream, request: PreparedRequest) -> bool:
        """Says whether their tools have changed since the request was prepared."""
        servers, chosen = self._tools.servers, switches(request)
        if not request.config.can_use_tools:
            return False
        if not servers.are_ready(chosen):
            await stream.stop.interruptible(servers.wait(chosen))
        return request.config.server_schemas != tuple(tool.schema for tool in servers.tools(chosen))

    async def run(
        self,
        stream: TurnStream,
        request: PreparedRequest,
        reply: Message,
        calls: Sequence[ToolCall],
        results: list[Message],
    ) -> None:
        session_id = request.history.session.id
        tokens = _result_tokens(request, reply, len(results))
        context = ToolContext(self._database, self._planner, request)

        def finish(result: Message, text: str, **notes: str) -> None:
            result.content, result.status = bounded(text, request.config.counter, tokens), "done"
            if notes:
                approval.note(result, **notes)

        async def run(tool: Tool, arguments: JsonObject, result: Message) -> None:
            if tool.asks and approval.outcome(result) != "allowed":
                why = _DECLINED if approval.outcome(result) == "declined" else _UNANSWERED
                return finish(result, why if stream.attended else _UNATTENDED, outcome="declined")
            try:
                finish(result, await self._tools.run(tool, arguments, context, tokens))
            except Exception as error:
                finish(result, f"Error: {str(error) or type(error).__name__}", outcome="failed")

        found = []
        for call, result in zip(calls, results, strict=True):
            try:
                tool, arguments = self._tools.find(call, request)
            except ValueError as error:
                finish(result, f"Error: {error}", outcome="failed")
                continue
            if tool.server:
                approval.note(result, server=tool.server)
            found.append((tool, arguments, result))
        try:
            if stream.attended and (asked := [result for tool, _, result in found if tool.asks]):
                await approval.ask(self._database, stream, session_id, asked)
            stream.publish(stored=True, phase="tools")
            await stream.stop.interruptible(asyncio.gather(*starmap(run, found)))
        finally:
            await self._writer.write(_save, session_id, results)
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
    messages.save(connection, [(session_id, result) for result in finished], "content", "status", "notes")
