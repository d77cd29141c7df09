"""What is known about each model and server. Any name works.

The owner's file comes first, then catalogue.toml, then the generated table in prices.json.
"""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from fnmatch import fnmatchcase
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel

from chatbot.models.catalogue_file import CatalogueFile, DashScopeRegion, Entry, Host, Market, parse, read_own
from chatbot.models.dialect import Dialect
from chatbot.models.prices import Caveat, Price
from chatbot.tokens.framing import TemplateRule
from chatbot.tokens.sources import HUB_NAME

SNAPSHOT = re.compile(r"-(latest|\d{4}-\d\d-\d\d|\d{8}|\d{4})$")
US_ONLY = "-us"  # in Virginia, a name that ends so runs in the US alone, at the international price
DEFAULT_TEMPLATE = "qwen"

# The markets whose shipped prices hold in a region, best first, each with what the reader should know.
_Markets = dict[Market, Caveat | None]
_UNSURE: _Markets = {"global": "region", "international": "region"}
MARKETS: dict[DashScopeRegion, _Markets] = {
    "beijing": {"global": None, "international": "region"},
    "singapore": {"international": None, "global": "region"},
    "virginia": {"global": None, "international": "region"},
    # There the workspace decides between Global and a dearer local scope, and no request shows which.
    "frankfurt": _UNSURE,
    "tokyo": _UNSURE,
    "hongkong": _UNSURE,
}


@dataclass(frozen=True, slots=True)
class ModelSpec:
    name: str
    known: bool  # it has an entry of its own, not only a family
    max_input: int | None
    max_output: int | None
    tools: bool  # it can call tools; assumed of an unknown name
    thinking: bool  # it has a thinking switch
    vision: bool | None  # it takes images; None if nobody has said
    vocabulary: str | None  # a built-in vocabulary, a hub name or a folder
    template: TemplateRule
    template_known: bool  # False: `template` is a guess
    own_template: bool  # a chat template found beside the vocabulary replaces `template`
    successor: str | None
    maker: str | None
    own: tuple[Entry, ...]  # the owner's entries for it, closest first
    shipped: tuple[Entry, ...]

    def retires(self, region: DashScopeRegion | None) -> date | None:
        """The day on which it is, or was, withdrawn there."""
        for entries, elsewhere in ((self.own, "any"), (self.shipped, None if region else "any")):
            for entry in entries:
                for market in (region, None if region in (None, "beijing") else "international", elsewhere):
                    if market in entry.retires:
                        return entry.retires[market]
        return None


