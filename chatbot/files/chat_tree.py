"""Another app's tree of messages becomes ours, in which every branch starts at a question."""

from collections import defaultdict
from dataclasses import dataclass, field

from chatbot.errors import ChatError
from chatbot.files.decoding import storable
from chatbot.files.message_lists import MAX_MESSAGE_CHARS, LeftOut
from chatbot.files.preface import enclose
from chatbot.records import Attachment, Message, Role

_MAX_CHARS = 100_000_000  # a question is copied for each of its answers, so a small chat could grow hugely
_CHARS_PER_NODE = 200


@dataclass(slots=True)
class Node:
    id: str
    parent: str | None
    role: Role | None = None  # None: it only links others
    text: str = ""
    reasoning: str = ""
    created: float = 0.0
    files: list[Attachment] = field(default_factory=list)

    @property
    def said(self) -> bool:
        return bool(self.role and (self.text.strip() or self.reasoning or self.files))


def messages_of(nodes: list[Node], current: str | None, left_out: LeftOut) -> list[Message]:
    """`current` is on the branch that was open; without one, the last branch is."""
    children, current = _said_children(nodes, current, left_out)
    placed: list[Message] = []
    tip, chars = None, 0
    # A node, the message that its turn follows, its turn so far, and whether it comes after `current`.
    stack: list[tuple[Node, Message | None, tuple[Node, ...], bool]]
    stack = [(node, None, (), current is None) for node in reversed(children[None])]
    while stack:
        node, before, turn, shown = stack.pop()
        turn, shown, after = (*turn, node), shown or node.id == current, children[node.id]
        if (chars := chars + sum(_CHARS_PER_NODE + _size(each) for each in turn)) > _MAX_CHARS:
            raise ChatError("files.too_many_values")
        last = before
        if not after or any(each.role == "user" for each in after):
            last = _place_turn(turn, before, placed)
            tip = last if shown and not after else tip
        for each in reversed(after):
            stack.append((each, last, (), shown) if each.role == "user" else (each, before, turn, shown))
    while tip:
        tip.active = True
        tip = placed[tip.parent_id - 1] if tip.parent_id else None
    return placed


def _size(node: Node) -> int:
    return len(node.text) + len(node.reasoning) + sum(len(file.text) for file in node.files)


def _said_children(
    nodes: list[Node], current: str | None, left_out: LeftOut
) -> tuple[dict[str | None, list[Node]], str | None]:
    """The tree without its links, and the node that stands for `current` in it."""
    known = {node.id: node for node in nodes}
    linked: dict[str | None, list[Node]] = defaultdict(list)
    for node in known.values():
        linked[node.parent if node.parent in known else None].append(node)
    children: dict[str | None, list[Node]] = defaultdict(list)
    stack: list[tuple[Node, Node | None]] = [(node, None) for node in reversed(linked[None])]
    found = None
    while stack:
        node, above = stack.pop()
        if node.said:
            node.created = node.created or (above.created if above else 0)
            children[above.id if above else None].append(node)
            above = node
        found = above.id if above and node.id == current else found
        stack += [(each, above) for each in reversed(linked[node.id])]
    # Those in a circle, and those that share an id.
    left_out["other"] += sum(node.said for node in nodes) - sum(map(len, children.values()))
    for versions in children.values():
        versions.sort(key=lambda node: node.created)
    return children, found


def _place_turn(turn: tuple[Node, ...], before: Message | None, placed: list[Message]) -> Message | None:
    """A reply that came in several parts becomes one message."""
    for role in ("user", "assistant"):
        if not (parts := [node for node in turn if node.role == role]):
            continue
        message = Message(role, _joined([part.text for part in parts]), len(placed) + 1, active=False)
        if len(message.content) > MAX_MESSAGE_CHARS:
            raise ChatError("files.message_too_long", entry=message.id, limit=MAX_MESSAGE_CHARS)
        message.reasoning, message.created = _joined([part.reasoning for part in parts]), parts[0].created
        message.parent_id = before.id if before else None
        message.position = before.position + 1 if before else 1
        message.turn = before.turn + (role == "user") if before else 1
        enclose(message, parts[0].files)
        placed.append(before := message)
    return before


def _joined(texts: list[str]) -> str:
    return storable("\n\n".join(filter(None, texts)))
