"""The form of a catalogue file, shipped or the owner's. A fault in the owner's names its entry."""

import re
import tomllib
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError, field_validator

from chatbot.errors import SetupError
from chatbot.models.dialect import Dialect
from chatbot.models.prices import Price
from chatbot.parsing.servers import checked_url
from chatbot.tokens.framing import TemplateRule

Size = Annotated[int, Field(gt=0, strict=True)]
# Where DashScope runs. CHATBOT_REGION names the first three; the others have only workspace addresses.
DashScopeRegion = Literal["beijing", "singapore", "virginia", "frankfurt", "tokyo", "hongkong"]
Market = Literal[DashScopeRegion, "global", "international", "any"]


class Entry(BaseModel, extra="forbid", str_strip_whitespace=True):
    max_input: Size | None = None
    max_output: Size | None = None
    tools: bool = True
    thinking: bool = False
    vision: bool | None = None
    vocabulary: str | None = None
    template: str | None = None
    maker: str | None = None  # whose list its `any` price is from
    successor: str | None = None
    dialect: Dialect | None = None
    retires: dict[Market, date] = {}
    prices: dict[Market, Price] = {}


class Host(BaseModel, extra="forbid", frozen=True):
    """What an address tells of its server."""

    dialect: str | None = None
    region: DashScopeRegion | None = None
    maker: str | None = None  # it is this maker's own service
    currency: Literal["CNY", "USD"] | None = None  # of its bills


class ServerEntry(BaseModel, extra="forbid", frozen=True, str_strip_whitespace=True):
    base_url: str
    key_env: str | None = None
    dialect: str | None = None  # for a server whose address does not tell it

    _check_url = field_validator("base_url")(checked_url)

    @field_validator("key_env")
    @classmethod
    def _check_variable(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError("must be the name of an environment variable, not the key itself")
        return name


class CatalogueFile(BaseModel, extra="forbid"):
    prices_dated: str = ""
    current_model: str = ""
    templates: dict[str, TemplateRule] = {}
    dialects: dict[str, Dialect] = {}
    hosts: dict[str, Host] = {}
    servers: dict[str, ServerEntry] = {}
    families: dict[str, Entry] = {}
    models: dict[str, Entry] = {}

    @field_validator("prices_dated", mode="before")
    @classmethod
    def _bare_date(cls, given: Any) -> str:
        return str(given)

    @field_validator("families", "models", "hosts")
    @classmethod
    def _fold_names(cls, entries: dict[str, Any]) -> dict[str, Any]:
        folded = {name.strip().lower(): entry for name, entry in entries.items()}
        if len(folded) < len(entries):
            raise ValueError("two names differ only in capitals or spaces")
        return folded

    @field_validator("servers")
    @classmethod
    def _check_names(cls, servers: dict[str, ServerEntry]) -> dict[str, ServerEntry]:
        for name in servers:
            if not re.fullmatch(r"[\w.-]{1,40}", name):
                raise ValueError(f"the name {name!r} must be up to 40 letters, digits, dots or dashes")
        return servers


def parse(text: str) -> CatalogueFile:
    return CatalogueFile.model_validate(tomllib.loads(text, parse_float=Decimal))


def read_own(path: Path, shipped: CatalogueFile) -> CatalogueFile:
    try:
        own = parse(path.expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SetupError(f"CHATBOT_CATALOGUE: cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError(f"CHATBOT_CATALOGUE: save {path} as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"CHATBOT_CATALOGUE: {path} is not valid TOML: {error}") from None
    except ValidationError as error:
        fault = error.errors()[0]
        entry = ".".join(str(part) for part in fault["loc"] if part != "[key]")
        reason = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            # TOML reads [models.qwen3.7-plus] as a table inside "qwen3".
            dotted = fault["loc"][0] == "models" and isinstance(fault["input"], dict)
            reason = "no such field" + ("; put a model name that has a dot in quotes" if dotted else "")
        raise SetupError(f"CHATBOT_CATALOGUE: {entry}: {reason}") from None
    _check_choices(own, ("families", "models"), "template", [*shipped.templates | own.templates])
    _check_choices(own, ("hosts", "servers"), "dialect", [*shipped.dialects | own.dialects])
    return own


def _check_choices(own: CatalogueFile, sections: tuple[str, ...], field: str, choices: list[str]) -> None:
    for section in sections:
        for name, entry in getattr(own, section).items():
            if getattr(entry, field) not in (None, *choices):
                raise SetupError(
                    f"CHATBOT_CATALOGUE: {section}.{name}.{field}: must be one of {', '.join(choices)}"
                )
