"""OpenAI's Responses protocol as a change of spelling. Some models call tools in no other."""

from typing import Any

from chatbot.models.dialect import LIMIT_FIELDS
from chatbot.records import ChatMessage, JsonObject

PATH = "/responses"
SHARED = ("model", "stream", "temperature", "tool_choice")
REASONING_ITEMS = "reasoning_items"  # on a message, from one round to the next


def to_responses(body: JsonObject) -> JsonObject:
    """From a chat request with tools. The server is to store nothing, so its reasoning comes and goes."""
    request = {name: value for name, value in body.items() if name in SHARED}
    request["input"] = [item for message in body["messages"] for item in _items(message)]
    request["tools"] = [{"type": "function", "strict": False, **tool["function"]} for tool in body["tools"]]
    request["max_output_tokens"] = next(filter(None, map(body.get, LIMIT_FIELDS)), None)
    if "reasoning_effort" in body:
        request["reasoning"] = {"effort": body["reasoning_effort"]}
    return request | {"store": False, "include": ["reasoning.encrypted_content"]}


def _items(message: ChatMessage) -> list[JsonObject]:
    content = message["content"]
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}]
    items = [block["data"] for block in message.get(REASONING_ITEMS, ()) if "data" in block]
    if content:
        parts = content if isinstance(content, str) else [_part(part) for part in content]
        items.append({"role": message["role"], "content": parts})
    for call in message.get("tool_calls", ()):
        items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    return items


def _part(part: JsonObject) -> JsonObject:
    if "image_url" in part:
        return {"type": "input_image", "image_url": part["image_url"]["url"], "detail": "auto"}
    return {"type": "input_text", "text": part["text"]}


def as_chat_event(event: JsonObject) -> JsonObject:
    """An event that adds nothing becomes an empty one."""
    kind, item = event["type"].removeprefix("response."), event.get("item") or {}
    delta: dict[str, Any] = {}
    if kind in ("output_text.delta", "refusal.delta"):
        delta = {"content": event["delta"]}
    elif kind in ("reasoning_summary_text.delta", "reasoning_text.delta"):
        delta = {"reasoning_content": event["delta"]}
    elif kind == "output_item.done" and item.get("type") == "reasoning":
        delta = {REASONING_ITEMS: [{"data": item}]}
    elif kind == "output_item.done" and item.get("type") == "function_call":
        function = {"name": item["name"], "arguments": item["arguments"]}
        delta = {
            "tool_calls": [{"index": event["output_index"], "id": item["call_id"], "function": function}]
        }
    elif kind in ("completed", "incomplete", "failed"):
        ended = event["response"]
        reason = (ended.get("incomplete_details") or {}).get("reason") or kind
        choices = [] if ended.get("error") else [{"finish_reason": reason}]
        return {"choices": choices, "usage": ended.get("usage"), "error": ended.get("error")}
    return {"choices": [{"delta": delta}]}
