"""What anyone may ask for: the app's health and its icon."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from chatbot.service import Service
from chatbot.ui.head import static


def routes(service: Service) -> list[Route]:
    async def health(request: Request) -> Response:
        if not await service.is_healthy():
            return JSONResponse({"status": "database unavailable"}, 503)
        return JSONResponse({"status": "ok", "running_turns": service.info().running_turns})

    async def favicon(request: Request) -> Response:
        return Response(static("favicon.svg"), media_type="image/svg+xml")

    return [Route("/health", health), Route("/favicon.ico", favicon)]
