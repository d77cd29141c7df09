"""Runs a command's work on a service of its own."""

import argparse
import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from chatbot.settings import load_settings

if TYPE_CHECKING:
    from chatbot.service import Service

T = TypeVar("T")


def with_service(
    work: Callable[["Service", argparse.Namespace], Awaitable[T]], arguments: argparse.Namespace
) -> T:
    from chatbot.service import Service  # here, so that --help is instant

    async def run() -> T:
        service = Service(load_settings(model=arguments.model))
        try:
            return await work(service, arguments)
        finally:
            await service.close()

    return asyncio.run(run())
