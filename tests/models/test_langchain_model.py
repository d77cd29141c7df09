"""An ordinary LangChain chat model serves in place of the app's own."""

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.fake_chat_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from chatbot.models.provider import LangChainProvider
from tests.support.providers import TOOL, ask, counters


class SessionExport(BaseChatModel):
    """Cannot stream, and takes no option that it does not know."""

    model_name: str = "whole"
    max_tokens: int | None = None
    seen: list = []  # noqa: RUF012
    _llm_type = "whole"

    def bind_tools(self, tools):
        return self.bind(functions=tools)

    def _generate(self, messages, stop=None, run_manager=None, max_tokens=None, functions=None):
        self.seen.append((messages, max_tokens, functions))
        message = AIMessage(
            [{"type": "reasoning", "reasoning": "hm"}, {"type": "text", "text": "Adding."}],
            tool_calls=[{"name": "calculate", "args": {"sum": "1+1"}, "id": "a"}],
            usage_metadata={"input_tokens": 7, "output_tokens": 3, "total_tokens": 10},
        )
        return ChatResult(generations=[ChatGeneration(message=message)])


def given(model):
    return LangChainProvider(model, counters())


def test_a_model_that_reports_no_finish_or_usage():
    provider = given(FakeListChatModel(responses=["one", "two"]))
    first, second = ask(provider), ask(provider)
    assert (first.text, second.text, first.whole.usage_metadata) == ("one", "two", None)
    assert first.whole.response_metadata["finish_reason"] == "stop"


def test_tools_limits_and_earlier_calls_reach_it_in_langchains_form():
    model = SessionExport()
    call = {"id": "c", "type": "function", "function": {"name": "calculate", "arguments": '{"sum": "2"}'}}
    earlier = AIMessage("", additional_kwargs={"tool_calls": [call]})
    result = ask(given(model), [HumanMessage("q"), earlier, ToolMessage("2", tool_call_id="c")], tools=[TOOL])
    messages, limit, tools = model.seen[0]
    assert (messages[1].tool_calls[0]["args"], limit, tools) == ({"sum": "2"}, 500, [TOOL])
    assert (result.text, result.reasoning) == ("Adding.", "hm")
    assert result.whole.tool_calls[0]["args"] == {"sum": "1+1"}
    assert result.whole.usage_metadata["total_tokens"] == 10
    assert given(model).names == ("whole",)


def test_its_faults_are_model_errors():
    result = ask(given(FakeListChatModel(responses=["abc"], error_on_chunk_number=2)))
    assert (result.text, result.error.key, result.error.rejected) == ("ab", "models.failed", False)
    assert ask(given(FakeListChatModel(responses=["a"])), tools=[TOOL]).error.key == "models.no_tools"
