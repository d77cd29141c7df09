"""Invites, other devices, signing in and the owner's page, in a browser."""

import re

import pytest

from tests.support.apps import App, new_id, until
from tests.support.hub import serving as serving_page
from tests.support.pages import LOST, PHONE, expect, serving, visiting
from tests.support.people import Owner, command, showing

app, model, _ = serving(public="true", password="sesame", owner_password="only mine")


@pytest.fixture
def page(browser, app, model):
    with visiting(browser, app, load=False) as page:
        page.allow("status of 401")
        yield page


def opened(page, link):
    page.allow("status of 401")
    page.tab.goto(link)
    return page


def sign_in(page, password="sesame"):
    page.tab.get_by_label("Password").fill(password)
    page.tab.keyboard.press("Enter")
    expect(page.tab.locator("#door")).to_be_hidden()
    expect(page.badge).to_be_visible()


def history(page):
    page.tab.get_by_role("tab", name="History").click()
    return page.panel


def test_an_invite_is_one_history_on_any_device_until_it_is_revoked(browser, app, page):
    owner = Owner(app, "only mine")
    link = owner.link_for("Ada")
    expect(opened(page, link).badge).to_be_visible()
    assert page.tab.url == f"{app.url}/"
    page.say("A question from the laptop")
    with visiting(browser, app, load=False, viewport=PHONE) as phone:
        expect(history(opened(phone, link))).to_contain_text("A question from the laptop")
        phone.allow("status of 401|AbortError|Connection errored")
        phone.button("Sign out").click()
        sign_in(phone)
        expect(history(phone)).not_to_contain_text("laptop")
    page.rest_with("Another")  # or the door could open for the draft's price, and take the keys
    owner.act("revoke", "Ada")
    page.box.press("Enter")
    expect(page.tab.locator("#door")).to_contain_text("no longer works")


def test_after_sign_out_a_new_tab_does_not_open_the_last_persons_chat(app, page):
    expect(opened(page, Owner(app, "only mine").link_for("Lin")).badge).to_be_visible()
    page.say("For my eyes only")
    page.load()
    expect(page.questions).to_have_count(1)
    page.allow("status of 401|AbortError|Connection errored")
    history(page)
    page.button("Sign out").click()
    expect(page.tab.get_by_label("Password")).to_be_visible()
    page.tab.evaluate("sessionStorage.clear()")  # as in a new tab
    page.tab.reload()
    sign_in(page)
    page.say("Someone new")
    expect(page.questions).to_have_count(1)


def test_another_persons_page_neither_opens_nor_deletes_an_invited_persons_chat(app, page):
    owner, session = Owner(app, "only mine"), new_id()
    hers = showing(owner.link_for("Mary"))
    app.call("chat", "For my eyes only", session, headers=hers)
    expect(opened(page, owner.link_for("Sam")).badge).to_be_visible()
    page.say("Mine")
    for action in ("open_session", "delete"):
        history(page)
        expect(page.tab.locator(".mc-notice")).to_have_count(0)
        page.tab.evaluate("([action, id]) => void meteredChat.act(action, id)", [action, session])
        expect(page.tab.locator(".mc-notice")).to_contain_text("someone else's")
    page.tab.evaluate("(session) => meteredChat.kept.set('place', { session })", session)
    page.load()
    expect(page.questions).to_have_count(0)
    assert len(app.call("history", session, headers=hers)) == 2


def test_a_history_is_carried_to_another_device(browser, app, page):
    sign_in(opened(page, app.url))
    page.say("Carried along")
    history(page).get_by_role("button", name="Use on another device").click()
    expect(page.tab.get_by_alt_text("QR code")).to_be_visible()
    link = page.tab.locator("#door input").input_value()
    with visiting(browser, app, load=False) as other:
        opened(other, link).button("Continue").click()
        sign_in(other)
        expect(history(other)).to_contain_text("Carried along")
        assert other.tab.url == f"{app.url}/"


def test_a_refusal_that_arrives_after_the_sign_in_does_not_ask_again(app, page):
    asked, door = [], page.tab.locator("#door")
    page.tab.route("**/door/who", lambda route: asked.append(route))
    opened(page, app.url)
    until(lambda: page.tab.wait_for_timeout(20) or len(asked) > 1)  # the second is for a refused call
    first, late, *_ = asked
    refusal = late.fetch()
    page.tab.route("**/door/who", lambda route: route.continue_())
    for route in (first, *asked[2:]):
        route.continue_()
    page.tab.get_by_label("Password").fill("sesame")
    page.tab.keyboard.press("Enter")
    expect(door).to_be_hidden()
    late.fulfill(response=refusal)
    expect(page.badge).to_be_visible()
    page.say("Hello")
    expect(door).to_be_hidden()


