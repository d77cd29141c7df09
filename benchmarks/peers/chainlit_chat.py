"""Chainlit, as its guide to streaming has it."""

import json
from pathlib import Path

import chainlit as cl
from openai import AsyncOpenAI

client = AsyncOpenAI()
earlier = json.loads(Path("history.json").read_text())


@cl.on_chat_start
async def start():
    cl.user_session.set("history", list(earlier))
    for said in earlier:
        await cl.Message(said["content"], type=f"{said['role']}_message").send()


@cl.on_message
async def answer(message):
    history = cl.user_session.get("history")
    history.append({"role": "user", "content": message.content})
    reply = cl.Message("")
    async for chunk in await client.chat.completions.create(model="qwen-plus", messages=history, stream=True):
        if token := chunk.choices[0].delta.content:
            await reply.stream_token(token)
    history.append({"role": "assistant", "content": reply.content})
    await reply.update()
