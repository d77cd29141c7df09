"""What is known about each model: data in catalogue.toml, under the owner's own file. Any name works."""

import re
import tomllib
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatchcase
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError, field_validator

from chatbot.errors import SetupError
from chatbot.models.prices import Price
from chatbot.settings import Region
from chatbot.tokens.framing import TemplateRule
from chatbot.tokens.sources import HUB_NAME

SNAPSHOT = re.compile(r"-(latest|\d{4}-\d\d-\d\d|\d{4})$")
DEFAULT_TEMPLATE = "qwen"

Size = Annotated[int, Field(gt=0, strict=True)]
Market = Literal["beijing", "singapore", "virginia", "international", "any"]


class _Entry(BaseModel, extra="forbid", str_strip_whitespace=True):
    max_input: Size | None = None
    max_output: Size | None = None
    tools: bool = True
    thinking: bool = False
    vocabulary: str | None = None
    template: str | None = None
    prices: dict[Market, Price] = {}


class _File(BaseModel, extra="forbid"):
    prices_dated: str = ""
    current_model: str = ""
    templates: dict[str, TemplateRule] = {}
    families: dict[str, _Entry] = {}
    models: dict[str, _Entry] = {}

    @field_validator("prices_dated", mode="before")
    @classmethod
    def _bare_date(cls, given: Any) -> str:
        return str(given)

    @field_validator("families", "models")
    @classmethod
    def _fold_names(cls, entries: dict[str, _Entry]) -> dict[str, _Entry]:
        folded = {name.strip().lower(): entry for name, entry in entries.items()}
        if len(folded) < len(entries):
            raise ValueError("two names differ only in capitals or spaces")
        return folded


@dataclass(frozen=True, slots=True)
class ModelSpec:
    name: str
    known: bool  # it has an entry of its own, not only a family
    max_input: int | None
    max_output: int | None
    tools: bool  # it can call tools; assumed of an unknown name
    thinking: bool  # it has a thinking switch
    vocabulary: str | None  # a built-in vocabulary, a hub name or a folder
    template: TemplateRule
    template_known: bool  # False: `template` is a guess
    own_template: bool  # a chat template found beside the vocabulary replaces `template`
    prices: tuple[dict[Market, Price], ...]  # the owner's before the shipped ones


class Catalogue:
    def __init__(self, override: Path | None = None) -> None:
        shipped = _parse(files(__package__).joinpath("catalogue.toml").read_text(encoding="utf-8"))
        own = _read_override(override, shipped) if override else _File()
        self._files = (own, shipped)
        self._templates = shipped.templates | own.templates
        self._specs: dict[str, ModelSpec] = {}
        self.current_model = own.current_model or shipped.current_model
        self.prices_dated = own.prices_dated or shipped.prices_dated

    def spec(self, name: str) -> ModelSpec:
        if name not in self._specs:
            self._specs[name] = self._look_up(name)
        return self._specs[name]

    def price(self, name: str, region: Region | None) -> Price | None:
        """None is an unknown price. A region of None is a server other than DashScope."""
        abroad = "international" if region in ("singapore", "virginia") else None
        for table in self.spec(name).prices:
            for market in (region, abroad, "any"):
                if market in table:
                    return table[market]
        return None

    def _look_up(self, name: str) -> ModelSpec:
        key = name.strip().lower()
        names = dict.fromkeys([key, SNAPSHOT.sub("", key)])
        entries = [file.models[each] for file in self._files for each in names if each in file.models]
        # A hub name or a folder belongs to the family that its last part names.
        last = re.split(r"[/\\]", key.rstrip("/\\"))[-1]
        families = [
            entry for file in self._files for glob, entry in file.families.items() if fnmatchcase(last, glob)
        ]
        stated, merged = _merge(entries), _merge(entries + families)
        from_hub = not stated.vocabulary and bool(HUB_NAME.fullmatch(name))
        return ModelSpec(
            name=name,
            known=bool(entries),
            max_input=merged.max_input,
            max_output=merged.max_output,
            tools=merged.tools,
            thinking=merged.thinking,
            vocabulary=name if from_hub else merged.vocabulary,
            template=self._templates[merged.template or DEFAULT_TEMPLATE],
            template_known=bool(stated.template),
            own_template=not stated.template and (from_hub or bool(stated.vocabulary)),
            prices=tuple(entry.prices for entry in entries + families if entry.prices),
        )


def _merge(entries: list[_Entry]) -> _Entry:
    """Each field from the first entry that sets it."""
    fields = {name: getattr(entry, name) for entry in reversed(entries) for name in entry.model_fields_set}
    return _Entry.model_construct(**fields)


def _parse(text: str) -> _File:
    return _File.model_validate(tomllib.loads(text, parse_float=Decimal))


def _read_override(path: Path, shipped: _File) -> _File:
    try:
        own = _parse(path.expanduser().read_text(encoding="utf-8-sig"))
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
    templates = shipped.templates | own.templates
    for section, entries in (("families", own.families), ("models", own.models)):
        for name, given in entries.items():
            if given.template is not None and given.template not in templates:
                choices = ", ".join(templates)
                raise SetupError(f"CHATBOT_CATALOGUE: {section}.{name}.template: must be one of {choices}")
    return own
