"""The page as a visitor uses it, in Chromium. A visit fails on a console error or an outside request."""

import json
import re
import threading
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.support.apps import WAIT_SECONDS, App, until
from tests.support.chats import is_summary
from tests.support.people import client
from tests.support.standin import DEFAULT_TEXT, Reply, StandIn

expect.set_options(timeout=WAIT_SECONDS * 1000)

DESKTOP = {"width": 1280, "height": 720}
PHONE = {"width": 390, "height": 844}
LEFT = "AbortError|Connection errored out"
# What the browser logs when the app goes away. The 400 is for a draft that is priced as the app closes.
LOST = f"{LEFT}|net::ERR_|Failed to fetch|network error|status of 400"
# Pieces of Markdown are drawn one by one, once the maths and colouring libraries have come.
DRAWN = "() => [...document.querySelectorAll('#chat .md')].every((piece) => piece.childNodes.length)"
SUMMARY = "The user chatted about this and that."


def answer(body):
    return Reply(SUMMARY if is_summary(body) else DEFAULT_TEXT)


def held(text, after, **fields):
    """A reply that waits after some chunks, and the event that lets it go on."""
    go_on = threading.Event()
    return Reply(text, gate=(after, go_on), **fields), go_on


def turns(count, words=0):
    """A plain message list, to import."""
    return [
        {"role": role, "content": f"{kind} {number}." + " filler" * words}
        for number in range(1, count + 1)
        for role, kind in (("user", "Question"), ("assistant", "Answer"))
    ]


class Page:
    def __init__(self, context, url):
        self.url = url
        self.tab = tab = context.new_page()
        self.faults, self.allowed = [], "^$"
        tab.on("pageerror", lambda error: self.faults.append(error.stack or str(error)))
        tab.on("console", lambda line: self.faults.append(line.text) if line.type == "error" else None)
        self._asked = set()
        tab.on("request", lambda asked: self._asked.add(asked))
        tab.on("requestfinished", lambda asked: self._asked.discard(asked))
        tab.on("requestfailed", lambda asked: self._asked.discard(asked))
        tab.on("framenavigated", lambda _: self._asked.clear())
        self.box = tab.locator("#message textarea")
        self.chat = tab.locator("#chat")
        self.log = tab.locator("#chat [role=log]")
        self.questions = tab.locator("#chat .user-row")
        self.folds = tab.locator("#chat .thought-group")
        self.badge = tab.locator("#context-badge [data-tokens]")
        self.draft = tab.locator("#draft-cost [data-tokens]")
        self.warning = tab.locator("#draft-cost .mc-warning")
        self.notice = tab.locator(".mc-notice")
        self.tray = tab.locator(".mc-tray")
        self.panel = tab.locator("[role=tabpanel]")
        self.total = tab.locator("[data-figure=total]")

    def load(self):
        known = len(self.faults)
        self.tab.goto(self.url)
        # Gradio logs the end of a stream that is open as the page is left.
        self.faults[known:] = [line for line in self.faults[known:] if not re.search(LEFT, line)]
        expect(self.badge).to_be_visible()
        return self

    def allow(self, pattern):
        """Console lines that the test has earned, such as the browser's note of a refused request."""
        self.allowed = pattern

    @property
    def session(self):
        return self.tray.get_attribute("data-session")

    @property
    def context(self):
        return int(self.badge.get_attribute("data-tokens"))

    def button(self, name, within=None):
        return (within or self.tab).get_by_role("button", name=name, exact=True)

    def submit(self, text):
        self.box.fill(text)
        self.box.press("Enter")

    def send(self, text):
        """Returns once the message is accepted."""
        self.idle()
        before = self.tray.get_attribute("data-accepted")
        self.submit(text)
        expect(self.tray).not_to_have_attribute("data-accepted", before)

    def say(self, text):
        self.send(text)
        self.idle()

    def idle(self):
        expect(self.tab.locator("#send")).to_be_visible()

    @contextmanager
    def changing(self):
        """Around something that changes the stored session."""
        before = self.tray.get_attribute("data-revision")
        yield
        expect(self.tray).not_to_have_attribute("data-revision", before)
        self.idle()

    def shows(self, text):
        expect(self.chat).to_contain_text(text)

    def open(self, panel):
        self.tab.locator(f"[role=tab][data-value={panel}]").click()
        expect(self.panel).to_have_attribute("data-panel", panel)

    def set(self, name, value):
        field = self.panel.locator(f"[name={name}]")
        field.fill(value)
        field.blur()

    def choose(self, control, name, content):
        data = content.encode() if isinstance(content, str) else content
        file = {"name": name, "mimeType": "application/octet-stream", "buffer": data}
        self.tab.locator(f"#{control} input[type=file]").set_input_files(file)

    def start_from(self, messages):
        before = self.session
        self.choose("import", "chat.json", json.dumps(messages))
        expect(self.tray).not_to_have_attribute("data-session", before)
        self.shows(messages[-1]["content"][:40])

    def priced(self, text):
        """Type a draft, and give the number under the box."""
        with self.tab.expect_response(
            lambda reply: reply.url.endswith("/page/draft") and reply.request.post_data_json["text"] == text
        ) as counted:
            self.box.fill(text)
        expect(self.draft).to_have_attribute("data-tokens", str(counted.value.json()["tokens"]))
        return int(self.draft.get_attribute("data-tokens"))

    def rest_with(self, text):
        """Type a draft, and wait until the page needs nothing more of the app."""
        self.priced(text)
        until(lambda: self.tab.wait_for_timeout(10) or not self._asked)

    def unfold(self, title):
        fold = self.folds.filter(has_text=title).last
        fold.locator(".title").click()
        return fold

    def rows(self):
        return self.tab.locator("#usage-table tbody tr").evaluate_all(
            "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
        )

    def from_end(self):
        return self.log.evaluate("(log) => log.scrollHeight - log.scrollTop - log.clientHeight")

    def view(self):
        """All that a reload must bring back."""
        self.tab.wait_for_function(DRAWN)
        parts = self.tab.locator(
            "#chat [role=log], #meter .html-container, #usage-table, #chat button[class*=mc-do-]"
        ).evaluate_all("(all) => all.map((part) => part.textContent || part.className)")
        return [self.context, *(re.sub(r"\s+", "", part) for part in parts)]

    def same_after_reload(self):
        self.idle()
        self.open("usage")
        live = self.view()
        self.load()
        try:
            until(lambda: self.view() == live)
        except AssertionError:
            pytest.fail(f"live: {live}\nreloaded: {self.view()}")


