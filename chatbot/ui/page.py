"""The Blocks page. Every event does one action, then draws the tab's session until no turn is running."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import gradio as gr

from chatbot.locales import Language, preferred_language
from chatbot.service import Service
from chatbot.ui.actions.registry import Asked, Visit, perform
from chatbot.ui.following import Followers
from chatbot.ui.markdown import LATEX_DELIMITERS
from chatbot.ui.renderer import PageRenderer
from chatbot.ui.tab import Tab
from chatbot.ui.views.chat import PieceCache
from chatbot.ui.views.templates import Site, render, text

Frames = AsyncGenerator[list[Any], None]


def _html(elem_id: str, value: str = "", script: str | None = None) -> gr.HTML:
    return gr.HTML(value, elem_id=elem_id, js_on_load=script, apply_default_css=False)


def _labels(language: Language) -> list[dict[str, Any]]:
    examples = [{"text": text(language, f"example_{number}")} for number in (1, 2, 3)]
    return [
        {
            "placeholder": text(language, "welcome"),
            "label": text(language, "conversation"),
            "examples": examples,
        },
        {"placeholder": text(language, "placeholder"), "label": text(language, "message")},
        *({"value": text(language, name)} for name in ("send", "stop", "clear")),
    ]


def lay_out(demo: gr.Blocks, service: Service, site: Site) -> None:
    session = gr.State(Tab())
    # A fixed key and secret, or a restart would lose every browser's history. Nothing relies on the secret.
    browser = gr.BrowserState(storage_key="metered-chat", secret="metered-chat")
    labels = _labels("en")
    top = _html("top")
    with gr.Row(elem_id="layout"):
        with gr.Column(elem_id="conversation"):
            chat = gr.Chatbot(
                elem_id="chat",
                show_label=False,
                container=False,
                height=None,
                buttons=[],
                allow_tags=False,
                latex_delimiters=LATEX_DELIMITERS,
                autoscroll=False,  # Gradio's scrolls late, and drags a reader who has just scrolled up
                **labels[0],
            )
            tray = _html("tray", script="meteredChat.connect(element, trigger, watch);")
            with gr.Row(elem_id="composer"):
                message = gr.Textbox(
                    elem_id="message",
                    show_label=False,
                    container=False,
                    max_lines=8,
                    autofocus=True,
                    interactive=True,
                    **labels[1],
                )
                send = gr.Button(elem_id="send", variant="primary", **labels[2])
                stop = gr.Button(elem_id="stop", variant="stop", **labels[3])
            with gr.Row(elem_id="under"):
                _html("extras", render("extras", "en"))
                clear = gr.Button(elem_id="clear", size="sm", **labels[4])
        meter = _html("meter")
        panel = _html("panel", script="meteredChat.watchPanel(element, watch);")

    pieces = PieceCache()
    drawn = [chat, top, tray, meter, panel]

    followers = Followers()

    async def act(tab: Tab, kept: object, request: gr.Request, asked: Asked) -> Frames:
        kept = kept if isinstance(kept, dict) else {}
        tab.recover(kept, preferred_language(request.headers))
        visit = Visit(service, tab, request.state.caller.visitor(tab.token), asked.seen)
        await perform(visit, asked)
        request.state.claim.session_id = tab.session_id  # frames that nobody collects go with a delete
        tab.epoch = epoch = tab.epoch + 1
        session_id, remembered = tab.session_id, tab.kept()
        with followers.admit(tab, wanted=not kept.get("hidden")) as following:
            async with aclosing(PageRenderer(visit, site, pieces, following).frames()) as frames:
                async for values in frames:
                    if (tab.epoch, tab.session_id) != (epoch, session_id):
                        break
                    yield [*values, remembered]
                    remembered = gr.skip()
        # Gradio repeats an event's last frame as it ends, which could undo a newer event's.
        yield [*[gr.skip()] * len(drawn), tab.kept()]

    async def on_load(tab: Tab, kept: object, request: gr.Request) -> Frames:
        async with aclosing(act(tab, kept, request, Asked("catch_up"))) as frames:
            async for values in frames:
                yield values

    async def on_act(tab: Tab, kept: object, request: gr.Request, event: gr.EventData) -> Frames:
        async with aclosing(act(tab, kept, request, Asked.of(event))) as frames:
            async for values in frames:
                yield values

    async def translate(wanted: gr.EventData) -> list[dict[str, Any]]:
        return [
            gr.update(**label) for label in _labels("zh" if getattr(wanted, "language", "") == "zh" else "en")
        ]

    # The views give finished values, so Gradio's postprocessing would only add a thread hop for each.
    quiet: dict[str, Any] = {
        "api_visibility": "private",
        "show_progress": "hidden",
        "trigger_mode": "multiple",
    }
    draws: dict[str, Any] = {
        "inputs": [session, browser],
        "outputs": [*drawn, browser],
        "postprocess": False,
        "show_progress_on": [session],  # or each frame's status copies every output's value in the browser
        "js": "(tab, kept) => [tab, meteredChat.resumed(kept)]",
        **quiet,
    }
    demo.load(on_load, **draws)
    tray.submit(on_act, **draws)  # the page's script sends every action this way
    tray.select(translate, None, [chat, message, send, stop, clear], **quiet)
