"""The `chatbot` command."""

import argparse
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from chatbot.cli import deploy, doctor, people, sessions, usage
from chatbot.errors import ChatError, SetupError
from chatbot.settings import load_settings

if TYPE_CHECKING:
    from chatbot.server.app import ChatApp


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="chatbot", description="Metered Chat. With no command, starts the app."
    )
    top.add_argument("--host", help="the address to listen on (default 127.0.0.1)")
    top.add_argument("--port", type=_port, help="default 7860")
    top.add_argument("--share", action="store_true", default=None, help="make a public link, with budgets on")
    top.add_argument("--model", help="in place of CHATBOT_MODEL")
    commands = top.add_subparsers(dest="command")
    sessions.add_arguments(
        commands.add_parser("sessions", help="list, export, import and erase stored sessions")
    )
    usage.add_arguments(commands.add_parser("usage", help="what was spent, and on what"))
    people.add_invite_arguments(
        commands.add_parser("invite", help="print a link of their own for each person")
    )
    people.add_owner_arguments(commands.add_parser("owner", help="print a link to the owner's page"))
    doctor.add_arguments(commands.add_parser("doctor", help="try the database and each server"))
    deploy.add_arguments(commands.add_parser("deploy", help="publish to a Hugging Face Space"))
    return top


def create_app(model: str | None = None) -> "ChatApp":
    # `gradio app.py` would swap in a second app that was never launched, and so has no budgets.
    if os.environ.pop("GRADIO_WATCH_DIRS", None):
        print("Metered Chat does not reload itself; restart it to see a change.", flush=True)
    try:
        settings = load_settings(model=model)  # before Gradio loads, so that a wrong value is told at once
        from chatbot.server.tuning import tune
        from chatbot.ui.gradio_loading import load_gradio

        tune()
        load_gradio()
        from chatbot.server.app import ChatApp

        return ChatApp(settings)
    except SetupError as error:
        sys.exit(str(error))


def serve(app: "ChatApp", arguments: argparse.Namespace) -> None:
    """Serve until interrupted, then settle the running turns."""
    _allow_any_character()
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    ending = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: ending.set())
    try:
        app.launch(
            server_name=arguments.host,
            server_port=arguments.port,
            share=arguments.share,
            prevent_thread_lock=True,
            quiet=True,
        )
    except SetupError as error:
        sys.exit(str(error))
    if arguments.share and not app.share_url:
        print("There is no share link, but the app is running on this machine.")
    if not app.service.is_alone():
        print(app.owner_hint())
    print(f"Open {app.local_url}", flush=True)
    while not ending.wait(0.5):  # in steps, since Windows delivers no signal during a wait
        pass
    app.settle()


def main(argv: Sequence[str] | None = None) -> None:
    arguments = parser().parse_args(argv)
    if arguments.command is None:
        return serve(create_app(arguments.model), arguments)
    _allow_any_character()
    try:
        {
            "sessions": sessions,
            "usage": usage,
            "invite": people,
            "owner": people,
            "doctor": doctor,
            "deploy": deploy,
        }[arguments.command].run(arguments)
    except (SetupError, ChatError) as error:
        sys.exit(str(error))


def _allow_any_character() -> None:
    """Not every encoding has Chinese, and GBK has no ¥."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a notebook's is not
        sys.stdout.reconfigure(errors="replace")


def _port(text: str) -> int:
    if not (text.isdigit() and 0 < int(text) < 65536):
        raise argparse.ArgumentTypeError("must be a number from 1 to 65535")
    return int(text)
