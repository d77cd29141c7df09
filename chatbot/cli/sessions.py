"""`chatbot sessions`: the owner's way to every stored session, whichever browser made it."""

import argparse
import io
import shutil
import sys
from datetime import datetime
from pathlib import Path
from typing import IO, TYPE_CHECKING

from chatbot.cli.running import with_service
from chatbot.errors import SetupError
from chatbot.records import TERMINAL, Visitor

if TYPE_CHECKING:
    from chatbot.service import Service


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action="list", search="", ids=[])
    actions = parser.add_subparsers(dest="action")
    actions.add_parser("list", help="newest first (the default)").add_argument(
        "--search", default="", help="only sessions that hold all these words"
    )
    export = actions.add_parser("export", help="write one session out")
    export.add_argument("ids", nargs=1, metavar="ID")
    export.add_argument("--format", choices=("json", "markdown", "csv"), default="json")
    export.add_argument("--output", "-o", type=Path, help="a file (default: standard output)")
    importing = actions.add_parser("import", help="read our own export or another app's, of any size")
    importing.add_argument("file", type=Path, metavar="FILE")
    importing.add_argument(
        "--beside",
        dest="ids",
        nargs=1,
        default=[],
        metavar="ID",
        help="give the chats to this session's visitor",
    )
    actions.add_parser("erase", help="erase sessions for good").add_argument("ids", nargs="+", metavar="ID")


def run(arguments: argparse.Namespace) -> None:
    with_service(_run, arguments)


async def _run(service: "Service", arguments: argparse.Namespace) -> None:
    for session_id in arguments.ids:
        if not await service.exists(session_id):
            raise SetupError(f"No session has the id {session_id}; `chatbot sessions` lists them.")
    if arguments.action == "erase":
        await service.delete(*arguments.ids)
        print(f"Erased {', '.join(arguments.ids)}")
    elif arguments.action == "export":
        with (await service.export_file(arguments.ids[0], arguments.format)).file as file:
            _write(file, arguments.output)
    elif arguments.action == "import":
        await _import(service, arguments.file, arguments.ids)
    else:
        print(f"{'ID':36}  {'UPDATED':16}  {'CONTEXT':>8}  {'TOTAL':>11}  TITLE")
        for session, total in await service.list_all_sessions(arguments.search):
            when = datetime.fromtimestamp(session.updated).strftime("%Y-%m-%d %H:%M")
            _show(f"{session.id:36}  {when}  {session.context_tokens:>8,}  {total:>11,}  {session.title}")


async def _import(service: "Service", path: Path, beside: list[str]) -> None:
    from chatbot.files.imports import ChatFile  # here, so that --help is instant

    visitor = Visitor((await service.snapshot(beside[0], TERMINAL)).session.owner) if beside else TERMINAL
    try:
        with path.open("rb") as file:
            async for report in service.import_file(visitor, ChatFile(file, None)):
                if sys.stderr.isatty():
                    print("" if report.done else f"{report.share_read:.0%}", end="\r", file=sys.stderr)
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror or error}") from None
    for line in report.lines("en"):
        _show(line)
    if report.session_id:
        print(f"Newest session: {report.session_id}")
    if report.stopped_by or not report.session_id:
        sys.exit(1)


def _write(file: IO[bytes], path: Path | None) -> None:
    if path:
        try:
            with path.open("wb") as out:
                shutil.copyfileobj(file, out)
        except OSError as error:
            raise SetupError(f"Cannot write {path}: {error.strerror}") from None
    elif sys.stdout.isatty():
        for line in io.TextIOWrapper(file, "utf-8"):
            _show(line)
    else:
        shutil.copyfileobj(file, sys.stdout.buffer)


def _show(line: str) -> None:
    """A visitor's text must not steer the terminal."""
    print("".join(each for each in line if each.isprintable() or each == "\t"))
