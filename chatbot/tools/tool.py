"""A tool is a schema and a coroutine, made from a typed function or a LangChain tool."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args

from chatbot.records import JsonObject
from chatbot.tools.context import ToolContext

_JSON_TYPES = {str: "string", int: "integer"}


@dataclass(frozen=True, slots=True)
class Tool:
    schema: JsonObject
    run: Callable[[JsonObject, ToolContext, int], Awaitable[object]]  # (arguments, context, token budget)
    server: str = ""  # the MCP server that has it
    asks: bool = False  # each call waits for a yes
    seconds: float | None = None  # its own time limit

    @property
    def name(self) -> str:
        return self.schema["function"]["name"]


def from_function(function: Callable[..., str]) -> Tool:
    """The schema comes from the docstring and the `Annotated` parameters after the context and the budget.

    LangChain's `tool` does the same, but the page must open before LangChain has loaded.
    """
    parameters = list(inspect.signature(function).parameters.values())[2:]
    kinds = {each.name: get_args(each.annotation) for each in parameters}
    properties = {
        name: {"type": _JSON_TYPES[kind], "description": about} for name, (kind, about) in kinds.items()
    }
    required = [each.name for each in parameters if each.default is each.empty]

    async def call(arguments: JsonObject, context: ToolContext, tokens: int) -> str:
        given = {name: kinds[name][0](arguments[name]) for name in kinds if arguments.get(name) is not None}
        if missing := [name for name in required if name not in given]:
            raise ValueError(f"the argument {missing[0]} is missing")
        return await asyncio.to_thread(function, context, tokens, **given)

    schema = {"type": "object", "properties": properties, "required": required}
    described = {"name": function.__name__, "description": function.__doc__, "parameters": schema}
    return Tool({"type": "function", "function": described}, call)


def from_langchain(given: Any) -> Tool:
    from langchain_core.tools import BaseTool, tool
    from langchain_core.utils.function_calling import convert_to_openai_tool

    made = given if isinstance(given, BaseTool) else tool(given)
    awaits = made.coroutine if hasattr(made, "coroutine") else type(made)._arun is not BaseTool._arun

    def run(arguments: JsonObject, _context: ToolContext, _tokens: int) -> Awaitable[object]:
        return made.ainvoke(arguments) if awaits else _in_own_thread(partial(made.invoke, arguments))

    return Tool(convert_to_openai_tool(made), run)


def _in_own_thread(work: Callable[[], object]) -> Awaitable[object]:
    """A thread cannot be ended, so one that hangs must neither fill a shared pool nor hold up the exit."""
    outcome: Future[object] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except StopIteration:  # which no awaitable can raise
            outcome.set_exception(RuntimeError("the tool raised StopIteration"))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=copy_context().run, args=[run], name="tool", daemon=True).start()
    return asyncio.wrap_future(outcome)
