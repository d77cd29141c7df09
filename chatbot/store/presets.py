"""A visitor's named sets of options."""

from sqlalchemy import Connection, delete, insert, select

from chatbot.records import JsonObject
from chatbot.store.tables import presets

_c = presets.c


def listed(connection: Connection, owner: str) -> dict[str, JsonObject]:
    rows = connection.execute(select(_c.name, _c.options).where(_c.owner == owner).order_by(_c.name))
    return {row.name: row.options for row in rows}


def put(connection: Connection, owner: str, name: str, options: JsonObject) -> None:
    remove(connection, owner, name)
    connection.execute(insert(presets).values(owner=owner, name=name, options=options))


def remove(connection: Connection, owner: str, name: str) -> None:
    connection.execute(delete(presets).where(_c.owner == owner, _c.name == name))
