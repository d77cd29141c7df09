"""What sending a message would do: its price, and the request itself. It changes nothing, and blocks."""

from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal

from chatbot.billing.budget import Budget
from chatbot.billing.cache import likely_cached
from chatbot.billing.pricing import is_exact, need_of
from chatbot.errors import ChatError
from chatbot.locales import say
from chatbot.memory.planner import Planner, PreparedRequest
from chatbot.memory.prompt import Part
from chatbot.models.servers import Servers
from chatbot.records import ChatMessage, JsonObject, PromptInput, Visitor
from chatbot.settings import Settings
from chatbot.store.database import Database
from chatbot.tokens.remote import hurried
from chatbot.turns.fit import require_fit
from chatbot.turns.question import QuestionBuilder
from chatbot.turns.submit import check_sendable


@dataclass(frozen=True, slots=True)
class Draft:
    model: str
    tokens: int
    parts: dict[Part, int]
    exact: bool
    growing: bool  # a reply is running, and the request will hold the rest of it too
    tools: bool  # so that one message can cause several replies
    free: bool
    compacts: bool  # before the reply
    summary_input: int  # about what a summary, before or after the reply, will read; 0 if none is due
    refusal: ChatError | None
    currency: str = ""
    caveats: tuple[str, ...] = ()  # of the price
    cost: Decimal | None = None  # of the input
    cached_cost: Decimal | None = None  # the same, if the cache holds what it is likely to
    reply_cost: Decimal | None = None  # the most, within caps and budgets
    dearer_tier: bool = False
    counting: bool = False  # the server's count was late, and will be there when asked for again


@dataclass(frozen=True, slots=True)
class Preview:
    messages: list[ChatMessage]
    tokens: int
    parts: dict[Part, int]


class Drafts:
    def __init__(
        self,
        database: Database,
        planner: Planner,
        questions: QuestionBuilder,
        budget: Budget,
        servers: Servers,
        settings: Settings,
    ) -> None:
        self._database = database
        self._planner = planner
        self._questions = questions
        self._budget = budget
        self._servers = servers
        self._hidden = settings.system_prompt if settings.hide_system_prompt else ""

    def price(self, session_id: str, visitor: Visitor, text: str, replaces: int | None) -> Draft:
        with hurried() as hurry:
            draft = self._price(session_id, visitor, text, replaces)
        return replace(draft, exact=False, counting=True) if hurry.guessed else draft

    def _price(self, session_id: str, visitor: Visitor, text: str, replaces: int | None) -> Draft:
        request = self._next_request(session_id, text, replaces)
        sent = self._planner.after_window_trim(request)
        config, prompt, price = sent.config, sent.prompt, sent.config.price
        refusal, allowed = None, 0
        try:
            with self._database.reading() as connection:
                allowed = check_sendable(connection, self._budget, sent, visitor)
        except ChatError as error:
            refusal = error
        tokens = prompt.tokens
        summarises = request.cut is not None and sent is request
        compacts_first = request.cut is not None and not request.behind
        draft = Draft(
            config.model,
            tokens,
            prompt.parts,
            is_exact(config, prompt.input),
            growing=request.history.leased and replaces is None,
            tools=bool(config.tools),
            free=config.free,
            compacts=compacts_first,
            summary_input=request.summary_input if summarises else 0,
            refusal=refusal,
        )
        if price is None:
            return draft
        replies = (call for call in reversed(request.history.calls) if call.purpose in ("reply", "tool"))
        last = next((call.input_tokens for call in replies), 0)
        cached = 0 if compacts_first else likely_cached(sent)
        need = need_of(config, prompt.input, prompt.counted, tokens)
        return replace(
            draft,
            currency=price.currency,
            caveats=price.caveats,
            cost=price.cost(tokens, 0),
            cached_cost=price.cost(tokens, 0, cached) if cached else None,
            reply_cost=need.in_unit(price.currency, allowed) - need.in_unit(price.currency, 0),
            dearer_tier=price.tier(tokens) > price.tier(last),
        )

    def preview(self, session_id: str, text: str, replaces: int | None) -> Preview:
        from chatbot.models.prompt_template import render

        request = self._planner.after_window_trim(self._next_request(session_id, text, replaces))
        require_fit(request)
        prompt = request.prompt
        return Preview(render(self._shown(prompt.input)), prompt.tokens, prompt.parts)

    def body(self, session_id: str, visitor: Visitor, text: str, replaces: int | None) -> JsonObject:
        """In its server's dialect, with the reply limit that caps and budgets leave."""
        request = self._planner.after_window_trim(self._next_request(session_id, text, replaces))
        config = request.config
        allowed = config.reply_tokens + config.thinking_budget
        # One that would be refused is shown too: it tells why.
        with self._database.reading() as connection, suppress(ChatError):
            allowed = check_sendable(connection, self._budget, request, visitor)
        server = self._servers.server_of(config.model)
        return server.body(config.model, self._shown(request.prompt.input), config.call_options(allowed))

    def _shown(self, prompt: PromptInput) -> PromptInput:
        if not self._hidden:
            return prompt
        return replace(prompt, system=prompt.system.replace(self._hidden, say("settings.hidden"), 1))

    def _next_request(self, session_id: str, text: str, replaces: int | None) -> PreparedRequest:
        """A reply that is still being written will be part of it, and counts as last saved."""
        request = self._questions.prepare(session_id, text, replaces)
        history, config = request.history, request.config
        if not history.leased:
            return request
        said = list(history.messages)
        for index, message in enumerate(said):
            if message.role == "assistant" and message.status == "running":
                said[index] = replace(message, status="done", content=message.content or "…")
                config.counter.record(said[index])
        asking = bool(said) and said[-1].role == "user"
        return self._planner.prepare(replace(history, messages=said, asking=asking), config)
