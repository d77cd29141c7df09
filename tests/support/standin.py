"""A strict model server on loopback: OpenAI's protocol, and DashScope's native one.

    with StandIn(window=4096) as server:
        server.script(Reply("Hello there"), Reply(status=429, code="limit_requests"))

As its own process: `python -m tests.support.standin --port 8900 --tokens 500 --rate 50`. There,
POST /control sets the answer (`tokens` and `rate`, or Reply's fields), GET /records lists the requests
(`?bodies=1` with their bodies), and DELETE /records forgets them.
"""

import argparse
import asyncio
import contextlib
import re
import threading
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from aiohttp import web

from tests.support import standin_replies as replies
from tests.support import standin_rules as rules
from tests.support.standin_replies import Reply

__all__ = ["DEFAULT_TEXT", "Record", "Reply", "StandIn", "paced"]

DEFAULT_TEXT = "Hello from the stand-in."
BLIND = re.compile(r"qwen-(plus|flash|max|turbo)|qwen3\.7-max")  # any other model takes images


@dataclass
class Record:
    body: dict  # a native request is flattened to the compatible form
    headers: Mapping  # case-insensitive
    native: bool = False
    path: str = ""
    input_tokens: int = 0
    output_tokens: int = 0  # of what was sent
    status: int = 200
    completed: bool = False
    disconnected: bool = False  # the client left before the end
    started: float = 0.0  # Unix time
    due: float = 0.0  # when the last chunk was due
    ended: float = 0.0


