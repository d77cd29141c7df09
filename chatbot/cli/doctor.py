"""`chatbot doctor`: tries the database and each server, and says what to change."""

import argparse
import os
import sys
from typing import TYPE_CHECKING

from chatbot.cli.running import with_service
from chatbot.locales import Language, say

if TYPE_CHECKING:
    from chatbot.service import Service


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--forget-windows", action="store_true", help="first erase the windows that servers have taught"
    )


def run(arguments: argparse.Namespace) -> None:
    if not with_service(_check, arguments):
        sys.exit(1)


async def _check(service: "Service", arguments: argparse.Namespace) -> bool:
    """Whether a chat would work."""
    language: Language = (
        "zh" if (os.environ.get("LC_ALL") or os.environ.get("LANG", "")).startswith("zh") else "en"
    )

    def tell(level: str, topic: str, sentence: str) -> None:
        label, name = say(f"doctor.{level}", language), say(f"doctor.topic_{topic}", language)
        print("\n" * (topic in ("server", "spent")), f"{label:<7}{name}: {sentence}", sep="", flush=True)

    works = await service.is_healthy()
    tell("ok" if works else "failed", "database", say(f"doctor.{'' if works else 'no_'}database", language))
    if arguments.forget_windows:
        await service.forget_windows()
    await service.start()
    async for finding in service.check_servers():
        tell(finding.level, finding.topic, finding.said.sentence(language))
        works = works and not finding.blocks_chat
    print(say("doctor.works" if works else "doctor.broken", language))
    return works