class Catalogue:
    def __init__(self, override: Path | None = None) -> None:
        folder = files(__package__)
        self._shipped = shipped = parse(folder.joinpath("catalogue.toml").read_text(encoding="utf-8"))
        self._own = own = read_own(override, shipped) if override else CatalogueFile()
        # A row is checked only when its model is asked for, so the table's size costs start-up nothing.
        table = json.loads(folder.joinpath("prices.json").read_bytes(), parse_float=Decimal)
        self._rows: dict[str, Any] = table["models"]
        self._templates = shipped.templates | own.templates
        self._specs: dict[str, ModelSpec] = {}
        self._dialects: dict[tuple[str, str, str | None], Dialect] = {}
        self.servers = own.servers
        self.current_model = own.current_model or shipped.current_model
        self.prices_dated = own.prices_dated or table["dated"]

    def spec(self, name: str) -> ModelSpec:
        """`MODEL@SERVER` takes the owner's entry under that name, and then the model's."""
        if name not in self._specs:
            self._specs[name] = self._look_up(name)
        return self._specs[name]

    def host(self, url: str) -> Host:
        name = urlsplit(url).hostname or ""
        known = (*self._own.hosts.items(), *self._shipped.hosts.items())
        return next((host for glob, host in known if fnmatchcase(name, glob)), Host())

    def offered(self, region: DashScopeRegion) -> list[str]:
        """DashScope's models that are not withdrawn there, without their snapshots."""

        def current(name: str, sold: Collection[str]) -> bool:
            # With no list price of its own there, it is taken to follow Singapore.
            listed: DashScopeRegion = region if "global" in sold else "singapore"
            return (self.spec(name).retires(listed) or date.max) > date.today()

        rows = ((name, row["prices"].keys() - {"any"}) for name, row in self._rows.items())
        return [name for name, sold in rows if sold and not SNAPSHOT.search(name) and current(name, sold)]

    def own_price(self, name: str, region: DashScopeRegion | None = None) -> Price | None:
        """The price that the owner's file gives."""
        abroad = () if region in (None, "beijing") else ("international",)
        scopes = (*abroad, "global") if region in (None, "singapore") else ("global", *abroad)
        for entry in self.spec(name).own:
            for market in (region, *(scopes if region else ()), "any"):
                if market in entry.prices:
                    return entry.prices[market]
        return None

    def price(self, name: str, region: DashScopeRegion | None, url: str = "") -> Price | None:
        """The owner's, else a list price with its caveats. A region of None is any other server."""
        if price := self.own_price(name, region):
            return price
        spec, host = self.spec(name), self.host(url)
        markets: _Markets = {}
        if region:
            in_us = region == "virginia" and self._bare(name).lower().endswith(US_ONLY)
            markets = {region: None, **MARKETS["singapore" if in_us else region]}
        markets["any"] = None if spec.maker == host.maker else "maker"
        currency = "CNY" if region == "beijing" else host.currency
        for market, caveat in markets.items():
            for entry in spec.shipped:
                if price := entry.prices.get(market):
                    foreign = currency not in (None, price.currency)
                    return price.with_caveats(caveat, "currency" if foreign else None)
        return None

    def dialect(self, name: str, url: str, kind: str | None = None) -> Dialect:
        """The same object each time, so that what a server teaches is kept. `kind` names a dialect."""
        if (name, url, kind) not in self._dialects:
            spec, named = self.spec(name), kind or self.host(url).dialect or ""
            layers = [
                *(entry.dialect for entry in spec.own),
                self._own.dialects.get(named),
                self._shipped.dialects.get(named),
                *(entry.dialect for entry in spec.shipped),
            ]
            self._dialects[name, url, kind] = Dialect(**_merge([layer for layer in layers if layer]))
        return self._dialects[name, url, kind]

    def _bare(self, name: str) -> str:
        model, _, server = name.rpartition("@")
        return model if model and server in self.servers else name

    def _look_up(self, name: str) -> ModelSpec:
        bare = self._bare(name)
        key = bare.strip().lower()
        # A hub name, a folder or a gateway's `maker/model` is the model that its last part names.
        last = re.split(r"[/\\]", key.rstrip("/\\"))[-1]
        names = [name.strip().lower(), *_with_bases(key)]
        own, shipped = (
            [file.models[each] for each in dict.fromkeys(names) if each in file.models]
            for file in (self._own, self._shipped)
        )
        shipped += [
            Entry.model_validate(self._rows[each]) for each in _with_bases(last) if each in self._rows
        ]
        own_families, families = (
            [entry for glob, entry in file.families.items() if fnmatchcase(last, glob)]
            for file in (self._own, self._shipped)
        )
        stated = Entry.model_construct(**_merge(own + shipped))
        merged = Entry.model_construct(**_merge(own + shipped + own_families + families))
        from_hub = not stated.vocabulary and bool(HUB_NAME.fullmatch(bare))
        return ModelSpec(
            name=name,
            known=bool(own or shipped),
            max_input=merged.max_input,
            max_output=merged.max_output,
            tools=merged.tools,
            thinking=merged.thinking,
            vision=merged.vision,
            vocabulary=bare if from_hub else merged.vocabulary,
            template=self._templates[merged.template or DEFAULT_TEMPLATE],
            template_known=bool(stated.template),
            own_template=not stated.template and (from_hub or bool(stated.vocabulary)),
            successor=merged.successor,
            maker=merged.maker,
            own=(*own, *own_families),
            shipped=(*shipped, *families),
        )


def _with_bases(name: str) -> list[str]:
    plain = name.removesuffix(US_ONLY)
    return list(dict.fromkeys([name, plain, SNAPSHOT.sub("", plain)]))


def _merge(layers: Sequence[BaseModel]) -> dict[str, Any]:
    """Each field from the first layer that sets it."""
    return {name: getattr(layer, name) for layer in reversed(layers) for name in layer.model_fields_set}
