"""Reads one HTTP answer of an OpenAI-compatible server into a parser, whatever form it takes."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import aiohttp

from chatbot.models.responses import as_chat_event
from chatbot.models.server_errors import Cause, Fault, refusal
from chatbot.models.sse import DONE, EventReader, parsed
from chatbot.models.stream_parser import StreamParser
from chatbot.models.usage import figures_in, from_timings
from chatbot.records import JsonObject

MAX_ERROR_BYTES = 64 << 10
# A connection can be used again only once its body has ended, which follows [DONE] closely.
END_SECONDS = 0.02
LATE_BILL_SECONDS = 1
READS_A_FRAME = 4
LEAST_REST_SECONDS, MOST_REST_SECONDS = 0.04, 0.7
COST_HEADER = "x-litellm-response-cost"


async def read_answer(
    response: aiohttp.ClientResponse, parser: StreamParser, limit: int | None, pace: Callable[[], float]
) -> None:
    """`limit` is the reply limit that was sent, and `pace` gives the seconds between frames."""
    parser.heard.set()
    if response.status // 100 != 2:
        raise await _refusal(response)
    answer = _Answer(response, parser, pace)
    try:
        await answer.read(until_done=True)
    except (aiohttp.ClientError, OSError) as error:
        raise Fault(Cause.CUT_OFF, f"{type(error).__name__}: {error}") from None
    if answer.done:
        with suppress(TimeoutError, aiohttp.ClientError, OSError, Fault):
            async with asyncio.timeout(END_SECONDS if parser.usage else LATE_BILL_SECONDS):
                await answer.read(until_done=False)
    if not parser.usage:
        parser.bill(answer.timings and from_timings(answer.timings))
    if not parser.cost and response.headers.get(COST_HEADER, "").strip(
        "0."
    ):  # on a stream it may be a mere 0
        parser.bill({"cost": response.headers[COST_HEADER]})
    if parser.finish or parser.fault:
        return
    if parser.answered and (answer.done or answer.closed):
        at_limit = limit and parser.usage and parser.usage["output_tokens"] >= limit
        parser.add({}, "length" if at_limit else "stop")
    elif not parser.answered and response.content_type != "text/event-stream":
        raise Fault(Cause.NOT_A_STREAM, response.content_type)


class _Answer:
    def __init__(
        self, response: aiohttp.ClientResponse, parser: StreamParser, pace: Callable[[], float]
    ) -> None:
        self.done = False  # [DONE] has come
        self.closed = False  # the last event was a whole message or a bill alone, which only the end is
        self.timings: Any = None
        self._response = response
        self._pace = pace
        self._parser = parser
        self._reader = EventReader()

    async def read(self, until_done: bool) -> None:
        parser = self._parser
        while not (until_done and self.done):
            data = await self._response.content.readany()
            if not (
                parser.finish or parser.fault
            ):  # past the finish, keep-alives would only hold the turn up
                parser.heard.set()
            for event in self._reader.feed(data):
                if event is DONE:
                    self.done = True
                elif isinstance(event, dict):
                    self._add(event)
                else:
                    raise Fault(Cause.CUT_OFF if parser.answered else Cause.NOT_A_STREAM, event)
            if not data:
                return
            if (
                parser.answered
                and not parser.finish
                and (rest := self._pace() / READS_A_FRAME) > LEAST_REST_SECONDS
            ):
                await self._rest(min(rest, MOST_REST_SECONDS))

    async def _rest(self, seconds: float) -> None:
        """In a crowd, chunks gather in the socket: one read of many costs a fraction of many reads of one."""
        connection = self._response.connection
        if connection and (transport := connection.transport) and transport.is_reading():
            transport.pause_reading()
            try:
                await asyncio.sleep(seconds)
            finally:
                if not transport.is_closing():
                    transport.resume_reading()

    def _add(self, event: JsonObject) -> None:
        if "choices" not in event and str(event.get("type")).startswith("response."):
            event = as_chat_event(event)
        parser, choices = self._parser, event.get("choices")
        choice = choices[0] if choices else {}
        delta, whole = choice.get("delta"), False
        # After deltas, a message only repeats them.
        if not delta and (not parser.answered or "text" in choice):
            delta, whole = choice.get("message") or {"content": choice.get("text")}, "message" in choice
            if whole and (calls := delta.get("tool_calls")):
                delta = delta | {"tool_calls": [call | {"index": at} for at, call in enumerate(calls)]}
        if choices:
            parser.add(delta or {}, choice.get("finish_reason"))
        if figures := figures_in(event, choice):
            parser.bill(figures)
        if "cost" in event:
            parser.bill({"cost": event["cost"], "currency": event.get("currency")})
        self.timings = event.get("timings") or self.timings
        self.closed = whole or bool(parser.usage and not any((delta or {}).values()))
        if error := choice.get("error") or _error_in(event, bare=not (choices or figures)):
            raise refusal(None, error)


def _error_in(event: JsonObject, bare: bool) -> Any:
    if isinstance(status := event.get("base_resp"), dict) and status.get("status_code"):  # MiniMax
        return status
    worded = (
        bare and event.get("type") != "ping" and any(map(event.get, ("message", "msg", "detail", "code")))
    )
    return event if event.get("error") or worded else None


async def _refusal(response: aiohttp.ClientResponse) -> Fault:
    data = b""
    with suppress(aiohttp.ClientError, OSError):  # the status says enough
        async with asyncio.timeout(2):
            while part := await response.content.read(MAX_ERROR_BYTES - len(data)):
                data += part
    return refusal(
        response.status, parsed(data.strip().removeprefix(b"data:")), response.headers.get("Retry-After")
    )
