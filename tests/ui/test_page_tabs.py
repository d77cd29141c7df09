"""Several tabs of one browser."""

import pytest

from tests.support.apps import until
from tests.support.pages import SUMMARY, Page, expect, held, sent, serving, turns, visiting
from tests.support.standin import DEFAULT_TEXT, Reply

app, model, page = serving()

STALE = "has changed"


def another(page):
    return Page(page.tab.context, page.url).load()


def show(page):
    """Playwright's tabs are never hidden, so they hear nothing unless told."""
    page.tab.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def test_twelve_tabs_follow_a_reply_and_the_last_can_stop_it(page, model):
    reply, go_on = held("one two three four", 1, stall_after=3)
    model.script(reply)
    page.send("Count")
    page.shows("one")
    tabs = [page, *(another(page) for _ in range(11))]
    go_on.set()
    for each in tabs:
        each.shows("one two three")
    tabs[-1].tab.click("#stop")
    until(lambda: model.requests[0].disconnected)
    for each in tabs:
        each.shows("Stopped")
    tabs[6].say("Go on")
    tabs[6].shows(DEFAULT_TEXT)


def test_a_tab_catches_up_when_it_is_shown(page):
    page.say("First")
    other = another(page)
    other.box.fill("my draft")
    page.say("Second")
    show(other)
    other.shows("Second")
    other.say("my draft")
    expect(other.questions).to_have_count(3)


@pytest.mark.parametrize("action", ["Retry", "Undo", "Send"])
def test_an_action_on_a_stale_view_is_refused(page, model, action):
    page.say("First")
    other = another(page)
    other.box.fill("my draft")
    page.say("Second")
    other.button(action).dispatch_event("click")
    expect(other.notice).to_contain_text(STALE)
    expect(other.questions).to_have_count(2)
    expect(other.box).to_have_value("my draft")
    other.say("my draft")
    assert sent(model)[1::2] == ["First", "Second", "my draft"] and len(model.requests) == 3


def test_an_edit_of_an_older_summary_is_refused_once_and_kept(page, model):
    page.start_from(turns(12, 100))
    page.open("memory")
    page.button("Compact now").click()
    expect(page.panel.locator("textarea")).to_have_value(SUMMARY)
    page.idle()
    other = another(page)
    other.open("memory")
    other.panel.locator("textarea").fill("From the second tab.")
    page.panel.locator("textarea").fill("From the first tab.")
    with page.changing():
        page.button("Save summary").click()
    show(other)
    other.shows("Summary edited")
    other.button("Save summary").click()
    expect(other.notice).to_contain_text(STALE)
    expect(other.panel.locator("textarea")).to_have_value("From the second tab.")
    page.say("Next")
    assert "From the first tab." in "".join(sent(model))
    with other.changing():
        other.button("Save summary").click()
    expect(other.notice).to_have_count(0)
    other.say("Again")
    assert "From the second tab." in "".join(sent(model))


def test_two_tabs_opened_together_are_one_visitor(browser, app, model):
    with visiting(browser, app, load=False) as page:
        other, waiting = Page(page.tab.context, app.url), []
        for each in (page, other):  # neither hears from the server until both have asked
            each.tab.route("**/queue/join*", lambda route: waiting.append(route), times=1)
            each.tab.goto(app.url)
        until(lambda: page.tab.wait_for_timeout(50) or len(waiting) == 2)
        for route in waiting:
            route.continue_()
        for each, text in ((page, "Left"), (other, "Right")):
            expect(each.badge).to_be_visible()
            each.say(text)
        page.open("history")
        expect(page.panel.locator(".mc-item")).to_contain_text(["Right", "Left"])


def test_new_chat_leaves_a_reply_running_and_clear_says_where_the_chat_went(page, model):
    reply, go_on = held("one two", 1)
    model.script(reply, Reply("Other"))
    page.send("Count")
    page.open("history")
    page.button("New chat").click()
    expect(page.questions).to_have_count(0)
    go_on.set()
    page.panel.get_by_text("Count").click()
    page.shows("one two")
    page.tab.click("#clear")
    expect(page.tray).to_contain_text("kept in History")
    page.button("Go back to it").click()
    page.shows("one two")
    expect(page.tray).not_to_contain_text("kept in History")
