"""The stand-in as each kind of server, answering what that server's documentation says it does."""

import asyncio
import json
import threading

from aiohttp import web

from tests.support import standin_rules as rules
from tests.support.apps import free_port
from tests.support.standin import Reply, StandIn


class Plain(StandIn):
    """Lists `rows` at /v1/models, and notes the path and key of every request for facts."""

    def __init__(self, *rows, **options):
        super().__init__(**options)
        self.rows = [{"id": row} if isinstance(row, str) else row for row in rows]
        self.asked = []
        self.open = threading.Event()  # while it is clear, such requests wait
        self.open.set()

    def facts(self):
        """Each path's answer, as a function of the request's body."""
        return {}

    def routes(self):
        others = [route for route in super().routes() if route.path != "/v1/models"]
        return [*others, web.route("*", "/{rest:.*}", self._tell)]

    async def _tell(self, request):
        self.asked.append((request.path, request.headers.get("Authorization")))
        while not self.open.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        if self.key and request.headers.get("Authorization") != f"Bearer {self.key}":
            return web.json_response({"error": "no"}, status=401)
        answer = ({"/v1/models": lambda _: {"data": self.rows}} | self.facts()).get(request.path)
        if answer is None:
            return web.Response(status=404)
        return web.json_response(answer(json.loads(await request.text() or "null")))


class Vllm(Plain):
    """Its vocabulary takes a token for each byte, so no stand-in vocabulary comes near it."""

    def facts(self):
        return {"/tokenize": lambda body: {"count": self.count(body), "max_model_len": self.window}}

    def count(self, body):
        text = "".join(f"<{m['role']}>{m['content']}{m.get('tool_calls') or ''}" for m in body["messages"])
        return len((text + json.dumps(body.get("tools") or "")).encode())

    def _refusal(self, record):
        record.input_tokens = self.count(record.body)
        if record.input_tokens + record.body["max_tokens"] > self.window:
            return Reply(status=400, message=f"This model's maximum context length is {self.window} tokens.")
        return None


class LmStudio(Plain):
    loaded = False

    def facts(self):
        return {"/api/v1/models": self._list, "/api/v1/models/load": self._load}

    def _list(self, _):
        name = self.rows[0]["id"]
        instances = [{"id": name, "config": {"context_length": self.window}}] if self.loaded else []
        abilities = {"vision": True, "trained_for_tool_use": True}
        chat = {"type": "llm", "key": name, "max_context_length": 131_072, "capabilities": abilities}
        other = {"type": "embedding", "key": "nomic", "loaded_instances": []}
        return {"models": [other, chat | {"loaded_instances": instances}]}

    def _load(self, _):
        self.loaded = True
        return {"status": "loaded"}


class Billing(Plain):
    """Bills what `bill(messages, tokens)` says. It refuses nothing for its length."""

    def __init__(self, bill):
        super().__init__("house-model")
        self.bill = bill

    def _refusal(self, record):
        refusal = super()._refusal(record)
        record.input_tokens = self.bill(record.body["messages"], record.input_tokens)
        return refusal


def absent():
    """A server that has not been started, on a port that no other will take."""
    return Plain("m", port=free_port())


def dropping_oldest(window):
    """As Ollama does: the system message stays, and whole messages go until the rest fit."""

    def bill(messages, _):
        system = [message for message in messages if message["role"] == "system"]
        rest = messages[len(system) :]
        while len(rest) > 1 and rules.count_input(system + rest) > window:
            rest = rest[1:]
        return min(window, rules.count_input(system + rest))

    return bill


def routed(name, prompt="0.000001", completion="0.000002", window=200_000, **more):
    """A row of OpenRouter's list."""
    return {
        "id": name,
        "context_length": window,
        "pricing": {"prompt": prompt, "completion": completion},
        "supported_parameters": ["max_tokens", "tools"],
        **more,
    }


def open_chat(chats, server, **settings):
    """With only the address set, once the server has been asked."""
    chat = chats(**{"provider": "openai", "base_url": server.url} | settings)
    chats.wait(chat.service.refresh_models(30))
    return chat


def catalogue(folder, text="", **servers):
    """A catalogue file that names these servers; NAME's key is in NAME_KEY if its stand-in wants one."""
    for name, server in servers.items():
        text += f'\n[servers.{name}]\nbase_url = "{server.url}"\n'
        text += f'key_env = "{name.upper()}_KEY"\n' if server.key else ""
    (path := folder / "catalogue.toml").write_text(text)
    return path


def notices(chat):
    return [key for message in chat.whole.messages for key, _ in (message.notes or {}).get("notices", ())]
