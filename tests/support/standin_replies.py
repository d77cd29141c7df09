"""A scripted answer, and its frames in each of DashScope's two protocols."""

import json
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

from tests.support.standin_rules import call_text, clip, count

WORD = re.compile(r"\s*[!-~]+|\s*\S|\s+")


@dataclass
class Reply:
    """A chunk is a word (or a Chinese character) of reasoning or text, or a third of a tool call."""

    text: str = ""
    reasoning: str = ""
    chunks: list | None = None  # in place of `text`: strings, or dicts sent as deltas just as they are
    tool_calls: list = field(default_factory=list)  # (name, arguments as JSON)
    pace: float = 0.0  # seconds between chunks; the first goes at once
    usage: str | dict | None = "true"  # a dict is sent just as it is
    finish: str | None = "stop"
    status: int = 200
    code: str | None = None
    message: str | None = None
    stall_after: int | None = None  # each of these three counts chunks
    cut_after: int | None = None
    error_after: int | None = None  # `code` and `message`, inside the 200 stream
    hang_up: bool = False  # before any answer
    pauses: int = 0  # twentieths of a second before the first chunk
    keep_alive: bytes = b""  # sent in each of them, and while the reply is held
    gate: tuple[int, threading.Event] | None = None
    ready: Callable[[int], object] | None = None  # whether to go on, given the number of chunks sent
    headers: dict = field(default_factory=dict)
    raw: bytes | None = None  # the whole body, with `status` and `headers`

    def is_held(self, sent):
        at_gate = self.gate and sent == self.gate[0] and not self.gate[1].is_set()
        return at_gate or (self.ready and not self.ready(sent))


def plan(reply, body, number):
    """The deltas and the finish reason, within the request's limits."""
    limit = body.get("max_tokens") or body.get("max_completion_tokens")
    thinking_apart = body.get("enable_thinking")
    thought = clip(WORD.findall(reply.reasoning), body.get("thinking_budget") if thinking_apart else limit)
    if limit is not None and not thinking_apart:
        limit -= count("".join(thought))
    deltas = [{"reasoning_content": chunk} for chunk in thought]
    chunks = WORD.findall(reply.text) if reply.chunks is None else reply.chunks
    if not all(isinstance(chunk, str) for chunk in chunks):
        return deltas + [{"content": c} if isinstance(c, str) else c for c in chunks], reply.finish
    kept = clip(chunks, limit)
    deltas += [{"content": chunk} for chunk in kept]
    if kept != chunks:
        return deltas, "length"
    for index, (name, arguments) in enumerate(reply.tool_calls):
        half = len(arguments) // 2
        parts = [
            (f"call_{number}_{index}", {"name": name, "arguments": None}),
            ("", {"arguments": arguments[:half]}),
            (None, {"name": None, "arguments": arguments[half:]}),
        ]
        call = [
            {"tool_calls": [{"index": index, "id": call_id, "type": "function", "function": function}]}
            for call_id, function in parts
        ]
        if limit is not None and output_tokens(deltas[len(thought) :] + call) > limit:
            return deltas, "length"
        deltas += call
    return deltas, "tool_calls" if reply.tool_calls and reply.finish == "stop" else reply.finish


def whole(deltas):
    """The message that the deltas add up to."""
    message = {"role": "assistant", "content": "".join(delta.get("content") or "" for delta in deltas)}
    if reasoning := "".join(delta.get("reasoning_content") or "" for delta in deltas):
        message["reasoning_content"] = reasoning
    calls = {}
    for part in (part for delta in deltas for part in delta.get("tool_calls") or []):
        blank = {"id": part.get("id"), "type": "function", "function": {"name": "", "arguments": ""}}
        function = calls.setdefault(part.get("index"), blank)["function"]
        for key in function:
            function[key] += str((part.get("function") or {}).get(key) or "")
    if calls:
        message["tool_calls"] = list(calls.values())
    return message


def output_tokens(deltas):
    message = whole(deltas)
    calls = [call_text(**call["function"]) for call in message.get("tool_calls", [])]
    return count(message.get("reasoning_content", "")) + count(message["content"]) + sum(map(count, calls))


def usage(reply, record, deltas):
    if reply.usage != "true":
        return reply.usage
    into, out = ("input", "output") if record.native else ("prompt", "completion")
    figures = {
        f"{into}_tokens": record.input_tokens,
        f"{out}_tokens": record.output_tokens,
        "total_tokens": record.input_tokens + record.output_tokens,
    }
    if reply.reasoning:
        reasoning = count(whole(deltas).get("reasoning_content", ""))
        figures[f"{out}_tokens_details"] = {"reasoning_tokens": reasoning}
    return figures


def error_body(code, message, native):
    error = {"code": code or "InternalError", "message": message or "The stand-in was told to fail."}
    return {**error, "request_id": "stand-in"} if native else {"error": {**error, "type": error["code"]}}


def envelope(model, kind, **fields):
    return {"id": "chatcmpl-stand-in", "object": kind, "created": 1, "model": model, **fields}


class CompatibleFrames:
    """Usage comes in a last frame with no choices, and only when asked for."""

    def __init__(self, record):
        self.model = record.body.get("model")
        self.wants_usage = (record.body.get("stream_options") or {}).get("include_usage")

    def opening(self):
        return _compatible(self.model, {"role": "assistant", "content": ""})

    def delta(self, delta):
        if len(delta) == 1 and "content" in delta:
            return _compatible_text(self.model, delta["content"])
        return _compatible(self.model, {"content": None, **delta})

    def error(self, reply):
        return _data(error_body(reply.code, reply.message, native=False))

    def closing(self, finish, figures):
        frames = _compatible(self.model, {"content": ""}, finish)
        if figures is not None and self.wants_usage:
            frames += _data(envelope(self.model, "chat.completion.chunk", choices=[], usage=figures))
        return frames + b"data: [DONE]\n\n"


class NativeFrames:
    """Every frame has the usage so far. Without `incremental_output` it has the whole text so far, too."""

    def __init__(self, record):
        self.record = record
        self.sent = []

    def opening(self):
        return b""

    def delta(self, delta):
        self.sent.append(delta)
        figures = {"input_tokens": self.record.input_tokens, "output_tokens": len(self.sent)}
        return self._frame(delta, "null", figures)

    def error(self, reply):
        body = json.dumps(error_body(reply.code, reply.message, native=True))
        return f"id:0\nevent:error\n:HTTP_STATUS/{400 if reply.code else 500}\ndata:{body}\n\n".encode()

    def closing(self, finish, figures):
        return self._frame({}, finish or "null", figures)

    def _frame(self, delta, finish, figures):
        incremental = self.record.body.get("incremental_output")
        message = {"role": "assistant", "content": "", **delta} if incremental else whole(self.sent)
        if "multimodal" in self.record.path:
            message["content"] = [{"text": message["content"]}] if message["content"] else []
        output = {"choices": [{"message": message, "finish_reason": finish}]}
        body = json.dumps({"output": output, "usage": figures, "request_id": "stand-in"})
        return f"id:{len(self.sent)}\nevent:result\n:HTTP_STATUS/200\ndata:{body}\n\n".encode()


def _data(value):
    return f"data: {json.dumps(value)}\n\n".encode()


def _compatible(model, delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish, "logprobs": None}
    return _data(envelope(model, "chat.completion.chunk", choices=[choice], usage=None))


@lru_cache(maxsize=20_000)
def _compatible_text(model, text):
    return _compatible(model, {"content": text})