def test_a_framed_page_signs_in_without_cookies(browser, app, model):
    framing = f'<iframe src="{app.url}" width="1200" height="700"></iframe>'
    with serving_page(lambda *_: (200, framing)) as port, browser.new_context() as context:
        tab = context.new_page()
        tab.goto(f"http://localhost:{port}")
        frame = tab.frame_locator("iframe")
        expect(frame.locator("#door input")).to_have_count(1)
        frame.get_by_label("Password").fill("sesame")
        frame.get_by_role("button", name="Sign in").click()
        expect(frame.locator("#context-badge [data-tokens]")).to_be_visible()
        context.clear_cookies()
        frame.locator("#message textarea").fill("Hello")
        frame.locator("#send").click()
        expect(frame.locator("#chat")).to_contain_text("Hello from the stand-in")


def test_after_a_restart_an_open_tab_goes_on_or_asks_for_the_new_password(browser, server, tmp_path):
    with App(tmp_path, server, password="sesame") as app, visiting(browser, app, load=False) as page:
        sign_in(opened(page, app.url))
        page.allow(f"{LOST}|status of 401")
        page.rest_with("Still signed in")
        app.stop()
        app.start()
        page.say("Still signed in")
        page.rest_with("Typed before signing in")
        app.stop()
        app.environment["CHATBOT_PASSWORD"] = "another"
        app.start()
        page.box.press("Enter")
        expect(page.tab.locator("#door")).to_be_visible()
        expect(page.box).to_have_value("Typed before signing in")
        sign_in(page, "another")
        expect(page.questions).to_have_count(2)
        page.idle()
        assert len(server.requests) == 2


def test_the_owner_invites_tops_up_and_pauses_on_their_page(app, page):
    tab = opened(page, command(app, "owner").stdout.strip()).tab
    tab.get_by_label("Names").fill("<b>Grace</b>\n李雷")
    tab.get_by_label("Daily budget for each").fill("2 CNY")
    page.button("Make links").click()
    expect(tab.locator("#links textarea")).to_have_value(re.compile(rf"李雷\t{app.url}/#invite\."))
    assert tab.url == f"{app.url}/owner"

    grace = tab.locator("details", has_text="<b>Grace</b>")
    grace.locator("summary").click()
    grace.get_by_label("Tokens or money").fill("1元")
    page.button("Top up", grace).dblclick()
    expect(grace).to_contain_text(re.compile(r"of ¥3(\.0+)? today"))
    page.button("Pause", grace).click()
    expect(grace).to_contain_text("paused")

    page.button("Sign out").click()
    expect(tab.locator("body")).not_to_contain_text("Grace")
    tab.get_by_label("Owner's password").fill("only mine")
    tab.keyboard.press("Enter")
    expect(grace).to_be_visible()


def test_the_sign_in_fits_a_phone(browser, app):
    with visiting(browser, app, load=False, viewport=PHONE) as phone:
        box = opened(phone, app.url).tab.locator("#door").bounding_box()
        assert box["x"] > 0 and box["x"] + box["width"] < PHONE["width"]


def test_a_top_up_takes_the_warning_from_under_the_box(app, page):
    owner = Owner(app, "only mine")
    opened(page, owner.link_for("Scant", "100"))
    expect(page.badge).to_be_visible()
    page.priced("word " * 200)
    expect(page.warning).to_contain_text("your daily budget")
    owner.act("top_up", owner.id_of("Scant"), "50k").raise_for_status()
    page.tab.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.warning).to_have_text("")


def test_a_reload_keeps_the_chat_of_a_link_that_was_opened_at_the_door(app, page):
    opened(page, app.url)
    expect(page.tab.get_by_label("Password")).to_be_visible()
    expect(page.box).to_be_attached()  # so the page has asked for a chat, and waits
    opened(page, Owner(app, "only mine").link_for("Late"))
    expect(page.badge).to_be_visible()
    page.say("Hello")
    session = page.session
    page.allow(f"status of 401|{LOST}")
    assert page.load().session == session
