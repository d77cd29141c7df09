"""What the stand-in bills and refuses. It shares no code with the app, so that it can check the app."""

import base64
import io
import json
import re
from functools import cache, lru_cache
from itertools import groupby

# Qwen's open template. A model reads these exact words, so they are part of the count.
TOOLS_OPENING = (
    "# Tools\n\nYou may call one or more functions to assist with the user query.\n\n"
    "You are provided with function signatures within <tools></tools> XML tags:\n<tools>"
)
TOOLS_CLOSING = (
    "\n</tools>\n\nFor each function call, return a json object with function name and arguments within "
    '<tool_call></tool_call> XML tags:\n<tool_call>\n{"name": <function-name>, "arguments": '
    "<args-json-object>}\n</tool_call>"
)
ONE_TOKEN_TAG = re.compile(r"</?(?:tool_call|tool_response|think)>")


@cache
def vocabulary():
    from dashscope import get_tokenizer

    return get_tokenizer("qwen-plus")


@lru_cache(maxsize=50_000)
def count(text):
    parts = ONE_TOKEN_TAG.split(text)
    return len(parts) - 1 + sum(len(vocabulary().encode(part, allowed_special=set())) for part in parts)


def call_text(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def count_input(messages, tools=None):
    blocks = [_block(message) for message in messages]
    if tools:
        schemas = "".join("\n" + json.dumps(tool, ensure_ascii=False) for tool in tools)
        system = blocks.pop(0)[1] + "\n\n" if blocks[0][0] == "system" else ""
        blocks.insert(0, ("system", system + TOOLS_OPENING + schemas + TOOLS_CLOSING))
    # Neighbours of one role are one message. Each costs <|im_start|>, <|im_end|> and a newline.
    joined = (
        role + "\n" + "\n".join(text for _, text in run) for role, run in groupby(blocks, lambda b: b[0])
    )
    pictures = sum(map(_image_tokens, images(messages)))
    return sum(count(text) + 3 for text in joined) + 1 + count("assistant\n") + pictures


def _parts(message):
    content = message.get("content") or ""
    return content if isinstance(content, list) else [{"text": content}]


def text_of(message):
    return "".join(part.get("text", "") for part in _parts(message))


def images(messages):
    """Their data URLs, in either protocol's spelling."""
    parts = [part for message in messages for part in _parts(message) if "text" not in part]
    return [part.get("image") or part["image_url"]["url"] for part in parts]


def _image_tokens(url):
    from PIL import Image

    width, height = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).size
    return round(width / 32) * round(height / 32) + 2


def _block(message):
    content = text_of(message)
    if message["role"] == "tool":
        return "user", f"<tool_response>\n{content}\n</tool_response>"
    functions = [call["function"] for call in message.get("tool_calls") or []]
    calls = [call_text(function["name"], function["arguments"]) for function in functions]
    return message["role"], "\n".join(filter(None, [content, *calls]))


def objection(messages):
    """Why the real service would refuse these messages, if it would."""
    if not messages:
        return "The messages must not be empty."
    waiting = []
    for position, message in enumerate(messages):
        role = message.get("role")
        if role not in ("system", "developer", "user", "assistant", "tool"):
            return f"Unknown role {role!r}."
        if role == "system" and position:
            return "System message must be at the beginning."
        if role != "user" and images([message]):
            return "Only a user message may hold an image."
        if not (text_of(message) or images([message]) or message.get("tool_calls")):
            return "The content field is a required field."
        if role == "tool":
            if message.get("tool_call_id") not in waiting:
                return "A tool message must answer a preceding message with tool_calls."
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        else:
            waiting = [call.get("id") for call in message.get("tool_calls") or []]
    return "Each of an assistant message's tool_calls must be followed by its result." if waiting else None


def clip(chunks, limit):
    """The leading part of `chunks` that fits in `limit` tokens."""
    text = "".join(chunks)
    if limit is None or count(text) <= limit:
        return chunks
    ids = vocabulary().encode(text, allowed_special=set())
    room = len(vocabulary().decode(ids[: max(limit, 0)], errors="ignore"))
    kept = []
    for chunk in chunks:
        if room > 0:
            kept.append(chunk[:room])
        room -= len(chunk)
    return kept
