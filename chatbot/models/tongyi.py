"""DashScope's native protocol through LangChain's ChatTongyi, held to the same contract as the rest."""

from collections.abc import Generator, Iterator
from typing import Any

import dashscope
import requests
from langchain_community.chat_models.tongyi import ChatTongyi
from langchain_core.messages import BaseMessage
from pydantic import SecretStr

from chatbot.models.base import CallOptions, Delta, StreamingModel, read_blocking, to_openai
from chatbot.models.server_errors import Cause, Fault, refusal
from chatbot.models.stream_parser import StreamParser


class _Generation:
    """ChatTongyi's client. Errors are read here, since ChatTongyi flattens their codes into prose."""

    @staticmethod
    def call(**parameters: Any) -> Iterator[Any]:
        generation: Any = dashscope.Generation
        for response in generation.call(**parameters):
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

    async def _call(self, messages: list[BaseMessage], options: CallOptions, parser: StreamParser) -> None:
        await read_blocking(self._deltas(messages, options), parser)

    def _deltas(self, messages: list[BaseMessage], options: CallOptions) -> Generator[Delta, None, None]:
        tongyi = ChatTongyi(model=self.model_name, api_key=self.key, max_retries=1)
        tongyi.client = _Generation
        opened: list[requests.Response] = []

        def check(response: requests.Response, **_: Any) -> None:
            """Runs before a redirect is followed, and sees the headers that the SDK drops."""
            opened.append(response)
            if response.status_code != 200:
                raise refusal(response.status_code, response.text, response.headers.get("Retry-After"))
            if "text/event-stream" not in response.headers.get("Content-Type", ""):
                raise Fault(Cause.NOT_A_STREAM, response.headers.get("Content-Type"))

        session = requests.Session()
        session.auth = lambda request: request  # or .netrc would replace the key
        session.hooks["response"].append(check)
        # ChatTongyi's own `stream` holds each chunk back until the next, and drops it on a fault.
        responses = tongyi.stream_completion_with_retry(
            model=self.model_name,
            api_key=self.key.get_secret_value(),
            base_address=self.base_url,
            session=session,
            request_timeout=self.stall_seconds and self.stall_seconds + 1,  # only ends the thread
            messages=[to_openai(message) for message in messages],
            result_format="message",
            stream=True,
            incremental_output=True,
            **options.fields(dashscope=True),
        )
        try:
            for response in responses:
                choice = response["output"]["choices"][0]
                yield dict(choice["message"]), choice["finish_reason"], dict(response["usage"] or {})
        except requests.RequestException as error:
            raise Fault(
                Cause.CUT_OFF if opened else Cause.UNREACHABLE, f"{type(error).__name__}: {error}"
            ) from None
        finally:
            for response in opened:
                response.close()
            session.close()
