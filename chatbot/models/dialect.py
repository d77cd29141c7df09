"""How one server wants requests for one model. The catalogue starts it, and the server teaches more."""

import json
from decimal import Decimal
from typing import Literal, get_args

from pydantic import BaseModel, field_validator

from chatbot.records import JsonObject

# A stored call's key for what the server put on the "call", its "function" and, with the first, the "message"
ATTACHED = "attached"

LimitField = Literal["max_tokens", "max_completion_tokens"]
LIMIT_FIELDS = get_args(LimitField)


class Dialect(BaseModel, extra="forbid"):
    """The defaults are what most OpenAI-compatible servers take."""

    limit_field: LimitField = "max_tokens"
    most_output: int | None = None  # it refuses a larger limit
    budget_field: str | None = None  # bounds thinking, which the limit then leaves out
    thinking_on: JsonObject = {}  # request fields
    thinking_off: JsonObject = {}
    with_tools: JsonObject = {}  # request fields that go with tools, over the two above
    tools_by_responses: bool = False  # a request with tools goes by the Responses protocol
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
    bills_after_stop: bool = True  # it may go on writing, and billing, after a disconnect

    @field_validator("thinking_on", "thinking_off", "with_tools")
    @classmethod
    def _check_fields(cls, fields: JsonObject) -> JsonObject:
        if fields.keys() & {*LIMIT_FIELDS, "n", "model", "messages"}:
            raise ValueError("must leave the model, the messages and the reply limit alone")
        # A catalogue's fractions are read as Decimal, which no request can carry.
        return json.loads(
            json.dumps(fields, default=lambda v: float(v) if isinstance(v, Decimal) else str(v))
        )

    @property
    def switchable(self) -> bool:
        return bool(self.thinking_on or self.thinking_off)
