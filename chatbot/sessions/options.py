"""A session's options: changing them, carrying them to a new session, and presets. Each method blocks."""

import uuid
from collections.abc import Collection
from contextlib import suppress

from chatbot.errors import ChatError
from chatbot.files.decoding import storable
from chatbot.models.config import ConfigResolver
from chatbot.options import SessionOptions
from chatbot.parsing.numbers import read_amount
from chatbot.records import JsonObject, Visitor
from chatbot.sessions.changes import SessionChanges
from chatbot.store import attachments, messages, presets, sessions
from chatbot.store.database import Database

MAX_PRESETS = 20
MAX_PRESET_NAME_CHARS = 60
_UNSET = dict.fromkeys(SessionOptions.model_fields)


class OptionsEditor:
    def __init__(
        self, database: Database, changes: SessionChanges, resolver: ConfigResolver, locked: Collection[str]
    ) -> None:
        self._database = database
        self._changes = changes
        self._resolver = resolver
        self._locked = locked

    def set(self, session_id: str, visitor: Visitor, changes: JsonObject) -> None:
        """None takes an option back to the owner's setting."""
        if name := next((name for name in self._locked if changes.get(name) is not None), None):
            raise ChatError("options.locked", name=name)
        changes = {
            key: storable(value) if isinstance(value, str) else value for key, value in changes.items()
        }
        self._resolver.require_offered(changes.get("model"))
        with self._changes.begin(session_id, visitor, _size(changes), idle=False) as (connection, session):
            options = self._changed(session.options, changes).stored()
            sessions.touch(connection, session_id, _size(options) - _size(session.options), options=options)

    def reset(self, session_id: str, visitor: Visitor) -> None:
        self.set(session_id, visitor, _UNSET)

    def carry_over(self, session_id: str, visitor: Visitor) -> str:
        """The id of a new session with this one's options."""
        with self._database.reading() as connection:
            old = sessions.get(connection, session_id)
            unused = not old.last_id and not attachments.listed(connection, session_id)
        if old.options and unused:  # History does not list it, so nobody could delete it
            return session_id
        return self.start_with(visitor, old.options)

    def start_with(self, visitor: Visitor, stored: JsonObject) -> str:
        """The id of a new session with options that another had."""
        new_id = str(uuid.uuid4())
        if stored:
            with self._changes.begin(new_id, visitor, _size(stored)) as (connection, _):
                sessions.touch(connection, new_id, _size(stored), options=stored)
        return new_id

    def presets(self, visitor: Visitor) -> dict[str, JsonObject]:
        with self._database.reading() as connection:
            return presets.listed(connection, visitor.id)

    def save_preset(self, session_id: str, visitor: Visitor, name: str) -> None:
        name = _preset_name(name)
        self._changes.admit(session_id, visitor)
        with self._database.reading() as connection:
            size = _size(sessions.get(connection, session_id).options)
        with self._changes.begin(session_id, visitor, size, idle=False) as (connection, session):
            if len(presets.listed(connection, visitor.id).keys() | {name}) > MAX_PRESETS:
                raise ChatError("options.too_many_presets", most=MAX_PRESETS)
            presets.put(connection, visitor.id, name, session.options)
            sessions.touch(connection, session_id, size)  # so that presets count toward the storage limits

    def use_preset(self, session_id: str, visitor: Visitor, name: str) -> None:
        if (options := self.presets(visitor).get(name)) is None:
            raise ChatError("options.no_such_preset")
        allowed = SessionOptions(**options).without(self._locked).stored()
        self.set(session_id, visitor, _UNSET | allowed)

    def delete_preset(self, visitor: Visitor, name: str) -> None:
        with self._database.writing() as connection:
            presets.remove(connection, visitor.id, _preset_name(name))

    def _changed(self, stored: JsonObject, changes: JsonObject) -> SessionOptions:
        before = SessionOptions(**stored).without(self._locked)
        was = self._resolver.resolve(before, ())
        values = before.stored() | changes
        if isinstance(switched := changes.get("tool_servers"), dict) and changes.keys() != _UNSET.keys():
            values["tool_servers"] = (before.tool_servers or {}) | switched  # the others stay as they are
        currency: str | None = was.price.currency if was.price and "cost_cap" not in changes else None
        if isinstance(typed := changes.get("cost_cap"), str):
            with suppress(ValueError):  # a bare number is in the model's currency
                amount = read_amount(typed)
                values["cost_cap"], currency = amount.value, amount.currency
        options = SessionOptions.checked(values)
        self._resolver.check(options)
        price = self._resolver.resolve(options, ()).price
        if options.cost_cap and price and currency not in (None, price.currency):
            raise ChatError("options.cap_currency", cap=currency, model=price.currency)
        return options


def _size(options: JsonObject) -> int:
    return messages.ROW_BYTES + len(str(options).encode())


def _preset_name(typed: str) -> str:
    name = " ".join("".join(letter if letter.isprintable() else " " for letter in typed).split())
    if not 0 < len(name) <= MAX_PRESET_NAME_CHARS:
        raise ChatError("options.preset_name", most=MAX_PRESET_NAME_CHARS)
    return name
