"""A visitor's spending, as a spreadsheet."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from chatbot.billing.report_csv import VISITORS_GROUPS, visitors_sheet
from chatbot.locales import Language
from chatbot.records import Visitor
from chatbot.server.checks import fields, page_route
from chatbot.service import Service
from chatbot.ui.views.spending import days_of


def routes(service: Service) -> list[Route]:
    making = asyncio.Semaphore(1)  # its rows take far more memory than the file

    async def sheet(request: Request, session_id: str, visitor: Visitor, language: Language) -> Response:
        given = await fields(request, first=str, last=str, zone=str)
        days = days_of(given["first"], given["last"], given["zone"])
        async with request.state.resources.thread(request), making:
            rows = await service.usage(VISITORS_GROUPS, days, visitor)
            data = await asyncio.to_thread(visitors_sheet, rows)
        request.state.claim.grow(len(data))
        return Response(data, 200, {"Cache-Control": "no-store"}, "application/octet-stream")

    return [page_route("spending", sheet, "export")]
