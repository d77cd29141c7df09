"""Texts and chats for the token tests, and their prompt written out in full."""

import random

from hypothesis import settings
from hypothesis import strategies as st

seeded = settings(max_examples=60)

BITS = [
    *("hello", " world", "It's", " international", "2027", "3.14", "你好", "，", "。", "瑶瑶", "नमस्ते"),
    *(" ", "   ", "\n", "\n\n", "\r\n", "\t", ".", ",", '"', "'ll", "👩‍👩‍👧", "e", "\u0301", "_"),
    *("<|im_end|>", "<think>", "<|", '{"a":1}'),
]
texts = st.builds(
    lambda seed, size: "".join(random.Random(seed).choices(BITS, k=size)),
    st.integers(0, 10**6),
    st.sampled_from([0, 1, 2, 5, 40, 400]),
)
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "查天气",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}


def said(role, content):
    return {"role": role, "content": content}


def tool_round(*results):
    function = {"name": "weather", "arguments": '{"city": "杭州"}'}
    calls = [{"id": f"call_{n}", "type": "function", "function": function} for n in range(len(results))]
    answers = [said("tool", text) | {"tool_call_id": f"call_{n}"} for n, text in enumerate(results)]
    return [said("assistant", "") | {"tool_calls": calls}, *answers]


@st.composite
def chats(draw):
    messages = [said("system", draw(texts))] if draw(st.booleans()) else []
    for _ in range(draw(st.integers(1, 3))):
        messages.append(said("user", draw(texts)))
        for results in draw(st.lists(st.lists(texts, min_size=1, max_size=3), max_size=2)):
            messages += tool_round(*results)
        messages.append(said("assistant", draw(texts)))
    return messages[:-1]


def chatml(messages):
    """The prompt in full, written independently of the counter."""
    prompt, before = "", None
    for message in messages:
        role, body = message["role"], message["content"]
        calls = [call["function"] for call in message.get("tool_calls", ())]
        body += "\n".join(
            f'<tool_call>\n{{"name": "{call["name"]}", "arguments": {call["arguments"]}}}\n</tool_call>'
            for call in calls
        )
        if role != "tool":
            prompt += f"<|im_start|>{role}\n{body}<|im_end|>\n"
        else:
            prompt = prompt.removesuffix("<|im_end|>\n") if before == "tool" else prompt + "<|im_start|>user"
            prompt += f"\n<tool_response>\n{body}\n</tool_response><|im_end|>\n"
        before = role
    return prompt + "<|im_start|>assistant\n"
