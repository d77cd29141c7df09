"""What a visitor may choose for a session."""

from collections.abc import Collection
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from chatbot.errors import ChatError
from chatbot.parsing.numbers import as_fraction, as_whole

MIN_WINDOW = 256
MAX_WINDOW = 2_000_000
MAX_SYSTEM_PROMPT_CHARS = 100_000


class SessionOptions(BaseModel):
    """None takes the owner's setting."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: str | None = Field(None, max_length=500)
    system_prompt: str | None = Field(None, max_length=MAX_SYSTEM_PROMPT_CHARS)
    temperature: float | None = Field(None, ge=0, lt=2)
    max_reply_tokens: int | None = Field(None, ge=1, le=MAX_WINDOW)
    context_window_tokens: int | None = Field(None, ge=MIN_WINDOW, le=MAX_WINDOW)
    verbatim_tokens: int | None = Field(None, ge=1_000, le=MAX_WINDOW)
    thinking: bool | None = None
    tools: bool | None = None
    tool_servers: dict[Annotated[str, Field(max_length=100)], bool] | None = Field(None, max_length=100)
    token_cap: int | None = Field(None, ge=1, le=10**12)
    cost_cap: Decimal | None = Field(None, ge=Decimal("0.000001"), le=10**6, decimal_places=12)

    _whole = field_validator(
        "max_reply_tokens", "context_window_tokens", "verbatim_tokens", "token_cap", mode="before"
    )(as_whole)
    _fraction = field_validator("temperature", "cost_cap", mode="before")(as_fraction)

    @classmethod
    def checked(cls, values: Any) -> "SessionOptions":
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            name = next(iter(error.errors()[0]["loc"]), "")
            raise ChatError(f"options.{name if name in cls.model_fields else 'unknown'}") from None

    def without(self, names: Collection[str]) -> "SessionOptions":
        return self.model_copy(update=dict.fromkeys(names)) if names else self

    def stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)
