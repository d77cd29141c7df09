"""Every sentence a visitor reads, in English and Chinese. A key is `<file>.<entry>`."""

import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any, Literal

Language = Literal["en", "zh"]
Notice = list[Any]  # a key and its values, stored so that each reader gets it in their own language


@cache
def entries(area: str) -> dict[str, dict[str, str]]:
    return tomllib.loads(files(__package__).joinpath(f"{area}.toml").read_text(encoding="utf-8"))


def say(key: str, language: Language = "en", /, **values: object) -> str:
    area, entry = key.split(".")
    return entries(area)[entry][language].format(**values)


def say_notice(notice: Notice, language: Language) -> str:
    """Empty for one that this release has no words for, since an import can hold anything."""
    with suppress(OSError, LookupError, TypeError, ValueError, OverflowError, AttributeError):
        key, values = notice
        if re.fullmatch(r"\w+\.\w+", key):
            return say(key, language, **values)
    return ""


def preferred_language(headers: Mapping[str, str]) -> Language:
    """Browsers list languages best first."""
    tags = (tag.strip().lower()[:2] for tag in headers.get("accept-language", "").split(","))
    return "zh" if next((tag for tag in tags if tag in ("en", "zh")), "en") == "zh" else "en"
