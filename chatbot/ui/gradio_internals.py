"""All the Python that leans on Gradio's internals. Its twins are static/gradio_internals.js and .css.

tests/ui/test_gradio_internals.py fails when an upgrade breaks any of them.
"""

import asyncio
import inspect
import os
import re
import socket
import sys
import time
from contextvars import Context
from dataclasses import dataclass
from enum import Enum
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, Protocol

import gradio as gr
from gradio import utils
from gradio.data_classes import PredictBodyInternal
from gradio.helpers import special_args
from gradio.queueing import Event, Queue
from gradio.routes import ORJSONResponse
from gradio.server_messages import (
    CloseStreamMessage,
    HeartbeatMessage,
    ProcessCompletedMessage,
    UnexpectedErrorMessage,
)
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse

from chatbot.errors import ChatError, SetupError

LATEX_MARKER = "%%%LATEX"  # what the Chatbot puts in the place of a formula while it parses Markdown
# Gradio also serves files, relays URLs, takes uploads and shares component values. None of that is listed.
STATIC_ROUTES = re.compile(
    r"/(|theme\.css|manifest\.json|robots\.txt|(assets|static|svelte)/.+|gradio_api/(app_id/?|startup-events))"
)
CALLED_ROUTES = re.compile(
    r"/config/?|/gradio_api/(info/?|openapi\.json|queue/(join|data)|call/[\w/-]+|heartbeat/[\w-]+"
    r"|cancel|reset/?|user/?|login_check/?)"
)
JOIN_PATH, STREAM_PATH, CANCEL_PATH = "/gradio_api/queue/join", "/gradio_api/queue/data", "/gradio_api/cancel"
PLAIN_PATHS = ("/gradio_api/call/{api_name}/{event_id}", "/gradio_api/call/v2/{api_name}/{event_id}")
MAX_KEY_CHARS = 100
PLAIN_BACKLOG = 200
LISTENERS = 16
IDLE_SECONDS = 0.5  # Gradio's own loops are left with only the app's end to notice


class Outbox(Protocol):
    """Where `OutboxQueue` puts each call's frames."""

    def admit(self, request: Request) -> None:
        """Raises if the call may not be queued."""

    def begin(self, key: str, call_id: str, request: Request) -> None: ...

    def backlog(self, call_id: str) -> int | None:
        """How many frames wait. None once the call has ended or was given up."""

    def put(self, call_id: str, frame: bytes, last: bool) -> str | None:
        """Gives a sentence if the frame is refused."""

    def cut_short(self, call_id: str, frame: bytes) -> None:
        """End a call with a small frame, which is never refused."""

    def done(self, request: Request) -> None:
        """Its handler has returned."""


@dataclass(frozen=True, slots=True)
class StreamFormat:
    """Gradio's two kinds of event stream: the plain one of /call, and the one that its clients read."""

    plain: bool

    @classmethod
    def of(cls, request: Request) -> "StreamFormat":
        return cls(plain=not request.scope["path"].endswith(JOIN_PATH))

    def frame(self, message: Any) -> bytes:
        """Empty for what the plain stream leaves out."""
        if not self.plain:
            return b"data: %b\n\n" % ORJSONResponse._render(dict(message))
        if not hasattr(message, "output"):
            return b""
        name = b"complete" if isinstance(message, ProcessCompletedMessage) else b"generating"
        data = ORJSONResponse._render(message.output.get("data") if message.success else message.output)
        for separator in "\x85\u2028\u2029":  # some clients end a line at these
            data = data.replace(separator.encode(), b"\\u%04x" % ord(separator))
        return b"event: %b\ndata: %b\n\n" % (name if message.success else b"error", data)

    def ended(self, call_id: str | None, fault: str | None = None) -> bytes:
        output = {"error": fault} if fault else {}
        return self.frame(ProcessCompletedMessage(event_id=call_id, output=output, success=not fault))

    def missing(self, sentence: str) -> bytes:
        unknown = UnexpectedErrorMessage(message=sentence, session_not_found=True)
        return self.ended(None, sentence) if self.plain else self.frame(unknown)

    def silence(self) -> bytes:
        return b"event: heartbeat\ndata: null\n\n" if self.plain else self.frame(HeartbeatMessage())

    def closing(self) -> bytes:
        return self.frame(CloseStreamMessage())


