"""The MCP servers' switches in Settings: the owner's lock on them, and the price beside each."""

import threading
from dataclasses import replace

import pytest

from chatbot.service import Service
from chatbot.tokens.framing import TemplateRule
from chatbot.tokens.remote import RemoteCounter
from chatbot.tools.mcp import servers
from chatbot.ui.actions.registry import LOADERS, Visit
from chatbot.ui.tab import Tab
from chatbot.ui.views.templates import render
from tests.support.chats import words
from tests.support.standin import Reply
from tests.support.tools import COMMAND, calling, listing, result

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _patience(monkeypatch):
    monkeypatch.setattr(servers, "FIRST_WAIT_SECONDS", 50)


def test_a_lock_overrides_a_switch_that_was_set_before_it(chats, server, tmp_path):
    before = chats()
    before.do(Service.set_options, {"tool_servers": {"box": False}})
    path = listing(tmp_path, box=COMMAND | {"autoApprove": ["*"]})
    chat = before.on(chats(tools=True, mcp=path, locked="tools"))
    server.script(calling("add", a=2, b=3), Reply("Done."))
    assert (chat.send("Go").answer, result(server)) == ("Done.", "5")
    (status,) = chat.service.info().tool_servers
    assert status.is_on(chat.now.session)


def test_a_switch_is_priced_exactly_and_holds_up_no_other_page(chats, tmp_path):
    chat = chats(tools=True, mcp=listing(tmp_path, box=COMMAND | {"includeTools": ["add", "given"]}))
    chat.send("Hi")
    askers = set()

    def count(messages, tools, thinking):
        askers.add(threading.current_thread())
        return 10 * len(messages) + 50 * len(tools)

    async def draw():
        loaded = await LOADERS["settings"](Visit(chat.service, Tab(chat.id), chat.visitor), now)
        html = render("tool_servers", "en", now=now, info=chat.service.info(), **loaded)
        return html, threading.current_thread()

    now = chat.now
    now = replace(now, config=replace(now.config, counter=RemoteCounter(TemplateRule(), "remote", count)))
    html, event_loop = chats.wait(draw())
    assert 'data-tokens="100"' in html and event_loop not in askers


def test_a_transcript_for_a_summary_goes_without_any_server_s_tools(chats, server, tmp_path):
    chat = chats(tools=True, mcp=listing(tmp_path, box=COMMAND))
    chat.fill([(words(100), words(100, "ipsum"))] * 10)
    server.script(Reply(""), Reply("THE GIST"))  # after a failure, the chat is sent as a transcript
    chat.compact()
    assert chat.compact().error is None
    assert [bool(record.body.get("tools")) for record in server.requests] == [True, False]
    assert chat.now.calls[-1].counted_input == server.requests[-1].input_tokens
