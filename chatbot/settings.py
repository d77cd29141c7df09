"""The owner's settings, from the environment or `.env`. docs/settings.md describes each."""

import logging
import os
import re
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin
from urllib.parse import urlsplit

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from chatbot.errors import SetupError
from chatbot.options import MIN_WINDOW, SessionOptions
from chatbot.parsing.env_file import ENV_FILE, read_env_file
from chatbot.parsing.numbers import as_fraction, as_whole, read_amount
from chatbot.parsing.servers import checked_url, fits_header
from chatbot.records import Amount

log = logging.getLogger(__name__)

ProviderName = Literal["dashscope", "tongyi", "openai", "local"]
Region = Literal["beijing", "singapore", "virginia"]
# Unset takes the default for the way the app is served; "none" lifts the limit.
Limit = NonNegativeInt | Literal["none"] | None

Names = Annotated[tuple[str, ...], NoDecode]
Money = Annotated[Amount | None, NoDecode]

FREE_TEXT = ("CHATBOT_SYSTEM_PROMPT", "CHATBOT_PASSWORD", "CHATBOT_OWNER_PASSWORD", "CHATBOT_USERNAME")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="CHATBOT_",
        env_ignore_empty=True,
        extra="ignore",
        validate_by_name=True,
        str_strip_whitespace=True,
        allow_inf_nan=False,
    )

    dashscope_api_key: SecretStr | None = Field(None, validation_alias="DASHSCOPE_API_KEY")
    base_url: str | None = None
    api_key: SecretStr | None = None
    provider: ProviderName = Field(default_factory=lambda given: _default_provider(given))
    region: Region = "beijing"
    model: str | None = None
    models: Names = ()
    catalogue: Path | None = None
    tokenizer: str | None = None
    stall_seconds: float = Field(60, gt=0)
    deadline_seconds: float = Field(1800, gt=0)
    queue_size: PositiveInt = 8

    system_prompt: str = "You are a helpful assistant."
    max_reply_tokens: PositiveInt | None = None
    context_window_tokens: int | None = Field(None, ge=MIN_WINDOW)
    thinking: bool = False
    tools: bool = False
    max_tool_rounds: PositiveInt = 25
    tool_seconds: float = Field(60, gt=0)
    mcp: Path | None = None

    memory: Literal["summary", "window"] = "summary"
    trigger_ratio: float = Field(0.72, gt=0, le=1)
    min_new_message_count: PositiveInt = 8
    min_new_token_count: PositiveInt = 20_000
    loop_trigger_tool_rounds: PositiveInt = 5
    loop_trigger_tokens: PositiveInt = 96_000
    recall_tokens: NonNegativeInt = 2_000
    recall_by_meaning: bool = True

    database_url: SecretStr | None = None
    bucket: Path | None = None
    retention_days: float | None = Field(None, gt=0)

    public: bool | None = None
    visitor_daily_tokens: Limit = None
    daily_tokens: Limit = None
    daily_cost: Money = None
    monthly_cost: Money = None
    visitor_daily_cost: Money = None
    visitor_monthly_cost: Money = None
    visitor_requests_per_minute: Limit = None
    visitor_concurrent_turns: Limit = None
    visitor_stored_mb: Limit = None
    stored_mb: Limit = None
    locked: Names = ()
    hide_system_prompt: bool = False
    proxy_hops: NonNegativeInt | None = None
    username: str = "guest"
    password: SecretStr | None = None
    owner_password: SecretStr | None = None
    invite_only: bool = False
    hosts: Names = ()
    memory_mb: int = Field(600, ge=100)

    @property
    def locked_options(self) -> frozenset[str]:
        """What visitors cannot choose: those listed, and those that follow from other settings."""
        implied = {"system_prompt": self.hide_system_prompt, "tool_servers": "tools" in self.locked}
        return frozenset((*self.locked, *(name for name, is_locked in implied.items() if is_locked)))

    @field_validator("*", mode="before")
    @classmethod
    def _read_as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str):
            return value
        kinds, word = _kinds(cls.model_fields[info.field_name or ""].annotation), value.strip().lower()
        if word in kinds or bool in kinds:
            return word
        if tuple in kinds:
            return [name for name in re.split("[,，、;；]", value) if name.strip()]
        if Amount in kinds:
            return None if word == "none" else read_amount(value)
        return as_whole(word) if int in kinds else as_fraction(word) if float in kinds else value

    @field_validator("locked")
    @classmethod
    def _check_options(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        names = tuple(name.lower() for name in names)
        if not set(names) <= SessionOptions.model_fields.keys():
            raise ValueError(f"must list some of {', '.join(SessionOptions.model_fields)}")
        return names

    @field_validator("base_url")
    @classmethod
    def _check_url(cls, value: str | None) -> str | None:
        return None if value is None else checked_url(value)

    @field_validator("dashscope_api_key", "api_key")
    @classmethod
    def _check_key(cls, value: SecretStr | None) -> SecretStr | None:
        if value and not fits_header(value.get_secret_value()):
            raise ValueError("holds a character that no key has; copy it again")
        return value

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        has_key = self.dashscope_api_key or (self.api_key and self.base_url)
        if self.provider in ("dashscope", "tongyi") and not has_key:
            raise SetupError(f"DASHSCOPE_API_KEY: required by the {self.provider} provider")
        if self.provider == "openai" and not self.base_url and not self.api_key:
            raise SetupError("CHATBOT_BASE_URL: required by the openai provider")
        if self.provider == "openai" and not self.base_url and not self.model:
            raise SetupError("CHATBOT_MODEL: required by the openai provider when it has no address")
        return self


def _kinds(annotation: Any) -> list[Any]:
    """The types and literal words in an annotation."""
    return [
        get_origin(annotation) or annotation,
        *(kind for part in get_args(annotation) for kind in _kinds(part)),
    ]


def _default_provider(given: dict[str, Any]) -> ProviderName:
    host = urlsplit(given.get("base_url") or "").hostname
    if host:
        rented = host.endswith(".pai-eas.aliyuncs.com")  # someone's own server, with a key of its own
        return "dashscope" if f".{host}".endswith(".aliyuncs.com") and not rented else "openai"
    return "dashscope" if given.get("dashscope_api_key") else "local"


def variable_of(field: str) -> str:
    return field.upper() if field.startswith("dashscope") else f"CHATBOT_{field.upper()}"


def load_settings(**overrides: Any) -> Settings:
    """Read the settings; an override of None is no override."""
    fields = {variable_of(field): field for field in Settings.model_fields}
    in_file = read_env_file(ENV_FILE, FREE_TEXT)
    in_environment = {name.upper() for name, value in os.environ.items() if value}

    def place(name: str) -> str:
        return f" ({ENV_FILE}, line {in_file[name].line})" if name in in_file.keys() - in_environment else ""

    for name in sorted((in_file.keys() | in_environment) - fields.keys()):
        if name.startswith("CHATBOT_"):
            _report_unknown(name, place(name), tuple(fields))
    given = {
        name: entry.value for name, entry in in_file.items() if entry.value and name not in in_environment
    }
    for name, value in given.items():
        # These libraries read the environment alone, and users expect `.env` to reach them.
        if name.startswith(("HF_", "GRADIO_")):
            os.environ.setdefault(name, value)
    values: dict[str, Any] = {fields[name]: value for name, value in given.items() if name in fields}
    try:
        return Settings(**values | {name: value for name, value in overrides.items() if value is not None})
    except ValidationError as error:
        # The value itself stays out of the message: it may be a key.
        fault = error.errors()[0]
        name = variable_of(str(fault["loc"][0]).lower())
        raise SetupError(f"{name}: {fault['msg'].removeprefix('Value error, ')}{place(name)}") from None


@cache  # so that each is reported once
def _report_unknown(name: str, place: str, known: tuple[str, ...]) -> None:
    """A misspelt budget must not be ignored. A name unlike any of ours may belong to something else."""
    short = {each.removeprefix("CHATBOT_"): each for each in known}
    if close := get_close_matches(name.removeprefix("CHATBOT_"), short, 1, 0.8):
        raise SetupError(f"{name}: no such setting; did you mean {short[close[0]]}?{place}")
    log.warning("%s: no such setting, so it is ignored%s", name, place)
