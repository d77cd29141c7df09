"""The main paths through the page, in Firefox. Here a tab in the background is really hidden."""

import json

import pytest
from selenium.webdriver.common.keys import Keys

from tests.support.apps import until
from tests.support.firefox import FirefoxPage, firefox
from tests.support.pages import held, sent, serving, turns
from tests.support.standin import DEFAULT_TEXT, Reply

pytestmark = pytest.mark.slow

app, model, _ = serving()


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def driver(downloads):
    with firefox(downloads) as running:
        yield running


@pytest.fixture
def page(driver, app, model):
    yield FirefoxPage(driver, app.url).load()
    first, *others = driver.window_handles
    for tab in others:
        driver.switch_to.window(tab)
        driver.close()
    driver.switch_to.window(first)
    driver.get(f"{app.url}/favicon.ico")
    driver.execute_script("localStorage.clear(); sessionStorage.clear()")


def test_a_reply_streams_is_rejoined_and_stops(page, model):
    reply, go_on = held("one two three four", 1, stall_after=3)
    model.script(reply)
    page.send("你好")
    page.shows("one")
    page.fill("my draft")
    page.load().holds("my draft")
    go_on.set()
    page.shows("one two three")
    page.click("#stop")
    page.shows("Stopped")
    until(lambda: model.requests[0].disconnected)
    page.shows("counted", "#usage-table")
    page.shows("Next request", "#draft-cost")
    for part in ("#context-badge", "#message", "#clear", "#usage-table"):
        page.in_view(part)
    assert sent(model)[1:] == ["你好"]


def test_retry_edit_undo_and_clear(page, model):
    model.script(Reply("Apple"), Reply("**Banana** \\(x^2\\)"), Reply("Carrot"))
    page.say("A fruit")
    page.click(".mc-retry")
    page.shows("Banana", "#chat strong")
    page.shows("x^2", "#chat .katex")
    page.idle()
    page.click("#chat .mc-edit")
    page.holds("A fruit")
    page.say("A vegetable")
    page.shows("3/3")
    page.click(".mc-undo")
    page.holds("A vegetable")
    page.click("#chat .mc-link")
    page.shows("Carrot")
    page.click("#clear")
    page.shows("--", "#context-badge")


def test_a_refused_setting_holds_the_send(page, model):
    page.open("settings")
    page.fill("Hello")
    page.fill("hot", into="[name=temperature]")
    page.click("#send")
    page.shows("a setting was refused", ".mc-tray")
    page.holds("hot", "[name=temperature]")
    page.fill("0.5", into="[name=temperature]")
    page.click("#send")
    page.shows(DEFAULT_TEXT)
    assert [request.body["temperature"] for request in model.requests] == [0.5]


def test_import_attach_rename_and_export(page, model, tmp_path, downloads):
    (chat := tmp_path / "chat.json").write_text(json.dumps(turns(29, 30)))
    (notes := tmp_path / "notes.txt").write_text("The walrus is called Bob.")
    page.choose("import", chat)
    page.shows("Answer 29.")
    page.choose("attach", notes)
    page.say("Who?")
    assert "called Bob" in sent(model)[-1]
    page.in_view(".mc-retry")
    page.open("history")
    page.click("[data-act=ask_rename]")
    page.fill("Walrus", into="[name=title]")
    page.type(Keys.ENTER, into="[name=title]")
    page.shows("Walrus", ".mc-open")
    page.click("[data-value=markdown]")
    until(lambda: any(DEFAULT_TEXT in file.read_text(encoding="utf-8") for file in downloads.glob("*.md")))


def test_the_twelfth_tab_stops_a_reply_and_the_first_catches_up(page, model, driver):
    model.script(Reply("one two three four", stall_after=3))
    page.send("Count")
    for _ in range(11):
        driver.switch_to.new_window("tab")
        page.load().shows("one two three")
    page.click("#stop")
    until(lambda: model.requests[0].disconnected)
    page.idle()
    page.say("Go on")
    driver.switch_to.window(driver.window_handles[0])
    page.shows(DEFAULT_TEXT)
