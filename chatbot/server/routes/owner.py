"""The owner's page. Its shell is for anyone; all that it shows and does needs the owner's pass."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from chatbot.errors import ChatError
from chatbot.locales import Language
from chatbot.people.amounts import daily_budget, tokens_or_money
from chatbot.people.invites import Link
from chatbot.server.access_policy import NotLetInError
from chatbot.server.checks import fields, plain_route
from chatbot.server.hosts import host_in
from chatbot.service import Service
from chatbot.ui.views import owner as views

PRIVATE = {"Cache-Control": "no-store"}
MAX_SUBJECT_CHARS = 32

# Is given whom it is about, and what was typed. Gives the links that it made, if any.
Action = Callable[[str, str], Awaitable[Any]]


def _actions(service: Service) -> dict[str, Action]:
    async def invite(names: str, daily: str) -> list[Link]:
        return await service.invite([name for name in names.splitlines() if name.strip()], daily)

    async def set_daily(subject: str, daily: str) -> None:
        tokens_or_money(daily)  # a blank would quietly lift the budget to the default
        kept = replace(await service.allowance(subject), daily_tokens=None, daily_cost=None)
        await service.set_allowance(subject, replace(kept, **daily_budget(daily)))

    async def revoke(name: str, _: str) -> None:
        await service.revoke([name])

    return {
        "invite": invite,
        "reissue": lambda name, _: service.reissue([name]),
        "revoke": revoke,
        "set_daily": lambda subject, daily: set_daily(_checked(subject), daily),
        "top_up": lambda subject, more: service.top_up(_checked(subject), tokens_or_money(more)),
        "pause": lambda subject, _: service.pause(_checked(subject), True),
        "resume": lambda subject, _: service.pause(_checked(subject), False),
        "close": lambda *_: service.set_invite_only(True),
        "open": lambda *_: service.set_invite_only(False),
    }


def routes(service: Service) -> list[Route]:
    actions = _actions(service)

    async def shell(request: Request, language: Language) -> Response:
        return HTMLResponse(views.shell(language, request.state.access.has_password("owner")), 200, PRIVATE)

    async def login(request: Request, language: Language) -> Response:
        password = (await fields(request, password=str))["password"]
        secret = await request.state.access.sign_in("owner", "owner", password, request.state.address)
        return JSONResponse({"pass": secret})

    async def view(request: Request, language: Language) -> Response:
        _require_owner(request)
        monthly = (await fields(request, monthly=bool))["monthly"]
        return JSONResponse({"html": await views.overview(service, language, monthly)})

    async def act(request: Request, language: Language) -> Response:
        _require_owner(request)
        given = await fields(request, action=str, whom=str, typed=str, address=str)
        if given["action"] not in actions:
            raise ChatError("service.bad_request")
        host_in(given["address"])
        links = await actions[given["action"]](given["whom"], given["typed"])
        return JSONResponse({"links": views.links(language, links, given["address"]) if links else ""})

    handlers = {"login": login, "view": view, "act": act}
    return [
        plain_route("/owner", shell, "GET"),
        *(plain_route(f"/owner/{name}", handler) for name, handler in handlers.items()),
    ]


def _require_owner(request: Request) -> None:
    if not request.state.caller.owner:
        raise NotLetInError("owner.sign_in")


def _checked(subject: str) -> str:
    if not (subject.isascii() and subject.isalnum() and len(subject) <= MAX_SUBJECT_CHARS):
        raise ChatError("service.bad_request")
    return subject
