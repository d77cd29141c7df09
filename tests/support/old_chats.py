"""Other apps' exports, made up in the forms that they write."""

import io
import json

from chatbot.files.imports import ChatFile

T = 1_700_000_000


def import_file(chat, given, most=50 * 2**20):
    """Every report of an import of bytes, or of JSON values."""
    data = given if isinstance(given, bytes) else json.dumps(given, ensure_ascii=False).encode()

    async def reports():
        return [
            each
            async for each in chat.service.import_file(
                chat.visitor, ChatFile(io.BytesIO(data), most), chat.id
            )
        ]

    return chat.chats.begin(reports()).result(600)


def gpt_message(role, *parts, kind="text", **more):
    content = {"content_type": kind, "parts": list(parts)} | more.pop("content", {})
    return {"author": {"role": role}, "content": content, "recipient": "all", "metadata": {}} | more


def gpt_chat(title, entries, current=None, began=T):
    """Each entry is (id, parent, message)."""
    mapping = {"root": {"id": "root", "message": None, "parent": None}}
    for number, (key, parent, message) in enumerate(entries):
        mapping[key] = {"id": key, "parent": parent, "message": {"create_time": began + number} | message}
    for key, entry in mapping.items():
        entry["children"] = [other for other, each in mapping.items() if each["parent"] == key]
    last = current or entries[-1][0]
    return {
        "title": title,
        "create_time": began,
        "mapping": mapping,
        "current_node": last,
        "conversation_id": title,
    }


def gpt_line(title, *texts, began=T):
    """A chat with no branches."""
    entries = [
        (f"m{n}", f"m{n - 1}" if n else "root", gpt_message(("user", "assistant")[n % 2], text))
        for n, text in enumerate(texts)
    ]
    return gpt_chat(title, entries, began=began)
