"""A `.env` file's values with their lines. A line of ours that would be misread stops start-up."""

import io
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from chatbot.errors import SetupError

ENV_FILE = Path(".env")
_OURS = re.compile(r"\b(?:CHATBOT|DASHSCOPE|HF|GRADIO)_[A-Z_0-9]*", re.IGNORECASE | re.ASCII)
_CUT_AT_HASH = re.compile(r"""[^=]*=[ \t]*[^\s'"].*\s#""")


class EnvValue(NamedTuple):
    value: str
    line: int


def env_file_values() -> dict[str, str | None]:
    """All of them, for the variables that a catalogue or a list of MCP servers names."""
    return dotenv_values(ENV_FILE, encoding="utf-8-sig")


def read_env_file(path: Path, free_text: Collection[str]) -> dict[str, EnvValue]:
    """By name, in capitals. In a `free_text` setting, a # may be meant as part of the value."""
    try:
        text = path.read_text(encoding="utf-8-sig") if path.is_file() else ""
    except UnicodeDecodeError:
        raise SetupError(f"{path}: save this file as UTF-8") from None
    except OSError as error:
        raise SetupError(f"{path}: cannot be read ({error.strerror})") from None
    values = dotenv_values(stream=io.StringIO(text))
    entries = {}
    for binding in parse_stream(io.StringIO(text)):
        source = binding.original.string.lstrip()
        line = binding.original.line + binding.original.string.removesuffix(source).count("\n")
        if source.startswith("#") or not (ours := _OURS.search(binding.key or source)):
            continue
        name = ours[0].upper()
        if binding.error or binding.value is None or (binding.key or "").upper() != name:
            raise SetupError(
                f"{name}: write it as {name}=value, with a plain = and matching quotes ({path}, line {line})"
            )
        if name in free_text and _CUT_AT_HASH.match(source):
            raise SetupError(f"{name}: a # starts a comment; put the value in quotes ({path}, line {line})")
        entries[name] = EnvValue(values[binding.key or ""] or "", line)
    return entries
