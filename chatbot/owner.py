"""`chatbot sessions`: the owner's way to every stored session, whichever browser made it."""

import argparse
import sys
from datetime import datetime
from pathlib import Path

from chatbot.errors import SetupError
from chatbot.settings import load_settings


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
    from chatbot import editing, transfer
    from chatbot.core import Core
    from chatbot.store import sessions

    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # not every terminal has Chinese
    core = Core(load_settings())
    try:
        with core.database.reading() as connection:
            for session_id in getattr(arguments, "ids", ()):
                if not sessions.get(connection, session_id).revision:
                    raise SetupError(f"No session has the id {session_id}; `chatbot sessions` lists them.")
            listing = arguments.action in (None, "list")
            listed = sessions.listed(connection, None, arguments.search) if listing else []
        if listing:
            print(f"{'ID':36}  {'UPDATED':16}  {'CONTEXT':>8}  {'TOTAL':>11}  TITLE")
            for session, total in listed:
                when = datetime.fromtimestamp(session.updated).strftime("%Y-%m-%d %H:%M")
                line = f"{session.id:36}  {when}  {session.context_tokens:>8,}  {total:>11,}  {session.title}"
                print("".join(filter(str.isprintable, line)))  # a visitor's title must not steer the terminal
        elif arguments.action == "erase":
            core.keeper.free_dead_leases()
            editing.erase(core, arguments.ids)
            print(f"Erased {', '.join(arguments.ids)}")
        else:
            _write(transfer.exported(core, arguments.ids[0], arguments.format), arguments.output)
    finally:
        core.database.close()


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
