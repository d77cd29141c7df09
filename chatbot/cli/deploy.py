"""`chatbot deploy`: publishes the app to a Hugging Face Space. Whatever leaves is listed first."""

import argparse
from contextlib import suppress
from functools import partial

from chatbot.errors import SetupError
from chatbot.settings import load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("space", metavar="USER/SPACE")
    parser.add_argument("--dry-run", action="store_true", help="list what would be sent, and send nothing")
    parser.add_argument(
        "--secrets", action="store_true", help="also send keys, passwords and the user name, as Space secrets"
    )
    parser.add_argument("--private", action="store_true", help="make the Space private")
    parser.add_argument("--hardware", help="such as cpu-basic, or zero-a10g (ZeroGPU) on a free account")
    parser.add_argument("--no-bucket", action="store_true", help="mount no bucket for history and budgets")
    parser.add_argument("--yes", "-y", action="store_true", help="delete the Space's other files unasked")


def run(arguments: argparse.Namespace) -> None:
    from chatbot.cli.space import environment, files, hub
    from chatbot.tokens.sources import HUB_NAME

    if not HUB_NAME.fullmatch(arguments.space):
        raise SetupError(f"{arguments.space!r} is not a Space's name; give it as USER/SPACE.")
    hardware = hub.hardware_named(arguments.hardware) if arguments.hardware else None
    settings = load_settings(model=arguments.model)
    environment.require_safe(settings, arguments.secrets)
    variables, secrets = environment.of(settings)
    staged, left_out = files.stage(settings.catalogue, environment.confidential(settings))

    _list("Files", list(staged))
    _list("Left out, being links or not text", left_out)
    _list("Variables (public, if the Space is)", [f"{name}={value}" for name, value in variables.items()])
    if arguments.secrets:
        _list("Secrets", list(secrets))
    else:
        _list("Not sent; add --secrets, or set these in the Space's settings", list(secrets))
        secrets = {}
    if settings.mcp:
        print("MCP servers are left out: CHATBOT_MCP names commands and keys of this machine.")
    if not arguments.no_bucket:
        print(f"Storage, unless it has some: the private bucket {hub.bucket_for(arguments.space)}")
    if arguments.dry_run:
        print("Dry run: nothing was sent.")
        return
    release = hub.Release(
        arguments.space, staged, variables, secrets, arguments.private, hardware, not arguments.no_bucket
    )
    print(*hub.publish(release, partial(_confirm, arguments.yes)), sep="\n")


def _confirm(agreed: bool, stale: list[str]) -> None:
    _list("To be deleted from the Space", stale)
    with suppress(EOFError):
        agreed = agreed or input("Delete them? [y/N] ").strip().lower() in ("y", "yes")
    if not agreed:
        raise SetupError("Nothing was changed. To delete those files without being asked, add --yes.")


def _list(title: str, lines: list[str]) -> None:
    if lines:
        print(f"{title}:", *lines, sep="\n  ")
