"""Stock gr.ChatInterface."""

import json
from pathlib import Path

import gradio as gr
from openai import AsyncOpenAI

client = AsyncOpenAI()
earlier = json.loads(Path("history.json").read_text())


async def answer(message, history):
    said = [{"role": each["role"], "content": each["content"][0]["text"]} for each in history]
    said.append({"role": "user", "content": message})
    reply = ""
    async for chunk in await client.chat.completions.create(model="qwen-plus", messages=said, stream=True):
        if token := chunk.choices[0].delta.content:
            reply += token
            yield reply


gr.ChatInterface(answer, chatbot=gr.Chatbot(earlier)).launch()
