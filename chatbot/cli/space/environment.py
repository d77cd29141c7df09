"""The owner's settings as a Space takes them: public variables, and secrets."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import SecretStr

from chatbot.cli.space.files import CATALOGUE
from chatbot.errors import SetupError
from chatbot.models.catalogue import Catalogue
from chatbot.parsing.env_file import env_file_values
from chatbot.settings import Settings, variable_of

# These describe this machine. On a Space they would be wrong, or would turn the budgets off.
_LOCAL = {"database_url", "bucket", "public", "proxy_hops", "hosts", "mcp"}
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_SHORTEST_SECRET = 12  # a shorter one, such as "test", may be an ordinary word of the source


def of(settings: Settings) -> tuple[dict[str, str], dict[str, str]]:
    """The variables and the secrets. A setting that the owner left alone keeps its default there too."""
    chosen = settings.model_fields_set - _LOCAL
    if settings.provider != "local" and (settings.model or settings.models):
        chosen |= {"provider"}  # or, without the key, the built-in engine would look for a hosted model
    if settings.provider == "local" and settings.model and Path(settings.model).is_dir():
        raise SetupError("CHATBOT_MODEL: a Space cannot read a folder on this machine; give a hub name")
    for_dashscope = "dashscope_api_key" if settings.dashscope_api_key else "api_key"
    key = {"openai": "api_key", "local": None}.get(settings.provider, for_dashscope)
    variables, secrets = {}, _server_keys(settings)
    for field in sorted(chosen):
        value, name = getattr(settings, field), variable_of(field)
        if isinstance(value, SecretStr):
            if field in (key, "password", "owner_password"):
                secrets[name] = value.get_secret_value()
        elif _is_private(field, settings):
            secrets[name] = value
        elif field == "catalogue":
            variables[name] = CATALOGUE
        else:
            variables[name] = ",".join(value) if isinstance(value, tuple) else str(value)
    hidden = confidential(settings)
    for name, value in variables.items():
        if any(secret in value for secret in hidden):
            raise SetupError(f"{name}: holds one of your keys or passwords, and would be public on a Space")
    return variables, secrets


def confidential(settings: Settings) -> set[str]:
    """Every key and password in sight, whichever program it is for."""
    named = [*os.environ.items(), *env_file_values().items()]
    values = [value for name, value in named if _SECRET_NAME.search(name)]
    values += _server_keys(settings).values()
    for url in (settings.base_url, settings.database_url and settings.database_url.get_secret_value()):
        values += re.findall(r"://[^:/]*:(.+)@", url or "")
    return {value for value in values if value and len(value) >= _SHORTEST_SECRET}


def require_safe(settings: Settings, sends_secrets: bool) -> None:
    """Refuse to publish an app that is more open than this one, or that nobody could enter."""
    if settings.password and not sends_secrets:
        raise SetupError("CHATBOT_PASSWORD is set, and without --secrets the Space would be open to anyone.")
    if settings.invite_only and not (settings.owner_password and sends_secrets):
        raise SetupError(
            "CHATBOT_INVITE_ONLY: a Space's invites are made on the owner's page, so set "
            "CHATBOT_OWNER_PASSWORD and add --secrets."
        )


def _server_keys(settings: Settings) -> dict[str, str]:
    """Those that the catalogue's other servers name."""
    names = [server.key_env for server in Catalogue(settings.catalogue).servers.values() if server.key_env]
    return {name: key for name in names if (key := os.environ.get(name) or env_file_values().get(name))}


def _is_private(field: str, settings: Settings) -> bool:
    if field == "base_url":
        return _may_hold_credentials(settings.base_url or "", settings)
    return field == "username" or (field == "system_prompt" and settings.hide_system_prompt)


def _may_hold_credentials(url: str, settings: Settings) -> bool:
    return "@" in url or bool(urlsplit(url).query) or any(each in url for each in confidential(settings))
