"""Who is let in: everyone, those who know a password, or only the invited."""

import inspect
import logging
import secrets
from collections.abc import Callable, Sequence
from typing import Any, Literal

from starlette.requests import HTTPConnection

from chatbot.errors import ChatError, OverloadError, SetupError
from chatbot.people.caller import Caller
from chatbot.records import Visitor
from chatbot.server.rates import Rate
from chatbot.service import Service
from chatbot.settings import Settings

log = logging.getLogger(__name__)

COOKIE = "metered-chat-pass"  # for API clients; the page sends the header, as a framed page loses cookies
HEADER = "x-pass"
MOST_SHOWN = 4
# Wrong passwords: a class may mistype this many at once, and they refill over the time given.
WRONG_AN_ADDRESS, WRONG_IN_ALL, WRONG_SECONDS = 20, 200, 120

Login = Literal["guest", "owner"]
Check = Callable[[str, str], Any]  # of a user name and a password; may be async


class NotLetInError(ChatError):
    """The caller needs a password or an invite."""


class AccessPolicy:
    def __init__(self, settings: Settings, service: Service, accounts: Any = None) -> None:
        """`accounts` is a script's `auth`, in any form that Gradio takes. CHATBOT_PASSWORD replaces it."""
        self._service = service
        self._wrong = {login: Rate(WRONG_SECONDS) for login in ("guest", "owner")}
        self._checks: dict[str, Check] = {}
        self._passwords: dict[str, str] = {}
        self.asks_name = settings.username != Settings.model_fields["username"].default
        if settings.password:
            password = settings.password.get_secret_value()
            self._checks["guest"] = _among((settings.username, password))
            self._passwords["guest"] = f"{settings.username} {password}"
        elif accounts:
            self._checks["guest"] = accounts if callable(accounts) else _among(accounts)
            self._passwords["guest"] = secrets.token_hex(16)  # the script's accounts may differ next time
            self.asks_name = True
        if settings.owner_password:
            if settings.owner_password == settings.password:
                raise SetupError("CHATBOT_OWNER_PASSWORD: must differ from CHATBOT_PASSWORD")
            self._passwords["owner"] = settings.owner_password.get_secret_value()
            self._checks["owner"] = _among(("owner", self._passwords["owner"]))

    def has_password(self, login: Login) -> bool:
        return login in self._checks

    async def identify(self, request: HTTPConnection, address: str) -> Caller:
        return await self._service.identify(_shown(request), address, self._passwords)

    def refusal(self, caller: Caller) -> NotLetInError | None:
        if caller.dead_link:
            return NotLetInError("people.dead_link")
        if caller.name:
            return None
        if self._service.is_invite_only():
            return NotLetInError("door.invite_only")
        return NotLetInError("door.sign_in") if self.has_password("guest") and not caller.sign_in else None

    async def require_session(self, session_id: str, visitor: Visitor) -> None:
        await self._service.require_access(session_id, visitor)

    def asks_password(self, caller: Caller) -> bool:
        return self.has_password("guest") and not (caller.dead_link or self._service.is_invite_only())

    async def sign_in(self, login: Login, name: str, password: str, address: str) -> str:
        # Counted before the check, or guesses sent together would all be tried.
        bursts = {f"from {address}": WRONG_AN_ADDRESS, "all": WRONG_IN_ALL}
        if seconds := self._wrong[login].take(bursts):
            raise self._logged(OverloadError("door.too_many_passwords", seconds=seconds))
        right = self.has_password(login) and self._checks[login](name, password)
        if not (await right if inspect.isawaitable(right) else right):
            log.warning("Wrong %s password from %s", login, address or "an unknown address")
            named = login == "guest" and self.asks_name
            raise self._logged(ChatError("door.wrong_name_or_password" if named else "door.wrong_password"))
        self._wrong[login].give_back(bursts)
        return await self._service.sign_in(login, self._passwords[login])

    async def sign_out(self, request: HTTPConnection) -> None:
        await self._service.sign_out(_shown(request), self._passwords)

    def _logged(self, error: ChatError) -> ChatError:
        self._service.note_refusal("", error)
        return error


def _shown(request: HTTPConnection) -> list[str]:
    return f"{request.cookies.get(COOKIE, '')} {request.headers.get(HEADER, '')}".split()[:MOST_SHOWN]


def _among(given: Sequence[Any]) -> Check:
    """One name and its password, or several such pairs."""
    accounts = [given] if isinstance(given[0], str) else given

    def same(typed: str, known: str) -> bool:
        return secrets.compare_digest(typed.encode(errors="replace"), known.encode())

    return lambda name, password: any(same(name, n) & same(password, p) for n, p in accounts)
