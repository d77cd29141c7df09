"""The badge's short form of a token count. Halves round up, so the arithmetic is in integers."""

from decimal import Decimal
from numbers import Real


def format_tokens(value: object) -> str:
    """`512`, `1.3k` or `12k`; `--` for anything that is not a count above zero."""
    if isinstance(value, bool) or not isinstance(value, Real | Decimal):
        return "--"
    try:
        tokens = int(value)  # type: ignore[arg-type]
    except (ValueError, OverflowError):  # NaN or infinity
        return "--"
    if tokens < 1:
        return "--"
    if tokens < 1000:
        return str(tokens)
    if tokens < 10_000:
        return f"{(tokens + 50) // 100 / 10:g}k"
    return f"{(tokens + 500) // 1000}k"
