"""What the store holds, as plain values. None means unknown, never zero."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from hashlib import sha256
from typing import Any, Literal

from typing_extensions import TypedDict  # pydantic validates it, and needs this one on Python 3.11

JsonObject = dict[str, Any]
# A message in OpenAI's form, which is what gets counted.
ChatMessage = dict[str, Any]

Role = Literal["user", "assistant", "tool"]
MessageStatus = Literal[
    "done",
    "running",
    "stopped",  # by the user
    "cut",  # by a fault or a crash
    "length",  # by the reply limit
    "failed",  # belongs to a turn that was refused or got no reply; never sent again
]
CallStatus = Literal["running", "done", "stopped", "cut", "rejected"]
Purpose = Literal["reply", "tool", "summary", "check"]
UsageSource = Literal["billed", "counted", "estimated"]


@dataclass(slots=True)
class Session:
    id: str
    owner: str = ""
    address: str = ""
    title: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    last_id: int = 0  # the highest message id given out
    revision: int = 0  # rises with every change; 0 for a session that is not stored yet
    context_tokens: int = 0  # as of its last change, for lists
    stored_bytes: int = 0
    created: float = 0.0
    updated: float = 0.0
    origin: str = ""  # a digest of the chat that it was imported from


class Image(TypedDict):
    key: str  # names its bytes within the session
    width: int
    height: int


@dataclass(slots=True)
class Message:
    role: Role
    content: str
    id: int = 0  # counts up within its session
    parent_id: int | None = None
    position: int = 0  # 1 for the first message of its branch
    turn: int = 0  # 1 for the first turn of its branch
    status: MessageStatus = "done"
    created: float = 0.0
    reasoning: str = ""
    preface: str = ""  # attached files, sent ahead of the content
    tool_calls: list[JsonObject] | None = None
    tool_call_id: str | None = None
    active: bool = True  # on the current branch
    pinned: bool = False
    notes: dict[str, Any] | None = None  # shown, never sent: files, recalled passages, notices
    tokens: int = 0  # with the template's framing
    counter: str = ""  # the key of the counter that gave `tokens`
    images: list[Image] | None = None  # sent ahead of the text; `tokens` includes them

    @property
    def text(self) -> str:
        return self.preface + self.content

    @property
    def sendable(self) -> bool:
        if self.status == "failed" or (self.status == "running" and self.role == "assistant"):
            return False
        if self.role == "user" and self.status != "done":  # its turn ended before any answer
            return False
        return bool(self.tool_calls or self.preface or (self.content and not self.content.isspace()))

    def to_openai(self) -> ChatMessage:
        message: ChatMessage = {"role": self.role, "content": self.text}
        if self.tool_calls:
            message["tool_calls"] = self.tool_calls
        if self.tool_call_id:
            message["tool_call_id"] = self.tool_call_id
        return message


@dataclass(frozen=True, slots=True)
class PromptInput:
    """What fills the prompt template, in the order that it is sent."""

    system: str = ""
    history: Sequence[Message] = ()
    recalled: str = ""  # opens the question
    question: Message | None = None
    tool_rounds: Sequence[Message] = ()  # all that follows the question
    vision: bool = True  # False: images stay behind
    unbilled_images: int = 0  # those that are sent, and that no bill has corrected the count for
    image_data: Mapping[str, bytes] = field(default_factory=dict)  # by key; loaded only for a call

    @property
    def images(self) -> list[Image]:
        return [image for m in (*self.history, self.question) if m and m.images for image in m.images]


@dataclass(slots=True)
class Call:
    """One request to a model. It holds no text, so it outlives a deleted session."""

    purpose: Purpose
    model: str
    turn: int
    counted_input: int
    id: int = 0
    question_id: int = 0  # the user message that caused it; 0 for a compaction on request
    status: CallStatus = "running"
    started: float = 0.0
    predicted_input: int = 0  # the local count, corrected by the call before
    counted_output: int = 0
    input_tokens: int = 0  # the record: billed where the server said, else the local count
    output_tokens: int = 0
    source: UsageSource = "counted"
    cached_tokens: int | None = None  # part of the input
    reasoning_tokens: int | None = None  # part of the output
    cost: Decimal | None = None
    currency: str | None = None
    first_token_seconds: float | None = None
    seconds: float | None = None
    setup: str = ""  # what shaped the request; a correction carries over only within one setup
    imported: bool = False  # spent elsewhere
    held_tokens: int = 0  # what more it may be billed, while it runs or if its server went on unseen
    held_cost: Decimal | None = None
    bills_after_stop: bool = False  # so what it holds stays held if it ends early
    limited_by: str = ""  # what lowered its reply limit: cap, visitor, address or app
    written_tokens: int | None = None  # part of the input, written to the cache
    recalled_tokens: int = 0  # part of the input
    schema_tokens: int = 0  # likewise
    output_cost: Decimal | None = None  # part of the cost
    cache_saving: Decimal | None = None
    priced_by: str = ""  # "server" if it reported the cost, else the price's source

    def as_json(self) -> JsonObject:
        """As the HTTP API and the chain give it."""
        cost = None if self.cost is None else f"{self.cost.normalize():f}"
        return {name: getattr(self, name) for name in _PUBLIC_CALL_FIELDS} | {"cost": cost}


_PUBLIC_CALL_FIELDS = (
    *("purpose", "status", "input_tokens", "output_tokens", "source", "turn", "model", "counted_input"),
    *("predicted_input", "counted_output", "cached_tokens", "reasoning_tokens", "held_tokens", "currency"),
)


@dataclass(slots=True)
class Compaction:
    """A checkpoint over the intact transcript. It applies while `covers_id` is on the current branch."""

    kind: Literal["summary", "window", "edit", "failed"]
    summary: str
    covers_id: int  # the last message that it replaces
    covers_position: int
    covers_turn: int  # the last turn that it replaces whole
    at_id: int  # the newest message when it was made
    at_position: int
    next_turn: int  # the first turn whose request it shortens
    turns: int = 0  # how many it newly covered
    rounds: int = 0  # tool rounds, when it was made inside a turn
    tokens_before: int = 0
    tokens_after: int = 0
    spent_tokens: int = 0
    cost: Decimal | None = None
    currency: str | None = None
    undone: bool = False
    created: float = 0.0
    id: int = 0
    branch_id: int = 0  # a later message than `covers_id` that must be on the branch too; 0 if none
    loop_after: int = 0  # the question's position, when it stands for that turn's tool rounds alone
    unread_after: int = 0  # these two positions bound a stretch that it covers but no summary has read
    unread_upto: int = 0
    cause: str = ""  # "cap" or "budget", when it failed because nothing could be spent
    measured: bool = False  # its sizes are those of the first real request after it
    saved_cost: Decimal | None = None  # on that request


@dataclass(slots=True)
class Attachment:
    name: str
    text: str
    tokens: int
    id: int = 0
    inline: bool = True  # False: too large to send, so it is recalled from and read in pages
    questions: list[int] = field(default_factory=list)  # the versions of the message that it was sent with
    waits_for: int | None = 0  # in the tray: 0 for the next message, or the question whose edit it is for
    notes: dict[str, Any] = field(default_factory=dict)  # how it was read: encoding, pages left out, size
    data: bytes = b""  # an image as it is sent
    source: bytes = b""  # kept while it waits, so that it can be read another way

    @property
    def sent(self) -> bool:
        return self.waits_for is None

    @property
    def by_tool(self) -> bool:
        """The prompt does not hold its text: it is too large, or a summary has taken its message's place."""
        return not self.inline or "summarised" in self.notes


