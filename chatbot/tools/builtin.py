"""The tools that every session can have. The model reads their docstrings."""

from datetime import UTC, datetime
from typing import Annotated
from zoneinfo import ZoneInfo

from chatbot.tools.context import ToolContext
from chatbot.tools.tool import from_function


def search_conversation(context: ToolContext, tokens: int, query: Annotated[str, "Key words"]) -> str:
    """Search this conversation's earlier messages and attached files."""
    return context.search(query, tokens)


def calculator(context: ToolContext, tokens: int, expression: Annotated[str, "Such as 2*sqrt(3)"]) -> str:
    """Work out an arithmetic expression."""
    from chatbot.tools.calculator import calculate

    return calculate(expression)


def current_time(
    context: ToolContext, tokens: int, timezone: Annotated[str, "Optional: such as Asia/Shanghai"] = ""
) -> str:
    """The date and time."""
    now = datetime.now(ZoneInfo(timezone) if timezone else UTC)
    return f"{now.isoformat(timespec='seconds')} ({now:%A}, {now.tzinfo})"


def read_file(
    context: ToolContext,
    tokens: int,
    name: Annotated[str, "The file's name"],
    start: Annotated[int, "Optional: where the page starts, as the previous page says"] = 0,
) -> str:
    """Read one page of a large attached file."""
    return context.read_file(name, max(0, start), tokens)


BUILT_IN = tuple(map(from_function, (search_conversation, calculator, current_time)))
READ_FILE = from_function(read_file)
