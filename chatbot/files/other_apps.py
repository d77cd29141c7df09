"""One chat from the export of ChatGPT, Claude, Open WebUI or LibreChat."""

import html
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from chatbot.files.attachments import clean_name
from chatbot.files.chat_tree import Node
from chatbot.files.dates import created_of
from chatbot.files.decoding import storable
from chatbot.files.message_lists import ROLES, LeftOut
from chatbot.records import Attachment, JsonObject

# ChatGPT marks a citation with private characters, or in older chats with brackets. Its page draws them.
_CITATION = re.compile("\ue200[^\ue200\ue201]*\ue201|[\ue203\ue204\ue206]|【\\d+(?::\\d+)?†[^【】]*】")
_ENTITY = re.compile('\ue200entity\ue202\\["[^"]*", ?"([^"]*)"[^\ue200\ue201]*\ue201')
_DETAILS = re.compile(r'<details type="(reasoning|tool_calls|code_interpreter)"[^<>]*>')


@dataclass(slots=True)
class OtherChat:
    id: object
    nodes: list[Node]
    current: str | None = None
    system_prompt: str | None = None


def reader_of(chat: object) -> Callable[[JsonObject, LeftOut], OtherChat] | None:
    """Readers take the form for granted, and raise whatever Python does where it is broken."""
    if not isinstance(chat, dict):
        return None
    if "mapping" in chat:
        return _chatgpt
    if "chat_messages" in chat:
        return _claude
    if isinstance(chat.get("chat"), dict) or isinstance(chat.get("history"), dict):
        return _open_webui
    first = next(iter(chat["messages"]), None) if isinstance(chat.get("messages"), list) else None
    return (
        _librechat
        if "messagesTree" in chat or (isinstance(first, dict) and "isCreatedByUser" in first)
        else None
    )


def _chatgpt(chat: JsonObject, left_out: LeftOut) -> OtherChat:
    nodes = []
    for key, entry in chat["mapping"].items():
        nodes.append(node := Node(key, entry.get("parent")))
        if not (message := entry.get("message")):
            continue
        role, content = message["author"]["role"], message.get("content") or {}
        about, kind = message.get("metadata") or {}, content.get("content_type", "text")
        parts = content.get("parts") or []
        pictures = sum(isinstance(part, dict) and "text" not in part for part in parts)
        if role == "tool" or message.get("recipient") not in (None, "all"):
            left_out["tools"] += 1
        elif (
            role == "system" or about.get("is_visually_hidden_from_conversation") or kind.endswith("_context")
        ):
            left_out["hidden"] += any(parts) or kind == "user_editable_context"
        elif kind == "thoughts":
            node.role, node.reasoning = (
                "assistant",
                "\n\n".join(each["content"] for each in content["thoughts"]),
            )
        elif kind in ("text", "multimodal_text", "code"):
            texts = [part if isinstance(part, str) else (part or {}).get("text", "") for part in parts]
            node.role, node.text = ROLES[role], "\n".join(filter(None, [*texts, content.get("text")]))
            node.text = _CITATION.sub("", _ENTITY.sub(r"\1", node.text)) if role == "assistant" else node.text
            _leave_files(node, max(pictures, len(about.get("attachments") or ())), left_out)
        elif kind != "reasoning_recap":  # only says how long it thought
            left_out["other"] += 1
        node.created = created_of(message)
    return OtherChat(chat.get("conversation_id") or chat.get("id"), nodes, chat.get("current_node"))


def _claude(chat: JsonObject, left_out: LeftOut) -> OtherChat:
    nodes: list[Node] = []
    for number, message in enumerate(chat["chat_messages"]):
        parent = message.get("parent_message_uuid", nodes[-1].id if nodes else None)
        node = Node(message.get("uuid") or str(number), parent, ROLES[message["sender"]])
        _take_parts(node, message, left_out)
        for file in message.get("attachments") or ():
            if text := file.get("extracted_content"):
                node.files.append(Attachment(clean_name(file.get("file_name") or ""), storable(text), 0))
        named = {
            file.get("file_name")
            for file in message.get("attachments") or ()
            if file.get("extracted_content")
        }
        listed = [*(message.get("attachments") or ()), *(message.get("files") or ())]
        _leave_files(node, sum(file.get("file_name") not in named for file in listed), left_out)
        nodes.append(node)
    return OtherChat(chat.get("uuid"), nodes, chat.get("current_leaf_message_uuid"))


