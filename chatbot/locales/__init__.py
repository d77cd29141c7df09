"""Every sentence a visitor reads, in English and Chinese. A key is `<file>.<entry>`."""

import tomllib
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
