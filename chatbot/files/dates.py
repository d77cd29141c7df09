"""When an imported message was written, however its app spells that."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

_KEYS = (
    "timestamp",
    "created",
    "createdat",
    "createtime",
    "createdtime",
    "sentat",
    "datetime",
    "date",
    "time",
)
_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC).timestamp()
_DAY = 86_400
_LONGEST = 80
_DAY_OR_MONTH_FIRST = re.compile(r"(\d{1,2})[./-](\d{1,2})[./-]\d{4}")
_CHINESE = str.maketrans({"年": "-", "月": "-", "日": " "})


def created_of(fields: dict[str, Any]) -> float:
    """Seconds since 1970, or 0 where there is no sound time. A time without a zone is taken as UTC."""
    named = {key.strip().lower().replace("_", "").replace(" ", ""): value for key, value in fields.items()}
    return next(filter(None, (moment(named[key]) for key in _KEYS if key in named)), 0.0)


def moment(value: object) -> float:
    if isinstance(value, dict):  # as MongoDB writes it
        value = value.get("$date")
    with suppress(ValueError, OverflowError):
        if isinstance(value, str) and not value.strip().replace(".", "", 1).isdigit():
            written = _parsed(value.strip())
            value = written.replace(tzinfo=written.tzinfo or UTC).timestamp()
        if isinstance(value, str | int | float):
            for unit in (1, 1e3, 1e6):
                if _EARLIEST <= (seconds := float(value) / unit) <= time.time() + _DAY:
                    return seconds
    return 0.0


def _parsed(text: str) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    either = _DAY_OR_MONTH_FIRST.search(text)
    ambiguous = either and int(either[1]) != int(either[2]) and max(int(either[1]), int(either[2])) <= 12
    if ambiguous or len(text) > _LONGEST or not re.search(r"\d{4}", text):
        raise ValueError(text)
    from dateutil import parser

    # JavaScript writes "GMT+0800 (China Standard Time)", whose sign the parser would turn round.
    plain = re.sub(r"(GMT|UTC)(?=[+-])|\(.*\)", "", text.translate(_CHINESE))
    return parser.parse(plain, default=datetime(1970, 1, 1), tzinfos=_zone)


def _zone(name: str | None, offset: int | None) -> int:
    if name and offset is None:  # CST is China's, and Chicago's
        raise ValueError(name)
    return offset or 0