def _open_webui(saved: JsonObject, left_out: LeftOut) -> OtherChat:
    chat = saved.get("chat") or saved
    history = chat.get("history") or {}
    listed = history.get("messages") or {
        each.get("id", str(n)): each for n, each in enumerate(chat["messages"])
    }
    nodes: list[Node] = []
    for key, message in listed.items():
        node = Node(key, message.get("parentId", nodes[-1].id if nodes else None), ROLES.get(message["role"]))
        node.text, *folds = _DETAILS.split(message.get("content") or "")
        for kind, rest in zip(folds[::2], folds[1::2], strict=True):
            inside, _, after = rest.partition("</details>")
            node.text += after.lstrip("\n")
            if kind == "reasoning":
                quoted = html.unescape(inside.rpartition("</summary>")[2]).strip()
                node.reasoning += re.sub(r"(?m)^> ?", "", quoted)
            else:
                left_out["tools"] += 1
        left_out["hidden"] += node.role is None
        node.created = created_of(message)
        _leave_files(node, len(message.get("files") or ()), left_out)
        nodes.append(node)
    system_prompt = (chat.get("params") or {}).get("system") or chat.get("system")
    return OtherChat(saved.get("id"), nodes, history.get("currentId"), system_prompt)


def _librechat(chat: JsonObject, left_out: LeftOut) -> OtherChat:
    nodes: list[Node] = []
    for number, (message, above) in enumerate(_unnested(chat.get("messagesTree") or chat["messages"])):
        parent = message.get("parentMessageId", above.get("messageId") or (nodes[-1].id if nodes else None))
        role = ROLES["user" if message["isCreatedByUser"] else "assistant"]
        node = Node(message.get("messageId") or str(number), parent, role)
        if message.get("error"):
            left_out["other"] += 1
        else:
            _take_parts(node, message, left_out)
            _leave_files(node, len(message.get("files") or ()), left_out)
        nodes.append(node)
    return OtherChat(chat.get("conversationId"), nodes, None, (chat.get("options") or {}).get("promptPrefix"))


def _unnested(messages: list[Any]) -> Iterator[tuple[JsonObject, JsonObject]]:
    """Each with the one that it is nested in."""
    stack: list[tuple[JsonObject, JsonObject]] = [(each, {}) for each in reversed(messages)]
    while stack:
        yield (pair := stack.pop())
        stack += [(each, pair[0]) for each in reversed(pair[0].get("children") or ())]


def _take_parts(node: Node, message: JsonObject, left_out: LeftOut) -> None:
    """Claude and LibreChat both write typed parts, or in older chats only `text`."""
    texts, thoughts = [], []
    for part in message.get("content") or ():
        kind = (part or {}).get("type", "")
        if kind in ("text", "voice_note"):
            texts.append(part["text"]["value"] if isinstance(part["text"], dict) else part["text"])
        elif kind in ("think", "thinking"):
            thoughts.append(part[kind])
        elif kind and kind != "token_budget":
            left_out["tools" if kind.startswith("tool") else "files" if "image" in kind else "other"] += 1
    node.text = "\n\n".join(filter(None, texts)) or ("" if thoughts else message.get("text") or "")
    node.reasoning, node.created = "\n\n".join(thoughts), created_of(message)


def _leave_files(node: Node, count: int, left_out: LeftOut) -> None:
    """A question that was only a picture must keep its place, or its answer would join the one before."""
    left_out["files"] += count
    if count and node.role == "user" and not node.said:
        node.text = "📎"
