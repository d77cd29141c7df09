"""DashScope's native protocol through LangChain's ChatTongyi, held to the same contract as the rest."""

from collections.abc import Generator, Iterator
from typing import Any

import dashscope
import requests
from langchain_community.chat_models.tongyi import ChatTongyi
from langchain_core.messages import BaseMessage
from pydantic import SecretStr

from chatbot.models.faults import Fault, refusal
from chatbot.models.gathering import Gathered
from chatbot.models.paced import Frame, Options, PacedModel, gather_blocking, wire


class _Generation:
    """ChatTongyi's client. Errors are read here, since ChatTongyi flattens their codes into prose."""

    @staticmethod
    def call(**parameters: Any) -> Iterator[Any]:
        generation: Any = dashscope.Generation
        for response in generation.call(**parameters):
            if response["status_code"] != 200:
                raise refusal(None, {"code": response["code"], "message": response["message"]})
            yield response


class TongyiModel(PacedModel):
    base_url: str
    key: SecretStr

    @property
    def _llm_type(self) -> str:
        return "tongyi"

    async def _call(self, messages: list[BaseMessage], options: Options, gathered: Gathered) -> None:
        await gather_blocking(self._frames(messages, options), gathered)

    def _frames(self, messages: list[BaseMessage], options: Options) -> Generator[Frame, None, None]:
        tongyi = ChatTongyi(model=self.model_name, api_key=self.key, max_retries=1)
        tongyi.client = _Generation
        opened: list[requests.Response] = []

        def check(response: requests.Response, **_: Any) -> None:
            """Runs before a redirect is followed, and sees the headers that the SDK drops."""
            opened.append(response)
            if response.status_code != 200:
                raise refusal(response.status_code, response.text, response.headers.get("Retry-After"))
            if "text/event-stream" not in response.headers.get("Content-Type", ""):
                raise Fault("not_a_stream", response.headers.get("Content-Type"))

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
            messages=[wire(message) for message in messages],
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
            raise Fault("cut_off" if opened else "unreachable", f"{type(error).__name__}: {error}") from None
        finally:
            for response in opened:
                response.close()
            session.close()
