"""`chatbot sessions`: the owner's way to every stored session, whichever browser made it."""

import argparse
import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from chatbot.cli.running import with_service
from chatbot.errors import SetupError

if TYPE_CHECKING:
    from chatbot.service import Service


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action="list", search="")
    actions = parser.add_subparsers(dest="action")
    actions.add_parser("list", help="newest first (the default)").add_argument(
        "--search", default="", help="only sessions that hold all these words"
    )
    export = actions.add_parser("export", help="write one session out")
    export.add_argument("ids", nargs=1, metavar="ID")
    export.add_argument("--format", choices=("json", "markdown", "csv"), default="json")
    export.add_argument("--output", "-o", type=Path, help="a file (default: standard output)")
    actions.add_parser("erase", help="erase sessions for good").add_argument("ids", nargs="+", metavar="ID")


def run(arguments: argparse.Namespace) -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # not every terminal has Chinese
    with_service(_run, arguments)


async def _run(service: "Service", arguments: argparse.Namespace) -> None:
    for session_id in getattr(arguments, "ids", ()):
        if not await service.exists(session_id):
            raise SetupError(f"No session has the id {session_id}; `chatbot sessions` lists them.")
    if arguments.action == "erase":
        await service.delete(*arguments.ids)
        print(f"Erased {', '.join(arguments.ids)}")
    elif arguments.action == "export":
        _write(await service.export_file(arguments.ids[0], arguments.format), arguments.output)
    else:
        print(f"{'ID':36}  {'UPDATED':16}  {'CONTEXT':>8}  {'TOTAL':>11}  TITLE")
        for session, total in await service.list_all_sessions(arguments.search):
            when = datetime.fromtimestamp(session.updated).strftime("%Y-%m-%d %H:%M")
            line = f"{session.id:36}  {when}  {session.context_tokens:>8,}  {total:>11,}  {session.title}"
            print("".join(filter(str.isprintable, line)))  # a visitor's title must not steer the terminal


def _write(data: bytes, path: Path | None) -> None:
    if path:
        try:
            path.write_bytes(data)
        except OSError as error:
            raise SetupError(f"Cannot write {path}: {error.strerror}") from None
    elif sys.stdout.isatty():
        print("".join(each for each in data.decode() if each.isprintable() or each in "\n\t"))
    else:
        sys.stdout.buffer.write(data)
