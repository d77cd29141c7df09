"""The plain HTTP routes. Each module here has a `routes(service)`, and is served without being listed."""

from importlib import import_module
from pkgutil import iter_modules

from starlette.routing import Route

from chatbot.service import Service


def all_routes(service: Service) -> list[Route]:
    modules = (import_module(f"{__name__}.{found.name}") for found in iter_modules(__path__))
    return [route for module in modules for route in module.routes(service)]
