"""Numbers and amounts as people type them. What could mean two things is refused, never guessed."""

import re
import unicodedata
from decimal import Decimal
from typing import Any

from chatbot.records import Amount

MAX_AMOUNT = 1_000_000
_SCALES = {"": 1, "k": 10**3, "千": 10**3, "w": 10**4, "万": 10**4, "m": 10**6, "百万": 10**6, "亿": 10**8}
_NUMBER = re.compile(rf"([-+]?[\d.,_' ]*\d)\.? ?({'|'.join(_SCALES)})", re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,_' ])\d{3}(\1\d{3})*(\.\d+)?")
_GROUPED_BY_POINTS = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")
_PLAIN = re.compile(r"[-+]?(\d+(_\d+)*|\d*[.,]\d+)")
_SCIENTIFIC = re.compile(r"\d{1,20}(\.\d{1,20})?[eE][-+]?\d{1,2}", re.ASCII)
_CURRENCIES = {
    "CNY": re.compile(r"cny|rmb|yuan|人民币|¥|(?<!美)元|块"),
    "USD": re.compile(r"usd|(us)?\$|美元|dollars?"),
}


def read_number(text: str, whole: bool = False) -> Decimal:
    """`2,000,000`, `200k`, `20万`, `0,5` or `１０００`."""
    if _SCIENTIFIC.fullmatch(text):
        return Decimal(text)
    found = _NUMBER.fullmatch(_folded(text))
    if not found:
        raise ValueError("must be a number, such as 200000 or 200k")
    digits, scale = found.groups()
    if whole and not scale and _GROUPED_BY_POINTS.fullmatch(digits):
        raise ValueError("a point could mark thousands or decimals; write it as 200000 or 200k")
    if _GROUPED.fullmatch(digits):
        digits = re.sub("[,_' ]", "", digits)
    elif not _PLAIN.fullmatch(digits):
        raise ValueError("must be a number, such as 200000 or 200k")
    return Decimal(digits.replace(",", ".")) * _SCALES[scale]


def read_amount(text: str) -> Amount:
    """`5 CNY`, `$0.30`, `¥5` or `5元`."""
    for currency, sign in _CURRENCIES.items():
        number, signs = sign.subn("", _folded(text))
        if signs:
            value = read_number(number)
            if not 0 <= value <= MAX_AMOUNT:
                raise ValueError(f"must be from 0 to {MAX_AMOUNT:,}")
            return Amount(value, currency)
    raise ValueError("needs its currency, CNY or USD, such as 5 CNY or 0.30 USD")


def as_whole(value: Any) -> Any:
    """For a pydantic field: reads text, and leaves the checks to the field."""
    return _number(value, True)


def as_fraction(value: Any) -> Any:
    return _number(value, False)


def _number(value: Any, whole: bool) -> Any:
    return read_number(value, whole) if isinstance(value, str) else value


def _folded(text: str) -> str:
    """Full-width forms become plain ones."""
    return unicodedata.normalize("NFKC", text[:100]).replace("。", ".").lower().strip()
