"""What sending a message would do: its price, and the request itself. It changes nothing, and blocks."""

from dataclasses import dataclass
from decimal import Decimal

from chatbot.billing.budget import Budget
from chatbot.errors import ChatError
from chatbot.memory.compaction import tokens_up_to
from chatbot.memory.planner import Planner
from chatbot.memory.prompt import Part
from chatbot.models.provider import Provider
from chatbot.records import ChatMessage, JsonObject, Visitor
from chatbot.store.database import Database
from chatbot.turns.fit import require_fit
from chatbot.turns.question import QuestionBuilder
from chatbot.turns.submit import check_sendable


@dataclass(frozen=True, slots=True)
class Draft:
    tokens: int
    exact: bool
    cost: Decimal | None  # of the input
    currency: str
    free: bool
    compacts: bool
    summary_input: int  # about what that compaction will be billed for; 0 if it buys no summary
    dearer_tier: bool
    refusal: ChatError | None


@dataclass(frozen=True, slots=True)
class Preview:
    messages: list[ChatMessage]
    tokens: int
    parts: dict[Part, int]
    body: JsonObject


class Drafts:
    def __init__(
        self,
        database: Database,
        provider: Provider,
        planner: Planner,
        questions: QuestionBuilder,
        budget: Budget,
    ) -> None:
        self._database = database
        self._provider = provider
        self._planner = planner
        self._questions = questions
        self._budget = budget

    def price(self, session_id: str, visitor: Visitor, text: str, replaces: int | None) -> Draft:
        request = self._questions.prepare(session_id, text, replaces)
        sent = self._planner.after_window_trim(request)
        refusal = None
        try:
            with self._database.reading() as connection:
                check_sendable(connection, self._budget, sent, visitor)
        except ChatError as error:
            refusal = error
        tokens, price = sent.prompt.tokens, sent.config.price
        replies = (call for call in reversed(request.history.calls) if call.purpose != "summary")
        last = next((call.input_tokens for call in replies), 0)
        return Draft(
            tokens,
            sent.config.counter.exact,
            price.cost(tokens, 0, 0, bool(sent.config.thinking_budget)) if price else None,
            price.currency if price else "",
            free=self._provider.free,
            compacts=request.cut is not None,
            summary_input=tokens_up_to(request.history, request.cut)
            if request.cut and sent is request
            else 0,
            dearer_tier=price is not None and price.tier(tokens) > price.tier(last),
            refusal=refusal,
        )

    def preview(self, session_id: str, text: str, replaces: int | None, must_fit: bool) -> Preview:
        from chatbot.models.prompt_template import render

        request = self._planner.after_window_trim(self._questions.prepare(session_id, text, replaces))
        if must_fit:
            require_fit(request)
        prompt, config = request.prompt, request.config
        messages = render(prompt.input)
        body = {"model": config.model, "messages": messages} | (
            {"tools": config.tools} if config.tools else {}
        )
        return Preview(messages, prompt.tokens, prompt.parts, body)
