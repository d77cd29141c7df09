"""All the Python that leans on Gradio's internals. Its twins are static/gradio_internals.js and .css.

tests/ui/test_gradio_internals.py fails when an upgrade breaks any of them.
"""

import os
import re
import sys
from enum import Enum
from importlib.util import find_spec
from typing import Any

import gradio as gr
from gradio import utils
from starlette.requests import Request

from chatbot.errors import SetupError

LATEX_MARKER = "%%%LATEX"  # what the Chatbot puts in the place of a formula while it parses Markdown
# Gradio also serves files, relays URLs, takes uploads and shares component values. None of that is listed.
NEEDED_ROUTES = re.compile(
    r"/(|config/?|theme\.css|manifest\.json|robots\.txt|login/?|logout"
    r"|(assets|static|svelte)/.+"
    r"|gradio_api/(info/?|openapi\.json|queue/(join|data)|call/[\w/-]+|heartbeat/[\w-]+"
    r"|cancel|reset/?|app_id/?|user/?|login_check/?|startup-events))"
)


class PlainBlocks(gr.Blocks):
    """Its values are plain JSON. None is ever taken for a file, and none is kept after its event.

    Left alone, Gradio searches every input and output for file references and downloads the URL in any that
    it finds, which makes an app a download relay. It also keeps each tab's last values, however large.
    """

    @property
    def custom_mount_path(self) -> str | None:
        return None

    @custom_mount_path.setter
    def custom_mount_path(self, path: str | None) -> None:
        """`gr.mount_gradio_app` sets this, and would serve the app without its guard, password or budgets."""
        if path is not None:
            raise SetupError("Metered Chat cannot be mounted in another app; launch it behind a proxy.")

    def get_config_file(self) -> Any:
        # Each tab would hold a connection open for its `gr.State`, and a browser allows a host only six.
        return super().get_config_file() | {"connect_heartbeat": False}

    async def process_api(self, *args: Any, **given: Any) -> dict[str, Any]:
        # With a root path, each frame is searched once more, for file URLs to complete.
        given["root_path"] = None
        return await super().process_api(*args, **given)

    async def preprocess_data(
        self, block_fn: Any, inputs: list[Any], state: Any, explicit_call: bool = False
    ) -> list[Any]:
        self.validate_inputs(block_fn, inputs)
        pairs = zip(block_fn.inputs, inputs, strict=False)
        return [state[block._id] if block.stateful else value for block, value in pairs]

    async def postprocess_data(self, block_fn: Any, predictions: Any, state: Any) -> list[Any]:
        if block_fn.postprocess:
            return await super().postprocess_data(block_fn, predictions, state)
        values = [predictions] if len(block_fn.outputs) == 1 else predictions
        return [None if isinstance(value, Enum) else value for value in values]  # the end of a stream


async def is_signed_in(request: Request) -> bool:
    """True for everyone when there is no password."""
    return bool(await request.app.is_authenticated(request))


def in_hosted_notebook() -> bool:
    """There, Gradio makes a share link unasked."""
    return utils.colab_check() or utils.is_hosted_notebook()


def skip_costly_extras() -> None:
    # Gradio sums up all past events with pandas after each one, even with monitoring off.
    os.environ.setdefault("GRADIO_ANALYTICS_MAX_EVENTS", "1")
    os.environ.setdefault("GRADIO_ANALYTICS_CACHE_FREQUENCY", str(10**9))
    # Gradio tries this import twice for every frame, and a failing one searches the disk each time.
    if find_spec("matplotlib") is None:
        sys.modules["matplotlib"] = None  # type: ignore[assignment]
