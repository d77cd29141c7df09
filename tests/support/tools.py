"""Tools for the model to call in tests."""

import asyncio

from langchain_core.tools import tool

from tests.support.chats import words


@tool
def dump(size: int) -> str:
    """Give that many words."""
    return words(size, "data")


@tool
async def hang() -> str:
    """Never return."""
    await asyncio.Event().wait()
