"""The latest refusals, for the owner's page."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, delete, func, insert, select

from chatbot.locales import Notice
from chatbot.store.tables import columns_of, refusals, values_of

KEPT = 1_000
_c = refusals.c


@dataclass(slots=True)
class Refusal:
    happened: float
    visitor: str  # empty when they were turned away at the door
    notice: Notice
    times: int = 1


def add(connection: Connection, latest: Sequence[Refusal]) -> None:
    connection.execute(insert(refusals), [values_of(refusal) for refusal in latest])
    newest = connection.scalar(select(func.max(_c.id))) or 0
    connection.execute(delete(refusals).where(_c.id <= newest - KEPT))


def latest(connection: Connection, most: int) -> list[Refusal]:
    query = select(*columns_of(refusals, Refusal)).order_by(_c.id.desc()).limit(most)
    return [Refusal(*row) for row in connection.execute(query)]