class StandIn:
    new_loop = staticmethod(asyncio.new_event_loop)

    def __init__(self, window=None, key=None, port=0):
        self.window = window
        self.key = key
        self.port = port
        self.requests = []
        self.responder = lambda body: Reply(DEFAULT_TEXT)
        self._script = deque()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"

    @property
    def native_url(self):
        return f"http://127.0.0.1:{self.port}/api/v1"

    @property
    def billed(self):
        return sum(record.input_tokens + record.output_tokens for record in self.requests if record.completed)

    def script(self, *answers):
        """Queue answers ahead of the responder's. A request that is refused uses none up."""
        self._script.extend(answers)

    def routes(self):
        return [
            web.post("/v1/chat/completions", self._complete),
            web.post("/api/v1/services/aigc/text-generation/generation", self._complete),
            web.post("/api/v1/services/aigc/multimodal-generation/generation", self._complete),
            web.get("/v1/models", self._models),
            web.post("/control", self._control),
            web.get("/records", self._records),
            web.delete("/records", self._records),
        ]

    def __enter__(self):
        rules.vocabulary()
        app = web.Application(client_max_size=256 << 20)
        app.add_routes(self.routes())
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.01)
        self._loop = self.new_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="stand-in", daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._listen(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _listen(self):
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=2048).start()
        self.port = self._runner.addresses[0][1]

    async def _complete(self, request):
        body = await request.json()
        native = request.path.startswith("/api/")
        if native:
            stream = request.headers.get("X-DashScope-SSE") == "enable"
            body = {"model": body["model"], **body["input"], **body.get("parameters", {}), "stream": stream}
        record = Record(body, request.headers, native, request.path, started=time.time())
        refusal = self._refusal(record)
        self.requests.append(record)
        reply = refusal or (self._script.popleft() if self._script else self.responder(body))
        record.status = reply.status
        if reply.hang_up:
            request.transport.close()
            return web.Response()
        if reply.raw is not None:
            return web.Response(body=reply.raw, status=reply.status, headers=reply.headers)
        if reply.status != 200:
            error = replies.error_body(reply.code, reply.message, native)
            return web.json_response(error, status=reply.status, headers=reply.headers)
        deltas, finish = replies.plan(reply, body, len(self.requests))
        record.due = record.started + max(len(deltas) - 1, 0) * reply.pace
        if body.get("stream"):
            return await self._stream(request, record, reply, deltas, finish)
        record.output_tokens, record.completed = replies.output_tokens(deltas), True
        choices = [{"index": 0, "message": replies.whole(deltas), "finish_reason": finish}]
        result = {"output": {"choices": choices}, "request_id": "stand-in"}
        if not native:
            result = replies.envelope(body.get("model"), "chat.completion", choices=choices)
        return web.json_response({**result, "usage": replies.usage(reply, record, deltas)})

    def _refusal(self, record):
        body = record.body
        if self.key is not None and record.headers.get("Authorization") != f"Bearer {self.key}":
            code = "InvalidApiKey" if record.native else "invalid_api_key"
            return Reply(status=401, code=code, message="Incorrect API key provided.")
        objection = rules.objection(body.get("messages"))
        if not objection:
            record.input_tokens = rules.count_input(body["messages"], body.get("tools"))
            limit = body.get("max_tokens", body.get("max_completion_tokens"))
            if limit is not None and limit < 1:
                objection = "Range of max_tokens should be [1, 32768]"
            elif self.window and record.input_tokens + (limit or 0) > self.window:
                objection = f"Range of input length should be [1, {self.window - (limit or 0)}]"
            elif BLIND.match(body["model"]) and rules.images(body["messages"]):
                objection = "This model does not support image input."
            elif body.get("tools") == []:
                objection = "[] is too short - 'tools'"
        if not objection:
            return None
        code = "InvalidParameter" if record.native else "invalid_parameter_error"
        return Reply(status=400, code=code, message=f"<400> InternalError.Algo.InvalidParameter: {objection}")

    async def _stream(self, request, record, reply, deltas, finish):
        frames = (replies.NativeFrames if record.native else replies.CompatibleFrames)(record)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", **reply.headers})
        sent = 0
        try:
            await response.prepare(request)
            await response.write(frames.opening())
            for _ in range(reply.pauses):
                await response.write(reply.keep_alive)
                await asyncio.sleep(0.05)
            while True:
                while reply.is_held(sent):
                    if reply.keep_alive:
                        await response.write(reply.keep_alive)
                    await asyncio.sleep(0.005)
                if sent == reply.stall_after:
                    await asyncio.Event().wait()
                if sent == reply.cut_after:
                    request.transport.close()
                    return response
                if sent == reply.error_after:
                    await response.write(frames.error(reply))
                    return response
                if sent == len(deltas):
                    break
                # The schedule is absolute, so a late chunk does not make the rest late.
                if reply.pace and (wait := record.started + sent * reply.pace - time.time()) > 0:
                    await asyncio.sleep(wait)
                await response.write(frames.delta(deltas[sent]))
                sent += 1
            # Recorded first, so that a test which has seen the end also sees the bill.
            record.output_tokens, record.completed = replies.output_tokens(deltas), True
            await response.write_eof(frames.closing(finish, replies.usage(reply, record, deltas)))
        except (asyncio.CancelledError, ConnectionError):
            record.output_tokens = replies.output_tokens(deltas[:sent])
            record.disconnected = not record.completed
        finally:
            record.output_tokens = record.output_tokens or replies.output_tokens(deltas[:sent])
            record.ended = time.time()
        return response

    async def _models(self, request):
        model = {"id": "qwen-plus", "object": "model", "created": 1, "owned_by": "stand-in"}
        return web.json_response({"object": "list", "data": [model]})

    async def _control(self, request):
        fields = await request.json()
        reply = paced(**fields) if "tokens" in fields else Reply(**fields)
        self.responder = lambda body: reply
        return web.json_response({})

    async def _records(self, request):
        hidden = ("headers",) if request.query.get("bodies") else ("headers", "body")
        rows = [{k: v for k, v in vars(record).items() if k not in hidden} for record in self.requests]
        if request.method == "DELETE":
            self.requests.clear()
        return web.json_response(rows)


def paced(tokens, rate=0):
    """`tokens` chunks of one token each, `rate` a second, from "FIRST" to "LAST"."""
    words = [" the", " quick", " brown", " fox", " jumps", " over", " a", " lazy", " dog"]
    middle = [words[index % len(words)] for index in range(tokens - 2)]
    return Reply(chunks=["FIRST", *middle, " LAST"][-tokens:], pace=1 / rate if rate else 0.0)


def main():
    parser = argparse.ArgumentParser(description="A stand-in model server on loopback.")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--tokens", type=int, help="length of every reply")
    parser.add_argument("--rate", type=float, default=0, help="tokens a second; 0 is no pause")
    parser.add_argument("--window", type=int)
    options = parser.parse_args()
    server = StandIn(options.window, port=options.port)
    if options.tokens:
        reply = paced(options.tokens, options.rate)
        server.responder = lambda body: reply
    with server, contextlib.suppress(KeyboardInterrupt):
        print(server.url, flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