class OutboxQueue(Queue):
    """Hands each frame to an outbox, as bytes.

    Gradio's own keeps the answers of the last 2,000 callers, of any size and for good, and forgets the
    oldest even while it is being read.
    """

    outbox: Outbox

    async def push(self, body: Any, request: Any, username: str | None) -> Any:
        if len(body.session_hash or "") > MAX_KEY_CHARS:
            return False, "The session hash is too long.", "error"
        if self.stopped or len(self._asyncio_tasks) >= (self.max_size or 0):
            return False, "The app is too busy, or is closing.", "queue_full"
        self.set_server_app(request.app)  # a call can come before `launch` has done so
        self.outbox.admit(request)
        queued, call_id, state = await super().push(body, request, username)
        if queued:
            self.pending_messages_per_session.pop(body.session_hash, None)
            self.pending_event_ids_session.pop(body.session_hash, None)
            self.outbox.begin(body.session_hash, str(call_id), request)
            self._start(self.event_ids_to_events[str(call_id)])
        return queued, call_id, state

    def _start(self, event: Event) -> None:
        """At once. Gradio's own loop would find it by looking a thousand times a second."""
        self.event_queue_per_concurrency_id[event.concurrency_id].queue.remove(event)
        task = asyncio.create_task(
            self.process_events([event], False, time.time(), event.fn), context=Context()
        )
        self._asyncio_tasks.add(task)
        task.add_done_callback(self._asyncio_tasks.discard)

    def broadcast_estimations(self, concurrency_id: str, after: int | None = None) -> None:
        """A call starts at once, so it has no place in a line to be told."""

    def send_message(self, event: Event, event_message: Any) -> None:
        backlog, framing = self.outbox.backlog(event._id), StreamFormat.of(event.request)
        last = isinstance(event_message, ProcessCompletedMessage)
        if backlog is None:
            event.alive = False
        elif last or not framing.plain or backlog < PLAIN_BACKLOG:  # a plain frame repeats all before it
            event_message.event_id = event._id
            if (frame := framing.frame(event_message)) and (fault := self.outbox.put(event._id, frame, last)):
                self.outbox.cut_short(event._id, framing.ended(event._id, fault))
                event.alive = False

    async def process_events(self, events: list[Event], *rest: Any) -> None:
        [event] = events
        try:
            await super().process_events(events, *rest)
        finally:
            if self.outbox.backlog(event._id) is not None:
                self.outbox.cut_short(event._id, StreamFormat.of(event.request).ended(event._id, "Error"))
            self.outbox.done(event.request)
            # An API call has no state, yet would take a tab's place among those remembered.
            tabs = self.blocks.state_holder
            if event.session_hash in tabs and not tabs.session_data[event.session_hash].state_data:
                del tabs.session_data[event.session_hash], tabs.time_last_used[event.session_hash]


