"""The app as a Blocks that is safe however it is launched: by the command, a Space or a script."""

import asyncio
import os
import socket
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from starlette.middleware import Middleware

from chatbot.errors import SetupError, StoreError
from chatbot.server.access_policy import AccessPolicy
from chatbot.server.addresses import Proxies
from chatbot.server.api import add_endpoints
from chatbot.server.guard import Guard
from chatbot.server.hosts import Hosts, configured_port, is_loopback
from chatbot.server.mailbox_routes import mailbox_routes
from chatbot.server.mailboxes import Mailboxes
from chatbot.server.resource_limits import ResourceLimits
from chatbot.server.routes import all_routes
from chatbot.server.terminal import limits_text
from chatbot.server.tuning import warm_up
from chatbot.service import Service
from chatbot.settings import Settings
from chatbot.ui.gradio_internals import PlainBlocks, in_hosted_notebook, skip_costly_extras
from chatbot.ui.head import page_head
from chatbot.ui.page import lay_out
from chatbot.ui.theme import theme
from chatbot.ui.views.templates import Site

MAX_EVENTS = 2_000  # running at once; async handlers use no thread, but each takes one of these slots
REMEMBERED_TABS = 1_000  # an older one recovers from its browser
CLOSE_SECONDS = 20
FAREWELL_SECONDS = 0.5  # for the last frame of a turn that was cut short to reach its followers


class ChatApp(PlainBlocks):
    def __init__(self, settings: Settings) -> None:
        skip_costly_extras()
        # Otherwise the server takes any X-Forwarded-For from loopback at its word; `Proxies` decides that.
        os.environ.setdefault("FORWARDED_ALLOW_IPS", "")
        super().__init__(title="Metered Chat", analytics_enabled=False, fill_width=True)
        self.settings = settings
        self.service = Service(settings)
        self._on_space = bool(os.environ.get("SPACE_ID"))
        self._site = Site(temporary=self._on_space and self.service.info().on_own_disk)
        self._proxies = Proxies()
        self._reachable = False
        self._resources = ResourceLimits(self.service, settings.memory_mb)
        self._mailboxes = Mailboxes(self._resources)
        self.service.on_erase(self._mailboxes.forget)
        self._loop: asyncio.AbstractEventLoop | None = None
        with self:
            lay_out(self, self.service, self._site)
            add_endpoints(self.service)
        self.queue_into(self._mailboxes, MAX_EVENTS)

    def launch(self, **given: Any) -> Any:  # type: ignore[override]
        """A script may change the looks and add a login, but can take no safeguard away."""
        host = given.pop("server_name", None) or os.environ.get("GRADIO_SERVER_NAME") or "127.0.0.1"
        port = given.pop("server_port", None) or configured_port()
        share = given.pop("share", None)
        if share is None:
            share = in_hosted_notebook() or os.environ.get("GRADIO_SHARE", "").lower() == "true"
        share = share and not self._on_space
        _require_free(host, port)
        platform, hops = bool(share or self._on_space), self.settings.proxy_hops
        self._proxies.platform, self._proxies.hops = (
            platform and hops is None,
            int(platform) if hops is None else hops,
        )
        self._reachable = platform or not is_loopback(host)
        public = platform or (self._reachable if self.settings.public is None else self.settings.public)
        hosts = Hosts.of(public, [*self.settings.hosts, host], networked=self._reachable)
        access = AccessPolicy(self.settings, self.service, given.pop("auth", None))
        self.service.set_reachable(self._reachable)
        print(limits_text(self.service, self.settings, self._site), flush=True)

        if share:
            print("Making a share link, which can take a minute...", flush=True)

        looks: dict[str, Any] = {
            "theme": theme(),
            "footer_links": [],
        }
        theirs = given.get("app_kwargs") or {}
        fixed: dict[str, Any] = {
            "server_name": host,
            "server_port": port,
            "share": share,
            "head": page_head() + (given.get("head") or ""),
            "ssr_mode": False,
            "_frontend": False,  # or Gradio gives up when a returning crowd delays its own visit by 3 s
            "pwa": False,
            "mcp_server": False,
            "run_history": False,
            "enable_monitoring": False,
            "show_error": False,
            "num_workers": 0,  # they would serve files and take uploads on ports of their own
            "max_threads": MAX_EVENTS,
            "state_session_capacity": REMEMBERED_TABS,
            "app_kwargs": theirs
            | {
                "routes": [*all_routes(self.service), *mailbox_routes(self.service, self._mailboxes)],
                "middleware": [
                    Middleware(
                        Guard,
                        hosts,
                        self._proxies,
                        access,
                        self._resources,
                        self.service.note_refusal,
                        self._found_proxy,
                    ),
                    *theirs.get("middleware", ()),
                ],
                "lifespan": self._lifespan,
            },
        }
        return super().launch(**looks | given | fixed)

    def owner_hint(self) -> str:
        """The secret link goes only to a terminal: other output is kept in logs."""
        if not (self._loop and sys.stdout.isatty()):
            return "The owner's page is at /owner; `chatbot owner` prints a link that opens it."
        try:
            link = asyncio.run_coroutine_threadsafe(self.service.owner_link(self.local_url or ""), self._loop)
            return f"The owner's page (keep this link to yourself): {link.result()}"
        except StoreError as error:
            return f"There is no link to the owner's page: {error}"

    def close(self, verbose: bool = True) -> None:
        self.settle()
        super().close(verbose)

    def settle(self) -> None:
        """End the running turns and close the database. Streams hold the server open, so this comes first."""
        if self._loop and self._loop.is_running():
            with suppress(TimeoutError):  # the database is away; whoever opens it next closes these turns
                asyncio.run_coroutine_threadsafe(self._settle(), self._loop).result(CLOSE_SECONDS)

    async def _settle(self) -> None:
        followed = bool(self.service.info().running_turns)
        await self.service.close()
        if followed:
            await asyncio.sleep(FAREWELL_SECONDS)

    @asynccontextmanager
    async def _lifespan(self, _app: object) -> AsyncIterator[None]:
        self._loop = asyncio.get_running_loop()
        self.keep_no_deep_links()
        await self.service.load_access()
        await self.service.start_tidying()
        expiring = asyncio.create_task(self._mailboxes.keep_expiring())
        threading.Thread(target=warm_up, args=[self.service], name="warm-up", daemon=True).start()
        yield
        expiring.cancel()
        await self.service.close()

    def _found_proxy(self) -> None:
        """A request came through a proxy or a tunnel that start-up could not see."""
        if not self._reachable:
            self._reachable = True
            if self.settings.proxy_hops is None:
                self._proxies.hops = 1
            self.service.set_reachable(True)
            print(
                "A request came from outside.",
                limits_text(self.service, self.settings, self._site),
                sep="\n",
                flush=True,
            )


def _require_free(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), port), family=family).close()
    except OSError as error:
        raise SetupError(
            f"Cannot listen on {host}:{port} ({os.strerror(error.errno or 0)}). Stop what is using that "
            "port, or choose another with --port; a browser finds its history only on the port it began on."
        ) from None
