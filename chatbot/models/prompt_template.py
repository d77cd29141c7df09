"""The LCEL prompt. It alone puts a request's messages together, for a call and for a preview alike.

LangChain is slow to load, so this module is imported where it is first needed.
"""

from base64 import b64encode
from functools import cache
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.prompts.chat import ChatPromptTemplate, MessagesPlaceholder

from chatbot.models.request_body import to_openai
from chatbot.records import ChatMessage, Message, PromptInput

_HUMAN, _AI = HumanMessage(""), AIMessage("")


@cache
def _template(with_system: bool, with_question: bool, images: int) -> ChatPromptTemplate:
    system = [("system", "{system}")] if with_system else []
    asked = _content("{recalled}{question}", [f"{{image_{number}}}" for number in range(images)])
    question = [("human", asked)] if with_question else []
    return ChatPromptTemplate(
        [*system, MessagesPlaceholder("history"), *question, MessagesPlaceholder("tool_rounds")]
    )


def template_for(given: PromptInput) -> tuple[ChatPromptTemplate, dict[str, Any]]:
    """The template, and the values of its variables."""
    images = _image_urls(given.question, given) if given.question else []
    values = {
        "system": given.system,
        "history": [_to_langchain(message, given) for message in given.history],
        "recalled": given.recalled,
        "question": given.question.text if given.question else "",
        "tool_rounds": [_to_langchain(message, given) for message in given.tool_rounds],
        **{f"image_{number}": url for number, url in enumerate(images)},
    }
    return _template(bool(given.system), given.question is not None, len(images)), values


def render(given: PromptInput) -> list[ChatMessage]:
    """The messages as a server would get them."""
    template, values = template_for(given)
    return [to_openai(message) for message in template.format_messages(**values)]


def _to_langchain(message: Message, given: PromptInput) -> BaseMessage:
    if message.role == "tool":
        return ToolMessage(message.text, tool_call_id=message.tool_call_id)
    if message.role == "user":
        return _copy(_HUMAN, _content(message.text, _image_urls(message, given)), {})
    # The client decides whether reasoning is sent back.
    extra = {"tool_calls": message.tool_calls, "reasoning_content": message.reasoning}
    return _copy(_AI, message.text, {name: value for name, value in extra.items() if value})


def _copy(blank: BaseMessage, content: str | list[Any], extra: dict[str, Any]) -> BaseMessage:
    """A history has many messages, and a copy takes a third of the time that validating a new one does."""
    return blank.model_copy(update={"content": content, "additional_kwargs": extra})


def _content(text: str, image_urls: list[str]) -> str | list[Any]:
    images = [{"type": "image_url", "image_url": {"url": url}} for url in image_urls]
    return [*images, {"type": "text", "text": text}] if images else text


def _image_urls(message: Message, given: PromptInput) -> list[str]:
    """A preview has no bytes, and shows each image's size in their place."""
    urls = []
    for image in (message.images if given.vision else None) or ():
        if data := given.image_data.get(image["key"]):
            kind = "png" if data.startswith(b"\x89PNG") else "jpeg"
            urls.append(f"data:image/{kind};base64,{b64encode(data).decode()}")
        else:
            urls.append(f"data:… ({image['width']} x {image['height']} pixels)")
    return urls
