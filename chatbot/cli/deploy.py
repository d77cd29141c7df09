"""`chatbot deploy`: publishes the app to a Hugging Face Space. Whatever leaves is listed first."""

import argparse
import re

from chatbot.errors import SetupError
from chatbot.settings import load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("space", metavar="USER/SPACE")
    parser.add_argument("--dry-run", action="store_true", help="list what would be sent, and send nothing")
    parser.add_argument(
        "--secrets", action="store_true", help="also send the API key and the password, as Space secrets"
    )
    parser.add_argument("--private", action="store_true", help="make the Space private")
    parser.add_argument("--hardware", help="such as cpu-basic, or zero-a10g (ZeroGPU) on a free account")


def run(arguments: argparse.Namespace) -> None:
    from chatbot.cli.space import environment, files, hub

    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", arguments.space, re.ASCII):
        raise SetupError(f"{arguments.space!r} is not a Space's name; give it as USER/SPACE.")
    hardware = hub.hardware_named(arguments.hardware) if arguments.hardware else None
    settings = load_settings(model=arguments.model)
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
    if arguments.dry_run:
        print("Dry run: nothing was sent.")
    else:
        url = hub.publish(arguments.space, staged, variables, secrets, arguments.private, hardware)
        print(f"Published to {url}")
        print("Mount a bucket at /data in its settings, or a restart erases history and the day's count.")


def _list(title: str, lines: list[str]) -> None:
    if lines:
        print(f"{title}:", *lines, sep="\n  ")
