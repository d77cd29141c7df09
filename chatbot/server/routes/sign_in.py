"""Signing in and out, and carrying a history to another device."""

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from chatbot.locales import Language
from chatbot.people.secrets import SECONDS, link_to
from chatbot.records import Visitor
from chatbot.server.access_policy import COOKIE
from chatbot.server.checks import fields, page_route, plain_route
from chatbot.server.hosts import host_in, is_loopback
from chatbot.service import Service
from chatbot.ui.views.sign_in import carry_card, door_card, leaving_card


def routes(service: Service) -> list[Route]:
    async def who(request: Request, language: Language) -> Response:
        """What the page needs to know of its caller, and the card to show if they must do something first."""
        caller, access = request.state.caller, request.state.access
        refusal, arriving = access.refusal(caller), (await fields(request, arriving=bool))["arriving"]
        asks_password = access.asks_password(caller)
        card = door_card(language, refusal, arriving, asks_password, access.asks_name, caller.dead_link)
        signed_in = bool(caller.visitor_id or caller.sign_in)
        leaving = "" if caller.visitor_id else leaving_card(language)
        return JSONResponse({"name": caller.name, "signed_in": signed_in, "card": card, "leaving": leaving})

    async def login(request: Request, language: Language) -> Response:
        """A form, as Gradio's clients send it."""
        access = request.state.access
        if not access.has_password("guest"):
            return JSONResponse({"success": True})
        async with request.form() as form:
            name, password = str(form.get("username", "guest")).strip(), str(form.get("password", ""))
        secret = await access.sign_in("guest", name, password, request.state.address)
        response = JSONResponse({"success": True, "pass": secret})
        secure = request.headers.get("x-forwarded-proto", request.url.scheme) == "https"
        response.set_cookie(COOKIE, secret, httponly=True, secure=secure)
        return response

    async def logout(request: Request, language: Language) -> Response:
        await request.state.access.sign_out(request)
        response = RedirectResponse("./", 302) if request.method == "GET" else JSONResponse({})
        response.delete_cookie(COOKIE)
        return response

    async def carry(request: Request, _: str, visitor: Visitor, language: Language) -> Response:
        address = (await fields(request, address=str))["address"]
        host = host_in(address)
        link = link_to(address, await service.carry_link(request.state.caller, visitor.id))
        card = carry_card(language, link, SECONDS["carry"] // 60, is_loopback(host))
        return JSONResponse({"card": card})

    async def arrive(request: Request, language: Language) -> Response:
        return JSONResponse({"pass": await service.follow_link((await fields(request, link=str))["link"])})

    return [
        plain_route("/door/who", who),
        plain_route("/door/arrive", arrive),
        *(plain_route(path, login) for path in ("/login", "/login/")),
        *(plain_route("/logout", logout, method) for method in ("GET", "POST")),
        page_route("carry", carry, rate="link"),
    ]
