"""The page of a public app with a password."""

import pytest

from tests.support.pages import expect, serving, visiting

app, model, _ = serving(public="true", password="sesame", visitor_daily_tokens=1000)


def log_in(page, password):
    page.tab.get_by_label("password").fill(password)
    page.tab.keyboard.press("Enter")


@pytest.fixture
def page(browser, app, model):
    with visiting(browser, app, load=False) as page:
        page.allow("status of 40[01]")
        page.tab.goto(app.url)
        yield page


def test_only_the_password_opens_the_page(page):
    log_in(page, "wrong")
    expect(page.tab.get_by_text("That password is wrong")).to_be_visible()
    log_in(page, "sesame")
    expect(page.badge).to_be_visible()
    assert page.priced("Hi") > 0
    page.say("Hi")
    page.same_after_reload()


def test_the_budget_shows_and_clear_refills_nothing(page, model):
    log_in(page, "sesame")
    expect(page.tab.locator("#top")).to_contain_text("stores your chats")
    expect(page.tab.locator("#meter")).to_contain_text("resets within")
    left = page.tab.locator("[data-figure=left]")
    expect(left).to_have_text("1,000")
    page.say("word " * 600)
    page.tab.click("#clear")
    expect(page.total).to_have_text("0")
    expect(left).to_have_text(str(1000 - model.billed))
    page.priced("word " * 600)
    expect(page.warning).to_contain_text("your daily budget")
    page.box.press("Enter")
    expect(page.notice).to_contain_text("your daily budget")
    assert len(model.requests) == 1
