"""What the model picker and the Connect form ask."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from chatbot.errors import ChatError
from chatbot.locales import Language, say
from chatbot.models.prices import format_cost
from chatbot.records import Visitor
from chatbot.server.checks import fields, page_route
from chatbot.service import Service
from chatbot.service.models import MessageCost

MOST_NAMES = 100


def routes(service: Service) -> list[Route]:
    async def costs(request: Request, session_id: str, visitor: Visitor, language: Language) -> Response:
        given = await fields(request, text=str, replaces=int | None, names=list)
        names = given["names"]
        if len(names) > MOST_NAMES or not all(isinstance(name, str) for name in names):
            raise ChatError("service.bad_request")
        async with request.state.resources.costly("draft", request, session_id, visitor):
            priced = await service.price_on_models(session_id, given["text"], given.get("replaces"), names)
        return JSONResponse({name: _label(cost, language) for name, cost in priced.items()})

    async def connect(request: Request, session_id: str, visitor: Visitor, language: Language) -> Response:
        if not service.is_alone():
            return JSONResponse({"detail": say("servers.not_alone", language)}, 404)
        given = await fields(request, address=str, key=str, model=str)
        return JSONResponse({"model": await service.connect(given["address"], given["key"], given["model"])})

    return [page_route("model_costs", costs), page_route("connect", connect)]


def _label(priced: MessageCost, language: Language) -> str:
    if priced.unseen:
        return say("servers.unseen", language)
    if not priced.fits:
        return say("servers.too_long", language)
    if priced.cost is None:
        return say("servers.free" if priced.free else "servers.price_unknown", language)
    return ("" if priced.exact else "≈") + format_cost(priced.cost, priced.currency) if priced.tokens else ""
