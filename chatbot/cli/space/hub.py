"""Creates or updates a Space. Every failure becomes one line that holds no secret."""

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, SpaceHardware, get_token
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import httpx

from chatbot.errors import SetupError

_OURS = "Set by chatbot deploy"
_LOG_IN = "run `hf auth login`, or set HF_TOKEN to a token that can write"
_ADVICE = {
    401: _LOG_IN,
    402: "this hardware needs a paid plan; on a free account, add --hardware zero-a10g",
    403: "your token must be allowed to write there",
}


def hardware_named(name: str) -> SpaceHardware:
    try:
        return SpaceHardware(name)
    except ValueError:
        raise SetupError(
            f"--hardware: choose from {', '.join(each.value for each in SpaceHardware)}"
        ) from None


def publish(
    space: str,
    files: dict[str, bytes],
    variables: dict[str, str],
    secrets: dict[str, str],
    private: bool,
    hardware: SpaceHardware | None,
) -> str:
    """Gives the Space's address."""
    if not get_token():
        raise SetupError(f"Not signed in to Hugging Face: {_LOG_IN}.")
    api = HfApi()
    try:
        if api.repo_exists(space, repo_type="space"):
            if private:
                api.update_repo_settings(space, repo_type="space", private=True)
            if hardware:
                api.request_space_hardware(space, hardware)
        else:
            api.create_repo(
                space, repo_type="space", space_sdk="gradio", private=private, space_hardware=hardware
            )
        # Settings go before code, so that the app never starts without its password or its limits.
        _set_variables(api, space, variables)
        for name, value in secrets.items():
            api.add_space_secret(space, name, value)
        stale = set(api.list_repo_files(space, repo_type="space")) - {*files, ".gitattributes"}
        api.create_commit(
            space,
            [*map(CommitOperationDelete, sorted(stale)), *map(CommitOperationAdd, files, files.values())],
            repo_type="space",
            commit_message="Deploy Metered Chat",
        )
    except HfHubHTTPError as error:
        status = error.response.status_code
        said = [_plain(error.server_message or "", secrets), _ADVICE.get(status, "")]
        raise SetupError(f"The Hub refused {space} ({status}): {'; '.join(filter(None, said))}") from None
    except (httpx.TransportError, OSError):
        raise SetupError("Cannot reach the Hub; check the network, any proxy and HF_ENDPOINT.") from None
    except ValueError as error:  # a name or a README that the Hub does not take
        raise SetupError(_plain(str(error), secrets)) from None
    return f"{api.endpoint}/spaces/{space}"


def _set_variables(api: HfApi, space: str, wanted: dict[str, str]) -> None:
    """Each change restarts the Space, so only differences are sent. Variables set by hand stay."""
    present = api.get_space_variables(space)
    for name, variable in present.items():
        if name not in wanted and variable.description == _OURS:
            api.delete_space_variable(space, name)
    for name, value in wanted.items():
        if name not in present or present[name].value != value:
            api.add_space_variable(space, name, value, description=_OURS)


def _plain(text: str, secrets: dict[str, str]) -> str:
    for secret in secrets.values():
        text = text.replace(secret, "…")
    return " ".join(text.split())[:300].rstrip(".")