@dataclass(frozen=True, slots=True)
class Amount:
    value: Decimal
    currency: str

    def __str__(self) -> str:
        return f"{self.value:f} {self.currency}"


@dataclass(frozen=True, slots=True)
class Totals:
    """Sums over a session's ledger."""

    input_tokens: int = 0
    output_tokens: int = 0
    costs: dict[str, Decimal] = field(default_factory=dict)  # by currency
    unpriced: bool = False  # some tokens have no known price
    held_tokens: int = 0  # what calls that ended early may still be billed
    held_costs: dict[str, Decimal] = field(default_factory=dict)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def plus(self, *calls: Call) -> "Totals":
        costs, held_costs = dict(self.costs), dict(self.held_costs)
        ended = [call for call in calls if call.status != "running"]
        for call in ended:
            if call.held_cost and call.currency:
                held_costs[call.currency] = held_costs.get(call.currency, Decimal(0)) + call.held_cost
        for call in calls:
            if call.cost is not None and call.currency:
                costs[call.currency] = costs.get(call.currency, Decimal(0)) + call.cost
        return Totals(
            self.input_tokens + sum(call.input_tokens for call in calls),
            self.output_tokens + sum(call.output_tokens for call in calls),
            costs,
            self.unpriced or any(call.cost is None and call.input_tokens > 0 for call in calls),
            self.held_tokens + sum(call.held_tokens for call in ended),
            held_costs,
        )


@dataclass(frozen=True, slots=True)
class Visitor:
    """Who asks. Both fields are digests, so the store holds no browser token and no plain address."""

    id: str
    address: str = ""

    @classmethod
    def of(cls, token: str, address: str = "") -> "Visitor":
        return cls(_digest(token), address and _digest(address))


INVITED = "z"  # starts an invited person's id, and no digest
TERMINAL = Visitor("terminal")  # owns what the owner imports with the command


def _digest(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()[:32]
