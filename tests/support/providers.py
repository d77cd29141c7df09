"""Shared by the model tests: a provider on the stand-in, and a call made the way a turn makes it."""

import asyncio
from dataclasses import dataclass, field
from functools import cache, reduce
from operator import add

from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder

from chatbot.errors import ModelError
from chatbot.models.cancellation import read_calls
from chatbot.models.catalogue import Catalogue
from chatbot.models.counters import Counters
from chatbot.models.servers import Servers
from chatbot.settings import Settings
from tests.support.apps import WAIT_SECONDS

KEY = "sk-dashscope-secret"
PROMPT = ChatPromptTemplate([MessagesPlaceholder("history")])
TOOL = {
    "type": "function",
    "function": {
        "name": "calculate",
        "description": "Work out a sum.",
        "parameters": {"type": "object", "properties": {"sum": {"type": "string"}}},
    },
}


@cache
def counters():
    return Counters(Catalogue())


def provider_with(pace=0.0, **settings):
    unset = dict.fromkeys(["dashscope_api_key", "api_key", "base_url", "model"])
    return Servers(Settings(_env_file=None, **unset | settings), Counters(Catalogue()), lambda: pace).main


def hosted(server, provider="dashscope", **settings):
    url = server.native_url if provider == "tongyi" else server.url
    defaults = {"base_url": url, "dashscope_api_key": KEY, "model": "qwen-max"}
    return provider_with(provider=provider, **defaults | settings)


@dataclass
class Result:
    chunks: list = field(default_factory=list)
    error: ModelError | None = None

    @property
    def text(self):
        return "".join(chunk.content for chunk in self.chunks)

    @property
    def reasoning(self):
        return "".join(chunk.additional_kwargs.get("reasoning_content", "") for chunk in self.chunks)

    @property
    def whole(self):
        return reduce(add, self.chunks)


async def stream(provider, messages=None, on_chunk=None, **options):
    await provider.ready()
    bound = {"max_tokens": 500, "temperature": None, "thinking_budget": 0, "tools": []} | options
    chain = PROMPT | provider.chat_model(provider.names[0]).bind(**bound)
    result = Result()

    async def read():
        async for chunk in chain.astream({"history": messages or [HumanMessage("hi")]}):
            result.chunks.append(chunk)
            if on_chunk:
                on_chunk(result)

    try:
        async with provider.slot(provider.names[0], lambda place: None):
            await read_calls(read())
    except ModelError as error:
        result.error = error
    return result


def ask(provider, messages=None, **options):
    return asyncio.run(asyncio.wait_for(stream(provider, messages, **options), 120))


async def until(condition):
    async with asyncio.timeout(WAIT_SECONDS):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)
