"""How files stand in the message that they go with."""

from collections.abc import Sequence

from chatbot.records import Attachment, Message

_TOO_LARGE = "Too large to include ({} tokens). Use the recalled passages, or read it with read_file."
_CLOSE = "\n</file>\n\n"


def enclose(question: Message, files: Sequence[Attachment]) -> None:
    """Each is noted as [name, tokens, inline], and an image with its key after those."""
    listed = list((question.notes or {}).get("files", ()))
    for file in files:
        entry = [file.name, file.tokens, file.inline]
        if image := file.notes.get("image"):
            question.preface += _label(file.name)  # all that a summary or a pin can keep of it
            question.images = [*(question.images or ()), image]
            entry.append(image["key"])
        else:
            note = _TOO_LARGE.format(file.tokens)
            question.preface += f"{_opening(file.name)}{file.text if file.inline else note}{_CLOSE}"
        listed.append(entry)
    if listed:
        question.notes = (question.notes or {}) | {"files": listed}


def enclosed_texts(question: Message) -> list[Attachment]:
    """The text files that a message holds whole. An imported message may be all that there is of them."""
    files, rest = [], question.preface
    for name, tokens, inline, *key in reversed((question.notes or {}).get("files", ())):
        rest, found, text = rest.rpartition(_label(name) if key else _opening(name))
        if found and inline and not key:
            files.append(Attachment(name, text.removesuffix(_CLOSE), tokens, questions=[question.id]))
    return files[::-1]


def _opening(name: str) -> str:
    return f'<file name="{name}">\n'


def _label(name: str) -> str:
    return f'<image name="{name}"/>\n\n'
