"""Tries a server with a few tiny calls, and says what to change. The calls are metered like any other."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import Literal

from chatbot.billing.meter import Account, CallListener, Meter, ModelRequest
from chatbot.errors import ChatError, ModelGoneError, StoreError
from chatbot.models.call import CallOutput
from chatbot.models.cancellation import StopSignal
from chatbot.models.config import ConfigResolver, RequestConfig
from chatbot.models.hosted import HostedServer
from chatbot.models.notice import rates_shown
from chatbot.models.prices import format_cost
from chatbot.models.provider import Server
from chatbot.models.servers import Servers
from chatbot.options import SessionOptions
from chatbot.records import TERMINAL, JsonObject, Message, PromptInput
from chatbot.settings import Settings
from chatbot.turns.window import prepare_model

GREETING = Message("user", "Say hello in one word. 请用一个词打招呼。")
TOOL_QUESTION = Message("user", "Use the add tool to add 2 and 3.")
TOOL: JsonObject = {
    "type": "function",
    "function": {
        "name": "add",
        "description": "Add two numbers.",
        "parameters": {
            "type": "object",
            "properties": {"a": {"type": "number"}, "b": {"type": "number"}},
            "required": ["a", "b"],
        },
    },
}
GREETING_TOKENS = 16
TOOL_TOKENS = 128

Level = Literal["ok", "warning", "failed"]


@dataclass(frozen=True, slots=True)
class Finding:
    level: Level
    topic: str  # an entry of locales/doctor.toml, as topic_<name>
    said: ChatError
    blocks_chat: bool = False  # a new chat would not work


class ServerChecks:
    def __init__(self, settings: Settings, servers: Servers, resolver: ConfigResolver, meter: Meter) -> None:
        self._settings = settings
        self._servers = servers
        self._resolver = resolver
        self._meter = meter
        self._account = Account("", TERMINAL)

    async def greet(self, server: Server) -> tuple[RequestConfig, int, CallOutput]:
        """One call to the server's first model. Gives its configuration, its counted input and its answer."""
        name = await prepare_model(server, server.names[0])
        options = SessionOptions.checked({"thinking": False, "tools": False})
        config = replace(self._resolver.resolve_as(name, options), server_schemas=())
        return config, *await self._call(config, PromptInput(question=GREETING), GREETING_TOKENS)

    async def run(self, server: Server) -> AsyncIterator[Finding]:
        is_default = server is self._servers.all[0]
        if isinstance(server, HostedServer):
            if asking := server.refresh(force=True):
                await asyncio.wrap_future(asking)
            for finding in self._address(server):
                yield finding
        try:
            config, counted, output = await self.greet(server)
        except ChatError as error:
            yield Finding(
                "failed", "database" if isinstance(error, StoreError) else "call", error, is_default
            )
            if isinstance(error, ModelGoneError) and (successor := self._servers.successor(server.names[0])):
                yield _finding("warning", "model", "successor", model=successor)
            return
        if output.content or output.reasoning or output.finish == "length":
            yield _finding("ok", "call", "answered", model=config.model)
        else:
            yield replace(_finding("failed", "call", "empty", model=config.model), blocks_chat=is_default)
        for finding in (*self._model(config), *_bill(config, counted, output)):
            yield finding
        yield await self._tool_round(config)

    def spent(self) -> Finding:
        spent = self._account.spent
        cost = " + ".join(format_cost(cost, currency) for currency, cost in spent.costs.items())
        return _finding("ok", "spent", "spent_money" if cost else "spent", tokens=spent.tokens, cost=cost)

    def _address(self, server: HostedServer) -> list[Finding]:
        listing, settings = server.listing, self._settings
        found = [_finding("ok", "server", "server", address=server.endpoint.shown, kind=server.kind)]
        if server.region:
            overruled = "region" in settings.model_fields_set and not server.endpoint.name
            if overruled and settings.region != server.region:
                found.append(_finding("warning", "region", "other_region", region=server.region))
            else:
                found.append(_finding("ok", "region", "region", region=server.region))
        if listing.models:
            found.append(_finding("ok", "model", "listed", count=len(listing.models)))
            unlisted = (name for name in server.names if not server.is_in_list(name))
            found += [_finding("warning", "model", "unlisted", model=name) for name in unlisted]
        return found

    def _model(self, config: RequestConfig) -> list[Finding]:
        profile, price = self._servers.profile(config.model), config.price
        if config.window_assumed:
            found = [_finding("warning", "window", "window_assumed", window=config.window)]
        else:
            told = "window_told" if config.window == profile.server_window else "window"
            found = [_finding("ok", "window", told, window=config.window)]
        if price:
            found.append(_finding("ok", "price", "price", **rates_shown(price)))
            found += [Finding("warning", "price", ChatError(f"prices.{each}")) for each in price.caveats]
        else:
            found.append(
                _finding("ok", "price", "free") if config.free else _finding("warning", "price", "no_price")
            )
        if profile.retires:
            found.append(
                _finding("warning", "model", "retires", model=config.model, day=str(profile.retires))
            )
        whole = "stream" in profile.dialect.omit
        found.append(_finding("warning", "stream", "whole") if whole else _finding("ok", "stream", "streams"))
        return found

    async def _tool_round(self, config: RequestConfig) -> Finding:
        if not config.can_use_tools:
            return _finding("ok", "tools", "no_tools")
        config = replace(config, tools_on=True, schemas=(TOOL,))
        prompt = PromptInput(question=TOOL_QUESTION)
        try:
            _, output = await self._call(config, prompt, TOOL_TOKENS)
            if not (calls := output.tool_calls(0)):
                return _finding("warning", "tools", "tool_unused")
            asked = Message("assistant", output.content, reasoning=output.reasoning, tool_calls=calls)
            results = [Message("tool", "5", tool_call_id=call["id"]) for call in calls]
            await self._call(config, replace(prompt, tool_rounds=[asked, *results]), GREETING_TOKENS)
        except ChatError as error:
            needed = self._settings.tools and config.model == self._servers.names[0]
            return Finding("failed" if needed else "warning", "tools", error, needed)
        return _finding("ok", "tools", "tool_round")

    async def _call(self, config: RequestConfig, prompt: PromptInput, reply: int) -> tuple[int, CallOutput]:
        from chatbot.models.prompt_template import render

        config = replace(config, reply_tokens=min(reply, config.reply_tokens), thinking_budget=0)
        counted = await asyncio.to_thread(config.counter.request, render(prompt), config.tools)
        request = ModelRequest("check", config, prompt, counted, counted)
        return counted, await self._meter.call(request, self._account, StopSignal(), CallListener())


def _bill(config: RequestConfig, counted: int, output: CallOutput) -> list[Finding]:
    if not output.usage:
        return [_finding("warning", "usage", "no_usage")]
    billed = output.usage["input_tokens"]
    entry = "same" if billed == counted else "differs" if config.exact else "estimated"
    level: Level = "ok" if billed == counted else "warning"
    return [_finding("ok", "usage", "usage"), _finding(level, "count", entry, counted=counted, billed=billed)]


def _finding(level: Level, topic: str, entry: str, **values: object) -> Finding:
    return Finding(level, topic, ChatError(f"doctor.{entry}", **values))
