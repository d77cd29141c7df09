"""The part of a session that a prompt can draw on, and where it may be cut."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from chatbot.records import Attachment, Call, Compaction, Message, Session, Totals
from chatbot.tokens.counter import Counter

MessageGroup = list[Message]

ROUNDS_HEADER = "My notes on the tool calls so far:\n"
ROUNDS_LEFT_OUT = "(Earlier tool calls are left out.)"


@dataclass(frozen=True, slots=True)
class History:
    session: Session
    tip: Message | None
    messages: list[Message]  # the branch since the checkpoint, as far back as a window reaches
    before: Message | None  # the newest of any further ones, which no prompt could hold
    checkpoint: Compaction | None
    anchor: Message | None  # the question of the turn that the checkpoint cuts through
    pins: list[Message]
    attempts: list[Compaction]  # the latest compactions, failed and undone ones too, newest first
    files: list[Attachment]
    calls: list[Call]  # the latest, oldest first
    totals: Totals
    leased: bool  # a turn or a compaction is running
    asking: bool  # its last turn awaits a reply
    summarising: bool = False  # a summary is being written behind an earlier reply

    @property
    def complete(self) -> bool:
        return self.before is None

    @property
    def question(self) -> Message | None:
        """The user message that the next call answers."""
        if not self.asking:
            return None
        return next((message for message in reversed(self.messages) if message.role == "user"), self.anchor)

    @property
    def covered(self) -> int:
        """The position up to which the checkpoint stands in for the messages."""
        return self.checkpoint.covers_position if self.checkpoint else 0

    @property
    def large_files(self) -> frozenset[int]:
        return frozenset(file.id for file in self.files if not file.inline)

    @property
    def in_loop(self) -> bool:
        return self.asking and self.tip is not None and self.tip.role == "tool"

    def opener(self, first: Message) -> Message | None:
        """The question that must precede `first` when a prompt starts in the middle of its turn."""
        if first.role == "user":
            return None
        asked = (m for m in self.messages if m.role == "user" and m.turn == first.turn)
        return next(asked, self.anchor)

    def asked(self, question: Message) -> "History":
        return replace(self, tip=question, messages=[*self.messages, question], asking=True)

    def compacted(self, checkpoint: Compaction, counter: Counter) -> "History":
        attempts = [checkpoint, *self.attempts]
        if checkpoint.loop_after:
            return replace(self, messages=folded(self.messages, [checkpoint], counter), attempts=attempts)
        kept = [message for message in self.messages if message.position > checkpoint.covers_position]
        return replace(
            self,
            messages=kept,
            before=self.before if self.before and self.before.position > checkpoint.covers_position else None,
            checkpoint=checkpoint,
            anchor=self.opener(kept[0]) if kept else None,
            attempts=attempts,
        )


def folded(messages: list[Message], loops: Iterable[Compaction], counter: Counter) -> list[Message]:
    """With each loop's summary in place of the rounds that it covers. `loops` is newest first."""
    for loop in loops:
        kept = []
        for message in messages:
            if message.position == loop.covers_position:
                text = ROUNDS_HEADER + loop.summary if loop.summary else ROUNDS_LEFT_OUT
                kept.append(Message("assistant", text, message.id, None, message.position, message.turn))
                counter.record(kept[-1])
            elif not loop.loop_after < message.position < loop.covers_position:
                kept.append(message)
        messages = kept
    return messages


def groups_of(messages: Iterable[Message]) -> list[MessageGroup]:
    """Runs that stay together: one starts at each question and after each round of tool results."""
    groups: list[MessageGroup] = []
    for message in messages:
        if not message.sendable:
            continue
        if not groups or message.role == "user" or (message.role != "tool" and groups[-1][-1].role == "tool"):
            groups.append([])
        groups[-1].append(message)
    return groups


def size_of(messages: Iterable[Message]) -> int:
    return sum(message.tokens for message in messages)
