"""Creates or updates a Space. Every failure becomes one line that holds no secret."""

from collections.abc import Callable
from dataclasses import dataclass

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, SpaceHardware, Volume, get_token
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import httpx

from chatbot.errors import SetupError

MOUNT = "/data"
_TEMPORARY = f"Without one at {MOUNT}, a restart erases history and invites, and refills the budgets."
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


@dataclass(frozen=True, slots=True)
class Release:
    space: str
    files: dict[str, bytes]
    variables: dict[str, str]
    secrets: dict[str, str]
    private: bool
    hardware: SpaceHardware | None
    bucket: bool


def publish(release: Release, confirm: Callable[[list[str]], None]) -> list[str]:
    """Gives lines for the owner. `confirm` is first shown the files that would go, and may raise."""
    if not get_token():
        raise SetupError(f"Not signed in to Hugging Face: {_LOG_IN}.")
    api, space, files, secrets = HfApi(), release.space, release.files, release.secrets
    try:
        stale = []
        if api.repo_exists(space, repo_type="space"):
            stale = sorted(set(api.list_repo_files(space, repo_type="space")) - {*files, ".gitattributes"})
            if stale:
                confirm(stale)
            if release.private:
                api.update_repo_settings(space, repo_type="space", private=True)
            if release.hardware:
                api.request_space_hardware(space, release.hardware)
        else:
            api.create_repo(
                space,
                repo_type="space",
                space_sdk="gradio",
                private=release.private,
                space_hardware=release.hardware,
            )
        # Settings go before code, so that the app never starts without its password, limits or storage.
        _set_variables(api, space, release.variables)
        for name, value in secrets.items():
            api.add_space_secret(space, name, value)
        storage = _mount_bucket(api, release) if release.bucket else f"No bucket was mounted. {_TEMPORARY}"
        api.create_commit(
            space,
            [*map(CommitOperationDelete, stale), *map(CommitOperationAdd, files, files.values())],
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
    return [f"Published to {api.endpoint}/spaces/{space}", storage]


def bucket_for(space: str) -> str:
    return f"{space}-data"


def _mount_bucket(api: HfApi, release: Release) -> str:
    """Says what came of it. An account that may not have one still gets its Space."""
    space, bucket = release.space, bucket_for(release.space)
    try:
        mounted = api.get_space_runtime(space).volumes or []
        for volume in mounted:
            if volume.type == "bucket" or volume.mount_path == MOUNT:
                return f"Kept {volume.source}, which is mounted at {volume.mount_path}."
        api.create_bucket(bucket, private=True, exist_ok=True)
        if not api.bucket_info(bucket).private:
            return f"The bucket {bucket} is public, so it was not mounted. {_TEMPORARY}"
        api.set_space_volumes(space, [*mounted, Volume(type="bucket", source=bucket, mount_path=MOUNT)])
    except HfHubHTTPError as error:
        said = _plain(error.server_message or "", release.secrets)
        return f"The Hub refused a bucket ({error.response.status_code}: {said}). {_TEMPORARY}"
    return f"History and budgets are kept in the private bucket {bucket}."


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
