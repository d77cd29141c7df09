"""How one server wants requests for one model. The catalogue starts it, and the server teaches more."""

from typing import Literal

from pydantic import BaseModel

from chatbot.records import JsonObject

# A stored call's key for what the server put on the "call", its "function" and, with the first, the "message"
ATTACHED = "attached"


class Dialect(BaseModel, extra="forbid"):
    """The defaults are what most OpenAI-compatible servers take."""

    limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    most_output: int | None = None  # it refuses a larger limit
    budget_field: str | None = None  # bounds thinking, which the limit then leaves out
    thinking_on: JsonObject = {}  # request fields
    thinking_off: JsonObject = {}
    with_tools: JsonObject = {}  # request fields that go with tools, over the two above
    omit: frozenset[Literal["temperature", "stop", "tool_choice", "stream_options", "stream"]] = frozenset()
    system_role: Literal["system", "developer", "user"] = "system"  # "user" opens the first question with it
    reasoning_back: bool = False  # a tool round needs the reasoning that led to its calls
    attached_back: bool = True  # it takes back what it attached to a tool call
    earlier_turns_back: bool = False  # it wants those two for earlier turns as well
    short_call_ids: bool = False  # a call's id must be nine letters and digits
    null_content: bool = False  # it refuses an empty text beside tool calls
    named_results: bool = False  # a tool's result must name the tool
    alternating: bool = False  # it refuses two messages of one role in a row
    thinks: bool = False  # the model reasons even with thinking off
    opens_think: bool = False  # its template writes <think>, so only </think> arrives
    slow_start: bool = False  # it may be silent for long while it loads a model or reads a prompt

    @property
    def switchable(self) -> bool:
        return bool(self.thinking_on or self.thinking_off)
