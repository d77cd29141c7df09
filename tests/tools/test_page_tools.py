"""An MCP server's switch and questions, and whose text is drawn how, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.apps import App
from tests.support.pages import Page, visiting
from tests.support.standin import Reply
from tests.support.tools import COMMAND, calling, events, listing, offered, result


@pytest.fixture
def app(server, tmp_path):
    path = listing(tmp_path, **{"我的 <b>": COMMAND, "reset": {"command": "no-such-command"}})
    with App(tmp_path, server, mcp=path, model="qwen-plus") as running:
        yield running


def test_a_server_is_switched_on_and_its_calls_are_answered(browser, app, server, tmp_path):
    with visiting(browser, app) as page:
        page.say("Hi")
        page.open("settings")
        expect(page.panel).to_contain_text("was not found")
        note = page.panel.locator(".mc-servers [data-tokens]")
        expect(note).to_contain_text("¥", timeout=60_000)
        before, adds = page.context, int(note.get_attribute("data-tokens"))
        page.panel.get_by_role("checkbox", name="我的 <b>").check()
        expect(page.badge).to_have_attribute("data-tokens", str(before + adds))

        server.script(calling("add", a=20, b=22, why="<img src=x>"), Reply("It is 42."))
        page.send("Add them")
        expect(page.tray).to_contain_text("Run add on 我的 <b>?")
        expect(page.tray).to_contain_text('"why": "<img src=x>"')
        page.load()
        second = Page(page.tab.context, app.url).load()
        expect(page.button("Allow")).to_be_visible()
        assert events(tmp_path) == [] and "search_conversation" not in offered(server)
        second.button("Allow").click()
        second.shows("It is 42.")
        second.tab.close()
        page.shows("It is 42.")
        expect(page.button("Allow")).to_have_count(0)
        assert result(server) == "42"

        for how, ends in (("Decline", "declined"), ("Allow", "failed"), ("Stop", "stopped")):
            page.idle()
            server.script(calling("misbehave", how="fail"))
            page.send(how)
            expect(page.button("Allow")).to_be_visible()
            page.button(how).click()
            expect(page.folds.last.locator(".title")).to_contain_text(ends)
        assert events(tmp_path) == ["added", "fail"]
        page.same_after_reload()


def test_only_a_persons_own_text_keeps_its_backslashes(browser, app, server):
    text = r"\$15 for file\_name at AT&amp;T"
    server.script(Reply(text))
    with visiting(browser, app) as page:
        page.say(text)
        page.shows("$15 for file_name at AT&T")
        expect(page.questions).to_contain_text(text)
