"""The page without a key."""

from tests.support.apps import App
from tests.support.pages import expect, visiting


def test_the_page_says_how_to_add_a_key_and_why_the_model_failed(browser, tmp_path):
    (folder := tmp_path / "empty").mkdir()
    with App(tmp_path, model=folder) as app, visiting(browser, app) as page:
        expect(page.tab.locator("#top")).to_contain_text("Connect Qwen or another server")
        expect(page.tab.locator("#top [role=alert]")).to_contain_text("is not a complete model")
        page.say("Hello")
        expect(page.notice).to_contain_text("is not a complete model")
        expect(page.questions).to_contain_text("Hello")
        page.same_after_reload()
