"""The owner's list of MCP servers, in the JSON that other apps write. Keys that only they use are ignored."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from chatbot.errors import SetupError
from chatbot.parsing.env_file import env_file_values
from chatbot.parsing.servers import fits_header

MAX_NAME_CHARS = 100
_MILLISECONDS_FROM = 1_000  # some apps give a timeout in seconds, and some in milliseconds

_URL_KEYS = ("url", "serverUrl", "httpUrl", "baseUrl")

_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")
_VARIABLE = re.compile(r"\$\{(?:env:)?([^}]+?)(?::-([^}]*))?\}")
_DASHSCOPE = re.compile(r"https://dashscope(-intl|-us)?\.aliyuncs\.com/")

Text = Annotated[str, AfterValidator(os.path.expanduser)]


def _any_of(*names: str, default: Any) -> Any:
    return Field(default, validation_alias=AliasChoices(*names))


class ServerSpec(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    command: Text = ""
    args: tuple[Text, ...] = ()
    env: dict[str, str] = {}
    cwd: Text = ""
    url: str = _any_of(*_URL_KEYS, default="")
    headers: dict[str, str] = {}
    kind: Literal["", "stdio", "sse", "http"] = _any_of("type", "transport", "transportType", default="")
    approved: frozenset[str] = _any_of("autoApprove", "alwaysAllow", default=frozenset())
    only: frozenset[str] | None = _any_of("includeTools", default=None)
    hidden: frozenset[str] = _any_of("disabledTools", "excludeTools", default=frozenset())
    timeout: float | None = Field(None, gt=0)  # seconds
    public: bool = False

    @property
    def is_sse(self) -> bool:
        return self.kind == "sse" or (not self.kind and urlsplit(self.url).path.rstrip("/").endswith("/sse"))

    def offers(self, tool: str) -> bool:
        return tool not in self.hidden and (self.only is None or tool in self.only)

    @field_validator("kind", mode="before")
    @classmethod
    def _any_spelling(cls, kind: Any) -> Any:
        return re.sub(r"^streamable[-_]?", "", kind.strip().lower()) if isinstance(kind, str) else kind

    @field_validator("env", mode="before")
    @classmethod
    def _flags_as_text(cls, env: Any) -> Any:
        if not isinstance(env, dict):
            return env
        return {name: json.dumps(value) if isinstance(value, bool) else value for name, value in env.items()}

    @field_validator("timeout")
    @classmethod
    def _in_seconds(cls, timeout: float) -> float:
        return timeout / 1_000 if timeout >= _MILLISECONDS_FROM else timeout

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        if not all(fits_header(text) for pair in headers.items() for text in pair):
            raise ValueError("holds a character that no header has; copy it again")
        return {name.strip(): value.strip() for name, value in headers.items()}

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        if url and not re.match(r"https?://[^/\s]", url.strip(), re.IGNORECASE):
            raise ValueError("must be an http:// or https:// address")
        return url.strip()

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('needs either "command" or "url"')
        return self


def read_servers(path: Path) -> dict[str, ServerSpec]:
    """Those that are not disabled, by name. No message quotes a value: it may be a key."""
    path = path.expanduser().absolute()
    variables = {**env_file_values(), **os.environ}
    variables |= {"workspaceFolder": os.getcwd(), "userHome": os.path.expanduser("~")}
    servers = {}
    for name, entry in _entries(path).items():
        try:
            if not 0 < len(name) <= MAX_NAME_CHARS or not name.isprintable():
                raise ValueError(f"a name has 1 to {MAX_NAME_CHARS} plain characters")
            if not isinstance(entry, dict):
                raise ValueError('must be an object with "command" or "url"')
            if not _State.model_validate(entry).is_off:
                servers[name] = _spec(entry, variables, path.parent)
        except ValidationError as error:
            fault = error.errors()[0]
            where = "".join(f'"{key}": ' for key in fault["loc"][:1])
            problem = fault["msg"].removeprefix("Value error, ")
            raise SetupError(f"CHATBOT_MCP: server {name!r}: {where}{problem}") from None
        except ValueError as error:
            raise SetupError(f"CHATBOT_MCP: server {name!r}: {error}") from None
    return servers


class _State(BaseModel):
    disabled: bool | None = None
    enabled: bool | None = _any_of("enabled", "isActive", default=None)

    @property
    def is_off(self) -> bool:
        return bool(self.disabled) or self.enabled is False


def _entries(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
        # Editors allow comments and last commas. Line ends stay, so that an error names the right line.
        for extra in (_COMMENT, _LAST_COMMA):
            text = extra.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except OSError as error:
        raise SetupError(f"CHATBOT_MCP: cannot read that file ({error.strerror}); give its path") from None
    except UnicodeDecodeError:
        raise SetupError(f"CHATBOT_MCP: save {path.name} as UTF-8") from None
    except json.JSONDecodeError as error:
        hint = "; write each \\ twice" if "escape" in error.msg else ""
        fault = f"{path.name}, line {error.lineno}: not JSON ({error.msg}){hint}"
        raise SetupError(f"CHATBOT_MCP: {fault}") from None
    entries = document.get("mcpServers", document.get("servers")) if isinstance(document, dict) else None
    if not isinstance(entries, dict):
        raise SetupError(f'CHATBOT_MCP: {path.name} must hold {{"mcpServers": {{"NAME": {{...}}}}}}')
    return entries


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise SetupError(f"CHATBOT_MCP: {key!r} is given twice")
        if value is not None:
            found[key] = value
    return found


def _spec(entry: dict[str, Any], variables: Mapping[str, str | None], folder: Path) -> ServerSpec:
    # DashScope hosts MCP servers of its own, which take the same key as its models.
    at_dashscope = _DASHSCOPE.match(next((str(entry[key]) for key in _URL_KEYS if key in entry), ""))

    def value_of(found: re.Match[str]) -> str:
        name = found[1].upper()  # Windows ignores the capitals
        if name.startswith("CHATBOT_") or (name == "DASHSCOPE_API_KEY" and not at_dashscope):
            raise ValueError(f"{found[1]} is this app's own, and is not passed on")
        if (value := variables.get(found[1]) or found[2]) is None:
            raise ValueError(f"the variable {found[1]} is not set")
        return value

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: filled(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(filled, value))
        return _VARIABLE.sub(value_of, value) if isinstance(value, str) else value

    spec = ServerSpec.model_validate(filled(entry))
    command, args = spec.command.strip(), spec.args
    cwd = folder / spec.cwd
    if not args and " " in command and not (cwd / command).exists():  # a whole command line
        command, *words = shlex.split(command, posix=os.name == "posix")
        args = tuple(words)
    return spec.model_copy(update={"command": command, "args": args, "cwd": str(cwd)})
