"""The built-in model, run in this process by mistralrs."""

import json
import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import Field

from chatbot.errors import ChatError
from chatbot.models.faults import Fault, refusal
from chatbot.models.gathering import Gathered
from chatbot.models.paced import Frame, Options, PacedModel, gather_blocking, wire
from chatbot.records import Wire


def engine() -> Any:
    os.environ.setdefault("RUST_LOG", "error")  # it would print a dozen lines at start, and more per call
    try:
        import mistralrs
    except ImportError:
        raise ChatError("models.no_engine") from None
    return mistralrs


def load_runner(folder: Path) -> Any:
    # Each cached prefix holds a whole conversation's attention state, so few are kept.
    which = engine().Which.Plain(model_id=str(folder))
    return engine().Runner(which, max_seqs=1, prefix_cache_n=2, token_source="none")


def plain(message: Wire) -> dict[str, str]:
    """The engine drops a message's calls, so they are written out as Qwen writes them."""
    functions = [call["function"] for call in message.get("tool_calls", ())]
    calls = [
        f'<tool_call>\n{{"name": "{function["name"]}", "arguments": {function["arguments"]}}}\n</tool_call>'
        for function in functions
    ]
    content = "\n".join(filter(None, [message["content"], *calls]))
    return {"role": message["role"], "content": content.encode(errors="replace").decode()}


class LocalModel(PacedModel):
    runner: Any = Field(exclude=True, repr=False)

    @property
    def _llm_type(self) -> str:
        return "mistralrs"

    async def _call(self, messages: list[BaseMessage], options: Options, gathered: Gathered) -> None:
        await gather_blocking(self._frames(messages, options), gathered)

    def _frames(self, messages: list[BaseMessage], options: Options) -> Generator[Frame, None, None]:
        request = engine().ChatCompletionRequest(
            model="default",
            messages=[plain(wire(message)) for message in messages],
            stream=True,
            max_tokens=options.most_output,
            temperature=options.temperature,
            stop_seqs=options.stop,
            enable_thinking=options.thinking_budget > 0,
            tool_schemas=[json.dumps(tool) for tool in options.tools] if options.tools else None,
            tool_choice=engine().ToolChoice.Auto if options.tools else None,
        )
        try:
            # Dropping this iterator is what stops the engine.
            for chunk in self.runner.send_chat_completion_request(request):
                yield _frame(chunk)
        except ValueError as error:
            fault = refusal(400, str(error))
            raise fault if fault.entry == "too_long" else Fault("failed", error) from None


def _frame(chunk: Any) -> Frame:
    choice, usage = chunk.choices[0], chunk.usage
    calls = [
        {
            "index": c.index,
            "id": c.id,
            "function": {"name": c.function.name, "arguments": c.function.arguments},
        }
        for c in choice.delta.tool_calls or ()
    ]
    delta = {
        "content": choice.delta.content,
        "reasoning": choice.delta.reasoning_content,
        "tool_calls": calls,
    }
    figures = usage and {"prompt_tokens": usage.prompt_tokens, "completion_tokens": usage.completion_tokens}
    return delta, choice.finish_reason, figures
