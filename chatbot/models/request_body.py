"""A request's JSON body, in a server's dialect."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_openai_messages

from chatbot.models.dialect import ATTACHED, Dialect
from chatbot.models.responses import to_responses
from chatbot.records import ChatMessage, JsonObject

ROLES = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool"}
NO_REASONING = " "  # servers that require the field refuse an empty one


@dataclass(frozen=True)
class CallOptions:
    """What may be bound to a model."""

    max_tokens: int | None = None
    temperature: float | None = None
    thinking_budget: int = 0  # 0 turns thinking off
    tools: list[JsonObject] | None = None
    tool_choice: str | None = None
    stop: list[str] | None = None

    @property
    def most_output(self) -> int | None:
        return self.max_tokens and self.max_tokens + self.thinking_budget


def to_openai(message: BaseMessage) -> ChatMessage:
    """A message in OpenAI's form. Calls go verbatim, since they were counted that way."""
    calls = message.additional_kwargs.get("tool_calls")
    if message.type not in ROLES or (isinstance(message, AIMessage) and message.tool_calls and not calls):
        return convert_to_openai_messages([message])[0]
    result: ChatMessage = {"role": ROLES[message.type], "content": message.content}
    if calls:
        result["tool_calls"] = [{k: v for k, v in call.items() if k != ATTACHED} for call in calls]
    if isinstance(message, ToolMessage):
        result["tool_call_id"] = message.tool_call_id
    return result


def request_body(
    model: str, messages: list[BaseMessage], options: CallOptions, dialect: Dialect
) -> JsonObject:
    # Tools that are only there to keep a cached prefix must not go without the field that forbids their use.
    tools = None if options.tool_choice == "none" and "tool_choice" in dialect.omit else options.tools
    body: JsonObject = {
        "model": model,
        "messages": _messages(messages, dialect, bool(tools)),
        "stream": True,
        "stream_options": None if "stream" in dialect.omit else {"include_usage": True},
        "temperature": options.temperature,
        "stop": options.stop,
    }
    limit, budget = options.most_output, options.thinking_budget
    if dialect.budget_field and dialect.thinks and not budget and limit:
        budget = max(1, limit // 2)  # it thinks anyway, and the limit alone would not bound that
    body |= dialect.thinking_on if budget else dialect.thinking_off
    if dialect.budget_field and budget:
        body[dialect.budget_field], limit = budget, limit and max(1, limit - budget)
    if tools:
        body |= {"tools": tools, "tool_choice": options.tool_choice, **dialect.with_tools}
    body[dialect.limit_field] = limit and min(limit, dialect.most_output or limit)
    body = {name: value for name, value in body.items() if value is not None and name not in dialect.omit}
    return to_responses(body) if tools and dialect.tools_by_responses else body


def _messages(messages: list[BaseMessage], dialect: Dialect, with_tools: bool) -> list[ChatMessage]:
    sent = [to_openai(message) for message in messages]
    if with_tools or any("tool_calls" in each for each in sent):
        asked = max((at for at, each in enumerate(sent) if each["role"] == "user"), default=0)
        for at, (message, each) in enumerate(zip(messages, sent, strict=True)):
            if each["role"] == "assistant":
                _hand_back(message, each, dialect, wanted=at > asked or dialect.earlier_turns_back)
        _respell_calls(sent, dialect)
    if sent and sent[0]["role"] == "system":
        sent[0]["role"] = dialect.system_role
    return _alternate(sent) if dialect.alternating or dialect.system_role == "user" else sent


def _hand_back(message: BaseMessage, sent: ChatMessage, dialect: Dialect, wanted: bool) -> None:
    """Return what the server needs to go on from its own message. An earlier turn's only costs tokens."""
    if dialect.reasoning_back:
        reasoning = message.additional_kwargs.get("reasoning_content") if wanted else None
        sent["reasoning_content"] = reasoning or NO_REASONING
    if wanted and dialect.attached_back:
        stored = message.additional_kwargs.get("tool_calls") or ()
        for attached, call in zip(
            (c.get(ATTACHED, {}) for c in stored), sent.get("tool_calls", ()), strict=False
        ):
            call["function"] = attached.get("function", {}) | call["function"]
            call |= attached.get("call", {}) | call
            sent |= attached.get("message", {}) | sent


def _respell_calls(sent: list[ChatMessage], dialect: Dialect) -> None:
    def spelt(call_id: str) -> str:
        fits = not dialect.short_call_ids or (len(call_id) == 9 and call_id.isalnum())
        return call_id if fits else sha256(call_id.encode()).hexdigest()[:9]

    names = {}
    for message in sent:
        for call in message.get("tool_calls", ()):
            names[call["id"]] = call["function"]["name"]
            call["id"] = spelt(call["id"])
            if dialect.null_content:
                message["content"] = message["content"] or None
        if call_id := message.get("tool_call_id"):
            message["tool_call_id"] = spelt(call_id)
            if dialect.named_results and call_id in names:
                message["name"] = names[call_id]


def _alternate(sent: list[ChatMessage]) -> list[ChatMessage]:
    joined: list[ChatMessage] = []
    for message in sent:
        if joined and joined[-1]["role"] == message["role"] != "tool":
            earlier = joined.pop()["content"]
            message = message | {"content": _join(earlier, message["content"])}
        joined.append(message)
    return joined


def _join(first: Any, second: Any) -> Any:
    if isinstance(first, list) or isinstance(second, list):
        return [*as_parts(first), *as_parts(second)]
    return "\n\n".join(filter(None, (first, second)))


def as_parts(content: Any) -> list[JsonObject]:
    return content if isinstance(content, list) else [{"type": "text", "text": content or ""}]
