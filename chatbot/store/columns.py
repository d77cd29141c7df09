"""Column types that give back exactly what was stored, on SQLite, PostgreSQL and MySQL alike."""

import json
from decimal import Decimal
from typing import Any

from sqlalchemy import BigInteger, Dialect, LargeBinary, Text, TypeDecorator
from sqlalchemy.dialects.mysql import LONGBLOB, LONGTEXT

LONG_TEXT = Text().with_variant(LONGTEXT(), "mysql", "mariadb")
LONG_BYTES = LargeBinary().with_variant(LONGBLOB(), "mysql", "mariadb")
_ESCAPE = "\uffff"  # a noncharacter, so real text is almost never rewritten
_MONEY_PLACES = 12


class AnyText(TypeDecorator[str]):
    """NUL is escaped: PostgreSQL refuses it, and SQLite's search stops at it."""

    impl = LONG_TEXT
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace(_ESCAPE, _ESCAPE + "1").replace("\0", _ESCAPE + "0")

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace(_ESCAPE + "0", "\0").replace(_ESCAPE + "1", _ESCAPE)


class Json(TypeDecorator[Any]):
    """Kept as text, since the native types refuse NUL or reorder keys."""

    impl = LONG_TEXT
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else json.dumps(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


class Money(TypeDecorator[Decimal]):
    """A whole number of 10^-12 units, since SQLite would sum decimals as floats."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: Decimal | None, dialect: Dialect) -> int | None:
        return None if value is None else to_units(value)

    def process_result_value(self, value: int | None, dialect: Dialect) -> Decimal | None:
        return None if value is None else from_units(value)


def to_units(money: Decimal) -> int:
    return round(money.scaleb(_MONEY_PLACES))


def from_units(units: int) -> Decimal:
    return Decimal(units).scaleb(-_MONEY_PLACES)