class PlainBlocks(gr.Blocks):
    """Its values are plain JSON. None is ever taken for a file, and none is kept after its event.

    Left alone, Gradio searches every input and output for file references and downloads the URL in any that
    it finds, which makes an app a download relay. It also keeps each tab's last values, however large.
    """

    @property
    def custom_mount_path(self) -> str | None:
        return None

    @custom_mount_path.setter
    def custom_mount_path(self, path: str | None) -> None:
        """`gr.mount_gradio_app` sets this, and would serve the app without its guard, password or budgets."""
        if path is not None:
            raise SetupError("Metered Chat cannot be mounted in another app; launch it behind a proxy.")

    def queue_into(self, outbox: Outbox, most: int) -> None:
        self.queue(api_open=False, max_size=most, default_concurrency_limit=None)
        self._queue.__class__ = OutboxQueue  # `queue` makes it, with no way to name a class
        self._queue.outbox = outbox  # type: ignore[attr-defined]
        self._queue.sleep_when_free = self._queue.progress_update_sleep_when_free = IDLE_SECONDS

    def keep_no_deep_links(self) -> None:
        """Once launched. For them, each new tab or API caller would get a copy of each component's config."""
        without_components: Any = SimpleNamespace(default_config=self.default_config, blocks={})
        self.state_holder.blocks = without_components

    async def run_extra_startup_events(self) -> None:
        await _add_listeners(self.server)
        await super().run_extra_startup_events()

    def get_config_file(self) -> Any:
        # Each tab would hold a connection open for its `gr.State`, and a browser allows a host only six.
        return super().get_config_file() | {"connect_heartbeat": False}

    async def process_api(self, *args: Any, **given: Any) -> dict[str, Any]:
        # With a root path, each frame is searched once more, for file URLs to complete.
        given["root_path"] = None
        return await super().process_api(*args, **given)

    async def call_function(
        self,
        block_fn: Any,
        processed_input: list[Any],
        iterator: Any = None,
        requests: Any = None,
        event_id: str | None = None,
        event_data: Any = None,
        *rest: Any,
    ) -> Any:
        # Gradio would go to a thread and back only to make the generator.
        if iterator is None and inspect.isasyncgenfunction(block_fn.fn):
            iterator = block_fn.fn(*special_args(block_fn.fn, processed_input, requests, event_data)[0])
        return await super().call_function(
            block_fn, processed_input, iterator, requests, event_id, event_data, *rest
        )

    async def preprocess_data(
        self, block_fn: Any, inputs: list[Any], state: Any, explicit_call: bool = False
    ) -> list[Any]:
        self.validate_inputs(block_fn, inputs)
        pairs = zip(block_fn.inputs, inputs, strict=False)
        return [state[block._id] if block.stateful else value for block, value in pairs]

    async def postprocess_data(self, block_fn: Any, predictions: Any, state: Any) -> list[Any]:
        if block_fn.postprocess:
            return await super().postprocess_data(block_fn, predictions, state)
        values = [predictions] if len(block_fn.outputs) == 1 else predictions
        return [None if isinstance(value, Enum) else value for value in values]  # the end of a stream


async def _add_listeners(server: Any) -> None:
    """uvloop takes one connection from a listener in each of its rounds, which a crowd's streams make long.

    Newcomers would wait for seconds in the system's queue, so several listeners share the socket.
    """
    loop, config = asyncio.get_running_loop(), server.config
    if isinstance(loop, asyncio.BaseEventLoop):  # Python's own takes all that wait
        return
    protocol = partial(config.http_protocol_class, config, server.server_state, server.lifespan.state)
    for bound in server.servers[0].sockets * (LISTENERS - 1):
        shared = socket.socket(fileno=os.dup(bound.fileno()))
        listener = await loop.create_server(protocol, sock=shared, ssl=config.ssl, backlog=config.backlog)
        server.servers.append(listener)  # to be closed with the first


async def join_queue(request: Request, given: dict[str, Any]) -> JSONResponse:
    """As Gradio's own route does it, less a thread hop and FastAPI's work on its arguments."""
    app = request.app
    try:
        body = PredictBodyInternal.model_validate(given | {"request": request})
    except ValidationError:
        raise ChatError("service.bad_request") from None
    queued, said, state = await app.get_blocks()._queue.push(
        body, request, await app.get_current_user(request)
    )
    if queued:
        return JSONResponse({"event_id": said})
    return JSONResponse({"detail": said}, 503 if state == "queue_full" else 400)


async def is_signed_in(request: Request) -> bool:
    """True for everyone, unless a script gave `launch` an `auth_dependency`."""
    return bool(await request.app.is_authenticated(request))


def in_hosted_notebook() -> bool:
    """There, Gradio makes a share link unasked."""
    return utils.colab_check() or utils.is_hosted_notebook()


def skip_costly_extras() -> None:
    # Gradio sums up all past events with pandas after each one, even with monitoring off.
    os.environ.setdefault("GRADIO_ANALYTICS_MAX_EVENTS", "1")
    os.environ.setdefault("GRADIO_ANALYTICS_CACHE_FREQUENCY", str(10**9))
    # Gradio tries this import twice for every frame, and a failing one searches the disk each time.
    if find_spec("matplotlib") is None:
        sys.modules["matplotlib"] = None  # type: ignore[assignment]
