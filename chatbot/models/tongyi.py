"""DashScope's native protocol through LangChain's ChatTongyi, held to the same contract as the rest."""

from collections.abc import Generator, Iterator
from functools import cached_property
from typing import Any

import requests
from dashscope.client.base_api import BaseApi
from langchain_community.chat_models.tongyi import ChatTongyi
from langchain_core.messages import BaseMessage
from pydantic import SecretStr

from chatbot.models.base import Delta, StreamingModel, read_blocking
from chatbot.models.request_body import CallOptions, as_parts
from chatbot.models.route import Route, is_untrusted
from chatbot.models.server_errors import Cause, Fault, refusal
from chatbot.models.stream_parser import StreamParser
from chatbot.records import ChatMessage, JsonObject


class _Generation:
    """ChatTongyi's client. Errors are read here, since ChatTongyi flattens their codes into prose."""

    def __init__(self, task: str) -> None:
        self._task = task

    def call(self, messages: list[ChatMessage], **parameters: Any) -> Iterator[Any]:
        # Not the SDK's MultiModalConversation, which uploads any local file that a message names.
        path = {"task_group": "aigc", "task": self._task, "function": "generation"}
        api: Any = BaseApi
        for response in api.call(input={"messages": messages}, **path, **parameters):
            if response["status_code"] != 200:
                raise refusal(None, {"code": response["code"], "message": response["message"]})
            yield response


class TongyiModel(StreamingModel):
    base_url: str
    key: SecretStr
    vision: bool = False  # such a model is served on another path

    @property
    def _llm_type(self) -> str:
        return "tongyi"

    @cached_property
    def _route(self) -> Route:
        return Route(self.base_url)

    def body(self, messages: list[BaseMessage], options: CallOptions) -> JsonObject:
        """The native protocol's fields, flattened."""
        body = super().body(messages, options)
        body.update(result_format="message", incremental_output=True)
        body.pop("stream_options", None)
        if self.vision:
            body["messages"] = [each | {"content": _native(each["content"])} for each in body["messages"]]
        return body

    async def _call(self, messages: list[BaseMessage], options: CallOptions, parser: StreamParser) -> None:
        await read_blocking(self._deltas(messages, options), parser)

    def _deltas(self, messages: list[BaseMessage], options: CallOptions) -> Generator[Delta, None, None]:
        tongyi = ChatTongyi(model=self.model_name, api_key=self.key, max_retries=1)
        tongyi.client = _Generation("multimodal-generation" if self.vision else "text-generation")
        opened: list[requests.Response] = []

        def check(response: requests.Response, **_: Any) -> None:
            """Runs before a redirect is followed, and sees the headers that the SDK drops."""
            opened.append(response)
            if response.status_code != 200:
                raise refusal(response.status_code, response.text, response.headers.get("Retry-After"))
            if "text/event-stream" not in response.headers.get("Content-Type", ""):
                raise Fault(Cause.NOT_A_STREAM, response.headers.get("Content-Type"))

        session = self._route.blocking_session()
        session.hooks["response"].append(check)
        # ChatTongyi's own `stream` holds each chunk back until the next, and drops it on a fault.
        responses = tongyi.stream_completion_with_retry(
            api_key=self.key.get_secret_value(),
            base_address=self.base_url,
            session=session,
            request_timeout=self.stall_seconds and self.stall_seconds + 1,  # only ends the thread
            **self.body(messages, options),
        )
        try:
            for response in responses:
                choice = response["output"]["choices"][0]
                yield dict(choice["message"]), choice["finish_reason"], dict(response["usage"] or {})
        except requests.RequestException as error:
            unopened = Cause.UNTRUSTED if is_untrusted(error) else Cause.UNREACHABLE
            raise Fault(Cause.CUT_OFF if opened else unopened, f"{type(error).__name__}: {error}") from None
        finally:
            for response in opened:
                response.close()
            session.close()


def _native(content: Any) -> list[JsonObject]:
    parts = as_parts(content)
    return [{"image": p["image_url"]["url"]} if "image_url" in p else {"text": p["text"]} for p in parts]
