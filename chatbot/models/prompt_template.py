"""The LCEL prompt. It alone puts a request's messages together, for a call and for a preview alike.

LangChain is slow to load, so this module is imported where it is first needed.
"""

from functools import cache
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.prompts.chat import ChatPromptTemplate, MessagesPlaceholder

from chatbot.models.base import to_openai
from chatbot.records import ChatMessage, Message, PromptInput


@cache
def _template(with_system: bool, with_question: bool) -> ChatPromptTemplate:
    system = [("system", "{system}")] if with_system else []
    question = [("human", "{recalled}{question}")] if with_question else []
    return ChatPromptTemplate(
        [*system, MessagesPlaceholder("history"), *question, MessagesPlaceholder("tool_rounds")]
    )


def template_for(given: PromptInput) -> tuple[ChatPromptTemplate, dict[str, Any]]:
    """The template, and the values of its variables."""
    values = {
        "system": given.system,
        "history": [_to_langchain(message) for message in given.history],
        "recalled": given.recalled,
        "question": given.question.text if given.question else "",
        "tool_rounds": [_to_langchain(message) for message in given.tool_rounds],
    }
    return _template(bool(given.system), given.question is not None), values


def render(given: PromptInput) -> list[ChatMessage]:
    """The messages as a server would get them."""
    template, values = template_for(given)
    return [to_openai(message) for message in template.format_messages(**values)]


def _to_langchain(message: Message) -> BaseMessage:
    if message.role == "tool":
        return ToolMessage(message.text, tool_call_id=message.tool_call_id)
    if message.tool_calls:
        return AIMessage(message.text, additional_kwargs={"tool_calls": message.tool_calls})
    return (HumanMessage if message.role == "user" else AIMessage)(message.text)
