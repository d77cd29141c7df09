"""Renders the page's HTML parts. Escaping is automatic."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from chatbot.billing.remaining import hours_to_reset
from chatbot.errors import CannotSeeError
from chatbot.locales import Language, say
from chatbot.models.prices import format_cost
from chatbot.records import Totals
from chatbot.tokens.formatting import format_tokens
from chatbot.ui.views.file_filters import FILE_FILTERS


@dataclass(frozen=True, slots=True)
class Site:
    """What the page says about where it runs."""

    temporary: bool  # a restart loses the history


def text(language: Language, entry: str, /, **values: object) -> str:
    """An entry of locales/page.toml, or of the file that it names."""
    return say(entry if "." in entry else f"page.{entry}", language, **values)


def sentences(language: Language, each: list[str]) -> str:
    return ("" if language == "zh" else " ").join(each)


def money(language: Language, totals: Totals, free: bool = False) -> str:
    known = [format_cost(cost, currency) for currency, cost in totals.costs.items()]
    if totals.unpriced and not free:
        known.append(text(language, "unknown" if known else "price_unknown"))
    return " + ".join(known) or (text(language, "free") if free or totals.tokens else "")


def without_maker(model: str) -> str:
    """For where there is little room, and a cut would leave only the maker."""
    return model.rstrip("/").rpartition("/")[2]


@cache
def _environment(language: Language) -> Environment:
    environment = Environment(
        loader=PackageLoader("chatbot.ui"),
        autoescape=True,
        auto_reload=False,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(t=partial(text, language), language=language, hours_to_reset=hours_to_reset)
    environment.tests.update(cannot_see=lambda error: isinstance(error, CannotSeeError))
    environment.filters.update(
        FILE_FILTERS,
        short=format_tokens,
        without_maker=without_maker,
        exact="{:,}".format,
        money=partial(money, language),
        iso=lambda moment: datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds"),
    )
    return environment


def render(name: str, language: Language, /, **values: Any) -> str:
    return _environment(language).get_template(f"{name}.html").render(values)
