"""Signing out of the password, which leaves the browser's chats where they are."""

from tests.support.pages import expect, serving, visiting

app, model, _ = serving(public="true", password="sesame")


def test_sign_out_says_first_that_the_chats_stay_and_loses_none(browser, app, model):
    def sign_in():
        page.tab.get_by_label("Password").fill("sesame")
        page.tab.keyboard.press("Enter")
        expect(door).to_be_hidden()

    with visiting(browser, app, load=False) as page:
        page.allow("status of 401|AbortError|Connection errored")
        page.tab.goto(app.url)
        door = page.tab.locator("#door")
        sign_in()
        page.say("Left behind")
        page.open("history")
        page.button("Sign out").click()
        expect(door).to_contain_text("whoever signs in here next can read them")
        page.button("Cancel", door).click()
        page.say("Still signed in")
        page.button("Sign out").click()
        page.button("Sign out", door).click()
        sign_in()
        expect(page.questions).to_have_count(2)
