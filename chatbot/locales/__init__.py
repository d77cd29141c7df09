"""Every sentence a visitor reads, in English and Chinese. A key is `<file>.<entry>`."""

import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Literal

Language = Literal["en", "zh"]


@cache
def entries(area: str) -> dict[str, dict[str, str]]:
    return tomllib.loads(files(__package__).joinpath(f"{area}.toml").read_text(encoding="utf-8"))


def say(key: str, language: Language = "en", /, **values: object) -> str:
    area, entry = key.split(".")
    return entries(area)[entry][language].format(**values)


def preferred_language(headers: Mapping[str, str]) -> Language:
    """Browsers list languages best first."""
    tags = (tag.strip().lower()[:2] for tag in headers.get("accept-language", "").split(","))
    return "zh" if next((tag for tag in tags if tag in ("en", "zh")), "en") == "zh" else "en"