@contextmanager
def visiting(browser, app, load=True, **options):
    """A new browser profile."""
    context = browser.new_context(**{"viewport": DESKTOP, "locale": "en-US", **options})
    context.set_default_timeout(WAIT_SECONDS * 1000)
    outside = []
    context.on(
        "request",
        lambda asked: (
            None if asked.url.startswith((app.url, "data:", "blob:")) else outside.append(asked.url)
        ),
    )
    try:
        page = Page(context, app.url)
        yield page.load() if load else page
        assert not outside, outside
        assert all(re.search(page.allowed, fault) for fault in page.faults), page.faults
    finally:
        context.close()


def _open(records):
    return [each for each in records if each.status == 200 and not each.ended]


def serving(**settings):
    """Fixtures for a module whose tests share one app: `app, model, page = serving(...)`."""

    @pytest.fixture(scope="module")
    def app(tmp_path_factory):
        folder = tmp_path_factory.mktemp("app")
        # A held reply waits as long as its test takes, and no vocabulary comes from the hub to change counts.
        steady = {"stall_seconds": 600, "HF_HUB_OFFLINE": 1, "HF_HUB_CACHE": folder / "hub"}
        with StandIn() as server, App(folder, server, **steady | settings) as running:
            running.server, running.held = server, []
            yield running
        assert "Traceback" not in running.log, running.log

    @pytest.fixture
    def model(app):
        def is_still():
            """An earlier test's turn has ended, or is held at the stand-in and so sends it nothing more."""
            calls = [*app.held, *app.server.requests]
            return http.get("/health").json()["running_turns"] <= len(_open(calls))

        with client(app) as http:
            until(is_still)
        app.held += _open(app.server.requests)
        app.server.requests.clear()
        app.server._script.clear()
        app.server.responder = answer
        return app.server

    @pytest.fixture
    def page(browser, app, model):
        with visiting(browser, app) as visit:
            yield visit

    return app, model, page


def sent(model):
    """The texts of the latest request."""
    return [message["content"] for message in model.requests[-1].body["messages"]]
