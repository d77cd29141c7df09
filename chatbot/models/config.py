"""A request's configuration: the session's options, the owner's settings and the model's limits, resolved."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from chatbot.errors import ChatError, SetupError
from chatbot.models.catalogue import Catalogue
from chatbot.models.prices import Price
from chatbot.models.provider import Provider
from chatbot.options import MAX_WINDOW, SessionOptions
from chatbot.records import JsonObject
from chatbot.settings import Settings
from chatbot.tokens.counter import Counter

DEFAULT_WINDOW = 96_000
DEFAULT_REPLY = 8_192


@dataclass(frozen=True, slots=True)
class RequestConfig:
    """Everything about a session's requests except its messages."""

    model: str
    counter: Counter
    price: Price | None
    free: bool  # it runs on the owner's own machine, and has no price
    vision: bool  # it takes images
    parallel: bool  # its server takes two calls at once
    bills_after_stop: bool  # its server may go on writing, and billing, after a disconnect
    window: int
    window_assumed: bool  # the catalogue does not know the model, and nobody has set a window
    reply_tokens: int
    thinking_budget: int  # 0 with thinking off
    temperature: float | None
    system_prompt: str
    can_think: bool
    can_use_tools: bool
    tools_on: bool
    schemas: tuple[JsonObject, ...]  # of the tools on offer, whether they are on or not
    token_cap: int | None
    cost_cap: Decimal | None
    verbatim_tokens: int | None = None
    reasoning_back: bool = False  # a tool round is sent with the reasoning that led to its calls
    server_schemas: tuple[JsonObject, ...] = ()  # of the MCP servers that are switched on

    @property
    def limit(self) -> int:
        """The largest prompt: the window less what is reserved for output."""
        return self.window - self.reply_tokens - self.thinking_budget

    @property
    def tools(self) -> tuple[JsonObject, ...]:
        return (*(self.schemas if self.tools_on else ()), *self.server_schemas)

    @property
    def exact(self) -> bool:
        """False when some of a request's count is a guess."""
        return self.counter.exact and (self.counter.tools_exact or not self.tools)

    @property
    def schema_tokens(self) -> int:
        roles = ["system", "user"] if self.system_prompt else ["user"]
        return self.counter.overhead(roles, self.schemas) - self.counter.overhead(roles)

    @property
    def setup(self) -> str:
        """Names what a server's hidden additions to a prompt depend on, besides the model."""
        return f"tools={len(self.tools)},thinking={bool(self.thinking_budget):d},exact={self.counter.exact:d}"

    @property
    def summary_tokens(self) -> int:
        return min(2_000, self.window // 8)


def _output_ceiling(window: int) -> int:
    return window * 3 // 4


class ConfigResolver:
    def __init__(
        self,
        settings: Settings,
        catalogue: Catalogue,
        provider: Provider,
        is_public: Callable[[], bool],
        server_schemas: Callable[[SessionOptions], tuple[JsonObject, ...]] = lambda _: (),
    ) -> None:
        self._settings = settings
        self._catalogue = catalogue
        self._provider = provider
        self._is_public = is_public
        self._server_schemas = server_schemas
        ceiling = _output_ceiling(self._window(provider.names[0], None))
        if (settings.max_reply_tokens or 0) > ceiling:
            raise SetupError(f"CHATBOT_MAX_REPLY_TOKENS: at most {ceiling}, to leave room in the window")

    def resolve(self, options: SessionOptions, schemas: tuple[JsonObject, ...]) -> RequestConfig:
        """Stored options may come from an import or an earlier set-up, so they are bent to today's bounds."""
        settings, provider = self._settings, self._provider
        options = options.without(settings.locked_options)
        model = self._model(options)
        spec = self._catalogue.spec(model)
        window = self._window(model, options.context_window_tokens)
        usual = (
            DEFAULT_REPLY if spec.max_output else DEFAULT_REPLY // 2
        )  # an unknown model may be a small one
        owners = settings.max_reply_tokens or min(usual, window // 8)
        wanted = min(options.max_reply_tokens or owners, owners if self._is_public() else MAX_WINDOW)
        reply = min(wanted, spec.max_output or wanted, _output_ceiling(window))
        can_think = provider.can_think and (spec.thinking or not spec.known)
        thinking = 0
        if can_think and _either(options.thinking, settings.thinking):
            reply = thinking = min(reply, _output_ceiling(window) // 2)
        window_set = (
            options.context_window_tokens or settings.context_window_tokens or provider.default_window
        )
        return RequestConfig(
            model=model,
            counter=provider.counter(model),
            price=self._catalogue.price(model, provider.region),
            free=provider.free,
            vision=bool(spec.vision),
            parallel=not provider.free,
            bills_after_stop=not provider.free and provider.region is None,
            window=window,
            window_assumed=not (window_set or spec.max_input),
            reply_tokens=reply,
            thinking_budget=thinking,
            temperature=options.temperature,
            system_prompt=(
                settings.system_prompt if options.system_prompt is None else options.system_prompt
            ),
            can_think=can_think,
            can_use_tools=spec.tools,
            tools_on=spec.tools and _either(options.tools, settings.tools),
            schemas=schemas,
            token_cap=options.token_cap,
            cost_cap=options.cost_cap,
            verbatim_tokens=options.verbatim_tokens,
            server_schemas=self._server_schemas(options) if spec.tools else (),
        )

    def check(self, options: SessionOptions) -> None:
        """Refuse a choice that `resolve` would have to bend, or that the owner has not allowed."""
        if options.model is not None and options.model not in self._provider.names:
            raise ChatError("options.model")
        model = self._model(options)
        largest = self._window(model, MAX_WINDOW)
        if (options.context_window_tokens or 0) > largest:
            raise ChatError("options.window_too_large", most=largest)
        config = self.resolve(options, ())
        most = min(_output_ceiling(config.window), self._catalogue.spec(model).max_output or MAX_WINDOW)
        if self._is_public():
            most = self.resolve(
                options.without(["max_reply_tokens"]).model_copy(update={"thinking": False}), ()
            ).reply_tokens
        if (options.max_reply_tokens or 0) > most:
            raise ChatError("options.reply_too_large", most=most)
        if config.counter.text(config.system_prompt) > config.limit // 2:
            raise ChatError("options.system_prompt_too_large", most=config.limit // 2)
        if options.cost_cap is not None and config.price is None:
            raise ChatError("options.no_price")

    def _model(self, options: SessionOptions) -> str:
        # The owner may have taken a session's model off the list since.
        names = self._provider.names
        return options.model if options.model is not None and options.model in names else names[0]

    def _window(self, model: str, chosen: int | None) -> int:
        owners = self._settings.context_window_tokens or self._provider.default_window or DEFAULT_WINDOW
        # A larger window means dearer or slower requests, so in public the owner's is the ceiling.
        wanted = min(chosen or owners, owners if self._is_public() else MAX_WINDOW)
        return min(wanted, self._catalogue.spec(model).max_input or MAX_WINDOW)


def _either(chosen: bool | None, default: bool) -> bool:
    return default if chosen is None else chosen
