"""The owner's settings as a Space takes them: public variables, and secrets."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from dotenv import dotenv_values
from pydantic import SecretStr

from chatbot.cli.space.files import CATALOGUE
from chatbot.errors import SetupError
from chatbot.settings import Settings

# These describe this machine. On a Space they would be wrong, or would turn the budgets off.
_LOCAL = {"database_url", "bucket", "public", "proxy_hops"}
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_SHORTEST_SECRET = 12  # a shorter one, such as "test", may be an ordinary word of the source


def of(settings: Settings) -> tuple[dict[str, str], dict[str, str]]:
    """The variables and the secrets. A setting that the owner left alone keeps its default there too."""
    chosen = settings.model_fields_set - _LOCAL
    if settings.provider != "local" and (settings.model or settings.models):
        chosen |= {"provider"}  # or, without the key, the built-in engine would look for a hosted model
    if settings.provider == "local" and settings.model and Path(settings.model).is_dir():
        raise SetupError("CHATBOT_MODEL: a Space cannot read a folder on this machine; give a hub name")
    key = {"openai": "api_key", "local": None}.get(settings.provider, "dashscope_api_key")
    variables, secrets = {}, {}
    for field in sorted(chosen):
        value, name = getattr(settings, field), str(Settings.model_fields[field].validation_alias or "")
        name = name or f"CHATBOT_{field.upper()}"
        if isinstance(value, SecretStr):
            if field in (key, "password"):
                secrets[name] = value.get_secret_value()
        elif field == "base_url" and _may_hold_credentials(value, settings):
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
    named = [*os.environ.items(), *dotenv_values(".env", encoding="utf-8-sig").items()]
    values = [value for name, value in named if _SECRET_NAME.search(name)]
    for url in (settings.base_url, settings.database_url and settings.database_url.get_secret_value()):
        values += re.findall(r"://[^:/]*:(.+)@", url or "")
    return {value for value in values if value and len(value) >= _SHORTEST_SECRET}


def _may_hold_credentials(url: str, settings: Settings) -> bool:
    return "@" in url or bool(urlsplit(url).query) or any(each in url for each in confidential(settings))
