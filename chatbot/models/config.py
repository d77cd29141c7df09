"""A request's configuration: the session's options, the owner's settings and the model's limits, resolved."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal

from chatbot.errors import ChatError, SetupError
from chatbot.models.learned_windows import LearnedWindows
from chatbot.models.notice import ModelNotice
from chatbot.models.prices import Price
from chatbot.models.provider import ModelProfile
from chatbot.models.servers import Servers
from chatbot.options import MAX_WINDOW, SessionOptions
from chatbot.records import JsonObject
from chatbot.settings import Settings
from chatbot.tokens.counter import Counter
from chatbot.tokens.remote import hurried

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
    window_assumed: bool  # neither the catalogue, the server nor a setting gives it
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
    built_in: bool = False
    notice: ModelNotice | None = None
    withdrawn: str = ""  # the session chose this model, which is no longer offered; `model` is the default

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
        return self._cost_of(self.schemas)

    @property
    def tool_tokens(self) -> int:
        """Of the schemas that are sent."""
        return self._cost_of(self.tools) if self.tools else 0

    @property
    def setup(self) -> str:
        """Names what a server's hidden additions to a prompt depend on, besides the model."""
        return f"tools={len(self.tools)},thinking={bool(self.thinking_budget):d},exact={self.counter.exact:d}"

    @property
    def summary_tokens(self) -> int:
        return min(2_000, self.window // 8)

    def call_options(self, allowed: int) -> JsonObject:
        """What is bound to the model, for a call that may write this many tokens in all."""
        thinking = min(self.thinking_budget, allowed // 2)
        return {
            "max_tokens": allowed - thinking,
            "thinking_budget": thinking,
            "temperature": self.temperature,
            "tools": list(self.tools),
        }

    def require_chosen_model(self) -> None:
        """The default may cost more than the model that was chosen, so only a free one stands in unasked."""
        if self.withdrawn and not self.free:
            raise ChatError("options.model_withdrawn", model=self.withdrawn)

    def _cost_of(self, schemas: tuple[JsonObject, ...]) -> int:
        roles = ["system", "user"] if self.system_prompt else ["user"]
        with hurried():  # it is asked on the event loop
            return self.counter.overhead(roles, schemas) - self.counter.overhead(roles)


def _output_ceiling(window: int) -> int:
    return window * 3 // 4


class ConfigResolver:
    def __init__(
        self,
        settings: Settings,
        servers: Servers,
        windows: LearnedWindows,
        is_public: Callable[[], bool],
        server_schemas: Callable[[SessionOptions], tuple[JsonObject, ...]] = lambda _: (),
    ) -> None:
        self._settings = settings
        self._servers = servers
        self._windows = windows
        self._is_public = is_public
        self._server_schemas = server_schemas
        profile = servers.profile(servers.names[0])
        ceiling = _output_ceiling(min(self._owners_window(profile), profile.max_input or MAX_WINDOW))
        if (settings.max_reply_tokens or 0) > ceiling:
            raise SetupError(f"CHATBOT_MAX_REPLY_TOKENS: at most {ceiling}, to leave room in the window")

    def resolve(self, options: SessionOptions, schemas: tuple[JsonObject, ...]) -> RequestConfig:
        """Stored options may come from an import or an earlier set-up, so they are bent to today's bounds."""
        options = options.without(self._settings.locked_options)
        config = self.resolve_as(self._model(options), options, schemas)
        moved = options.model and options.model != config.model
        return replace(config, withdrawn=options.model or "") if moved else config

    def resolve_as(
        self, model: str, options: SessionOptions, schemas: tuple[JsonObject, ...] = ()
    ) -> RequestConfig:
        """For any model, whether or not a session may choose it."""
        settings = self._settings
        profile = self._servers.profile(model)
        window = self._window(profile, options.context_window_tokens)
        reply = self._reply(profile, window, options.max_reply_tokens)
        thinking = 0
        if profile.can_think and _either(options.thinking, settings.thinking):
            reply = thinking = min(reply, _output_ceiling(window) // 2)
        window_set = options.context_window_tokens or settings.context_window_tokens or profile.default_window
        return RequestConfig(
            model=model,
            counter=self._servers.counter(model),
            price=profile.price,
            free=profile.free,
            vision=profile.vision,
            parallel=profile.parallel,
            bills_after_stop=profile.bills_after_stop,
            window=window,
            window_assumed=not (window_set or (profile.live and self._model_window(profile))),
            reply_tokens=reply,
            thinking_budget=thinking,
            temperature=options.temperature,
            system_prompt=(
                settings.system_prompt if options.system_prompt is None else options.system_prompt
            ),
            can_think=profile.can_think,
            can_use_tools=profile.tools,
            tools_on=profile.tools and _either(options.tools, settings.tools),
            schemas=schemas,
            token_cap=options.token_cap,
            cost_cap=options.cost_cap,
            verbatim_tokens=options.verbatim_tokens,
            reasoning_back=profile.dialect.reasoning_back,
            server_schemas=self._server_schemas(options) if profile.tools else (),
            built_in=self._servers.server_of(model).built_in,
            notice=self._notice(model),
        )

    def check(self, options: SessionOptions) -> None:
        """Refuse a choice that `resolve` would have to bend. `require_offered` checks the model."""
        profile = self._servers.profile(self._model(options))
        largest = self._window(profile, MAX_WINDOW)
        if (options.context_window_tokens or 0) > largest:
            raise ChatError("options.window_too_large", most=largest)
        config = self.resolve(options, ())
        most = self._most_reply(profile, config.window)
        if (options.max_reply_tokens or 0) > most:
            raise ChatError("options.reply_too_large", most=most)
        with hurried():  # this runs inside a transaction
            if config.counter.text(config.system_prompt) > config.limit // 2:
                raise ChatError("options.system_prompt_too_large", most=config.limit // 2)
        if options.cost_cap is not None and config.price is None:
            raise ChatError("options.no_price")

    def too_large_for(self, model: str, options: SessionOptions) -> list[str]:
        """The names of the options that `check` would refuse on this model."""
        if model not in self.offered():
            return []
        profile = self._servers.profile(model)
        window = self._window(profile, options.context_window_tokens)
        most = {"context_window_tokens": window, "max_reply_tokens": self._most_reply(profile, window)}
        return [name for name, size in most.items() if (getattr(options, name) or 0) > size]

    def require_offered(self, model: object) -> None:
        """Refuse to newly choose a model that no server has. It may wait for a server's list."""
        unlisted = isinstance(model, str) and model not in self._servers.names
        if unlisted and (self._is_public() or not self._servers.offers(str(model))):
            raise ChatError("options.model")

    def offered(self) -> tuple[str, ...]:
        """The models that a session may choose, the default first."""
        return tuple(filter(None, self._servers.names)) if self._is_public() else self._servers.found()

    def largest_window(self, profile: ModelProfile) -> int | None:
        """What the owner's settings and the server allow. None if neither has said."""
        owners = self._settings.context_window_tokens or profile.default_window
        sizes = (owners, self._model_window(profile))
        known = min(filter(None, sizes), default=None)
        return known and min(known, self._window(profile, MAX_WINDOW))

    def prompt_limit(self, profile: ModelProfile, options: SessionOptions) -> int:
        """What a session would have on another model, thinking aside. It needs no vocabulary."""
        window = self._window(profile, options.context_window_tokens)
        return window - self._reply(profile, window, options.max_reply_tokens)

    def _notice(self, model: str) -> ModelNotice | None:
        notice = self._servers.notice(model)
        if notice and notice.successor:
            barred = self._is_public() and notice.successor not in self._servers.names
            if barred or "model" in self._settings.locked_options:
                return replace(notice, successor=None, price=None)
        return notice

    def _model(self, options: SessionOptions) -> str:
        # The owner may have taken a session's model off the list since.
        names, name = self._servers.names, options.model
        allowed = name and (name in names or (not self._is_public() and self._servers.may_have(name)))
        return name if name and allowed else names[0]

    def _window(self, profile: ModelProfile, chosen: int | None) -> int:
        owners = self._owners_window(profile)
        # A larger window means dearer or slower requests, so in public the owner's is the ceiling.
        wanted = min(chosen or owners, owners if self._is_public() else MAX_WINDOW)
        return min(wanted, self._model_window(profile) or MAX_WINDOW)

    def _owners_window(self, profile: ModelProfile) -> int:
        return self._settings.context_window_tokens or profile.default_window or DEFAULT_WINDOW

    def _model_window(self, profile: ModelProfile) -> int | None:
        sizes = (profile.max_input, profile.server_window, self._windows.of(profile))
        return min(filter(None, sizes), default=None)

    def _reply(self, profile: ModelProfile, window: int, chosen: int | None) -> int:
        return min(chosen or self._owners_reply(profile, window), self._most_reply(profile, window))

    def _owners_reply(self, profile: ModelProfile, window: int) -> int:
        usual = DEFAULT_REPLY if profile.max_output else DEFAULT_REPLY // 2  # it may be a small model
        wanted = self._settings.max_reply_tokens or min(usual, window // 8)
        # The owner's figure was meant for a larger window than the server has turned out to have.
        misjudged = wanted > _output_ceiling(window) and window == self._model_window(profile)
        return window // 4 if misjudged else wanted

    def _most_reply(self, profile: ModelProfile, window: int) -> int:
        most = min(_output_ceiling(window), profile.max_output or MAX_WINDOW)
        return min(most, self._owners_reply(profile, window)) if self._is_public() else most


def _either(chosen: bool | None, default: bool) -> bool:
    return default if chosen is None else chosen
