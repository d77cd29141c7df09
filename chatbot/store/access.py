"""What every replica must agree on at the door: whether it is closed, and the key of address digests."""

import secrets
from dataclasses import dataclass

from sqlalchemy import Connection, insert, select, update

from chatbot.store.tables import columns_of, entrance, sessions, values_of


@dataclass(frozen=True, slots=True)
class AccessState:
    invite_only: bool = False
    period: str = ""  # the day or month for which `address_key` holds
    address_key: str = ""


def get(connection: Connection) -> AccessState:
    row = connection.execute(select(*columns_of(entrance, AccessState))).first()
    return AccessState(*row) if row else AccessState()


def set_invite_only(connection: Connection, on: bool) -> None:
    if not connection.execute(update(entrance).values(invite_only=on)).rowcount:
        connection.execute(insert(entrance), {"id": 1, **values_of(AccessState(on))})


def begin_period(connection: Connection, period: str) -> AccessState:
    """Replace the last period's key and drop its digests, unless another replica has just done so."""
    if get(connection) == AccessState():
        set_invite_only(connection, False)
    fresh = {"period": period, "address_key": secrets.token_hex(16)}
    if connection.execute(update(entrance).where(entrance.c.period != period).values(fresh)).rowcount:
        connection.execute(update(sessions).where(sessions.c.address != "").values(address=""))
    return get(connection)
