"""The owner's settings, from the environment or `.env`. docs/settings.md describes each."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from dotenv import dotenv_values
from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from chatbot.errors import SetupError

ProviderName = Literal["dashscope", "tongyi", "openai", "local"]
Region = Literal["beijing", "singapore", "virginia"]
# Unset takes the default for the way the app is served; "none" lifts the limit.
Limit = NonNegativeInt | Literal["none"] | None

MIN_WINDOW = 256


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="CHATBOT_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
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
    models: Annotated[tuple[str, ...], NoDecode] = ()
    catalogue: Path | None = None
    tokenizer: str | None = None
    stall_seconds: float = Field(60, gt=0)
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
    visitor_requests_per_minute: Limit = None
    visitor_concurrent_turns: Limit = None
    visitor_stored_mb: Limit = None
    stored_mb: Limit = None
    proxy_hops: NonNegativeInt | None = None
    username: str = "guest"
    password: SecretStr | None = None

    @field_validator("models", mode="before")
    @classmethod
    def _split_names(cls, value: Any) -> Any:
        return [name for name in value.split(",") if name.strip()] if isinstance(value, str) else value

    @field_validator("base_url")
    @classmethod
    def _check_url(cls, value: str | None) -> str | None:
        if value is not None:
            parts = urlsplit(value)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError("must be an http:// or https:// address")
        return value

    @field_validator("dashscope_api_key", "api_key")
    @classmethod
    def _check_key(cls, value: SecretStr | None) -> SecretStr | None:
        # HTTP clients quote a header that they refuse, which would put the key in a log.
        key = value.get_secret_value() if value else ""
        if not (key.isascii() and key.isprintable()):
            raise ValueError("holds a character that no key has; copy it again")
        return value

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.provider in ("dashscope", "tongyi") and not self.dashscope_api_key:
            raise SetupError(f"DASHSCOPE_API_KEY: required by the {self.provider} provider")
        if self.provider == "openai" and not self.base_url and not self.api_key:
            raise SetupError("CHATBOT_BASE_URL: required by the openai provider")
        if self.provider == "openai" and not self.model:
            raise SetupError("CHATBOT_MODEL: required by the openai provider")
        if self.provider == "local" and self.models:
            raise SetupError("CHATBOT_MODELS: the built-in engine runs one model; use CHATBOT_MODEL")
        return self


def _default_provider(given: dict[str, Any]) -> ProviderName:
    host = urlsplit(given.get("base_url") or "").hostname
    if host and not f".{host}".endswith(".aliyuncs.com"):
        return "openai"
    return "dashscope" if given.get("dashscope_api_key") else "local"


def load_settings(**overrides: Any) -> Settings:
    """Read the settings; an override of None is no override."""
    try:
        # These libraries read the environment alone, and users expect `.env` to reach them.
        for name, value in dotenv_values(".env", encoding="utf-8-sig").items():
            if value and name.startswith(("HF_", "GRADIO_")):
                os.environ.setdefault(name, value)
        return Settings(**{name: value for name, value in overrides.items() if value is not None})
    except UnicodeDecodeError:
        raise SetupError(".env: save this file as UTF-8") from None
    except ValidationError as error:
        # The value itself stays out of the message: it may be a key.
        fault = error.errors()[0]
        name = str(fault["loc"][0]).upper()
        name = name if name.startswith("DASHSCOPE") else f"CHATBOT_{name}"
        raise SetupError(f"{name}: {fault['msg'].removeprefix('Value error, ')}") from None
