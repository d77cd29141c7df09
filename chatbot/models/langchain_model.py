"""Any LangChain chat model, held to the same contract as the app's own."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, BaseMessage
from pydantic import Field

from chatbot.models.base import StreamingModel
from chatbot.models.request_body import CallOptions
from chatbot.models.server_errors import Cause, Fault, refusal
from chatbot.models.stream_parser import StreamParser


class LangChainModel(StreamingModel):
    inner: BaseChatModel = Field(exclude=True, repr=False)

    @property
    def _llm_type(self) -> str:
        return "given"

    async def _call(self, messages: list[BaseMessage], options: CallOptions, parser: StreamParser) -> None:
        # LangChain has no common names for these options, and a model may refuse one that it does not know.
        limits: dict[str, Any] = {"max_tokens": options.most_output, "temperature": options.temperature}
        known = "max_tokens" in type(self.inner).model_fields
        limits = {name: value for name, value in limits.items() if known and value is not None}
        try:
            model = self.inner.bind_tools(options.tools) if options.tools else self.inner
        except NotImplementedError:
            raise Fault(Cause.NO_TOOLS) from None
        usage = AIMessageChunk(content="")
        finish = "stop"
        try:
            # Without callbacks, or a listener would hear each token twice.
            async for chunk in model.astream(messages, {"callbacks": []}, stop=options.stop, **limits):
                parser.add(_delta(chunk))
                if chunk.usage_metadata:  # LangChain's chunks carry increments
                    usage += AIMessageChunk(content="", usage_metadata=chunk.usage_metadata)
                said = chunk.response_metadata
                reason = said.get("finish_reason") or said.get("stop_reason") or said.get("done_reason")
                if reason:
                    finish = str(reason)
                if said.get("model_name"):  # a usage callback has it from the inner model already
                    parser.model_name = None
        except Exception as error:
            if isinstance(status := getattr(error, "status_code", None), int):
                raise refusal(status, str(error)) from None
            raise
        parser.add({}, finish)
        parser.bill(usage.usage_metadata)


def _delta(message: Any) -> dict[str, Any]:
    if isinstance(message, AIMessageChunk):
        calls = message.tool_call_chunks
    else:  # a model that cannot stream gives one whole message
        whole = [*message.tool_calls, *message.invalid_tool_calls]
        calls = [{**call, "index": index} for index, call in enumerate(whole)]  # type: ignore[typeddict-item]
    blocks = [] if isinstance(message.content, str) else message.content_blocks
    reasoning = "".join(str(block.get("reasoning", "")) for block in blocks)
    return {
        "content": str(message.text),
        "reasoning_content": message.additional_kwargs.get("reasoning_content") or reasoning,
        "tool_calls": [
            {"index": c["index"], "id": c["id"], "function": {"name": c["name"], "arguments": c["args"]}}
            for c in calls
        ],
    }
