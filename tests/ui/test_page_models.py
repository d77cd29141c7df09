"""The model picker, the Connect form and the offer of a successor, in the browser."""

from decimal import Decimal

import pytest

from chatbot.models.prices import format_cost
from tests.support.apps import App, new_id, until
from tests.support.engines import Plain, catalogue, routed
from tests.support.pages import expect, visiting
from tests.support.people import client
from tests.support.standin import DEFAULT_TEXT, Reply, StandIn

HOSTILE = "<img src=x onerror=alert(1)>*a*"
KEY = "sk-typed-on-the-page"


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    rows = [routed(f"maker/model-{number}") for number in range(500)]
    rows += [routed("dear-one", "0.001", "0.002", 32_000), routed("tiny-one", window=512), routed(HOSTILE)]
    with StandIn() as server, Plain(*rows) as router:
        own = catalogue(folder, router=router)
        with App(folder, server, catalogue=own, HF_HUB_OFFLINE="1") as running:
            running.server, running.router = server, router
            yield running
    assert "Traceback" not in running.log, running.log


def test_the_picker_finds_prices_and_chooses_among_hundreds(browser, app):
    until(lambda: len(app.call("models")) == 504)
    assert app.call("models")[0] == {
        "name": "qwen-plus",
        "window": 997_952,
        "input_price": 0.8,
        "output_price": 2,
        "currency": "CNY",
    }
    with visiting(browser, app) as page:
        page.say("Hello")
        page.tab.locator("#model").click()
        rows = page.panel.locator(".mc-model")
        expect(rows).to_have_count(30)
        rows.filter(has_text="maker/model-0@router").click()
        expect(page.tab.locator("#model")).to_have_text("model-0@router")
        page.panel.locator("[name=model_search]").fill("ONE router")
        expect(rows).to_have_count(3)
        tokens = page.priced("word " * 1000)
        expect(rows.first.locator(".mc-model-cost")).to_have_text(
            "≈" + format_cost(Decimal(tokens) / 1000, "USD")
        )
        expect(rows.first).to_contain_text("32k window")
        expect(rows.nth(1)).to_contain_text("does not fit")
        expect(page.panel).to_contain_text("from a reseller's list")
        rows.last.click()
        expect(page.tab.locator("#model")).to_have_text(f"{HOSTILE}@router")
        page.say("Again")
        assert app.router.requests[-1].body["model"] == HOSTILE
        expect(page.chat.locator(".mc-reply-model")).to_have_text(["qwen-plus", f"{HOSTILE}@router"])
        page.same_after_reload()
        assert {"qwen-plus", f"{HOSTILE}@router"} <= {cell for row in page.rows() for cell in row}


def test_a_default_that_has_gone_is_replaced_in_one_click(browser, app):
    app.server.script(Reply(status=404, code="model_not_found", message="Model not exist."))
    with visiting(browser, app) as page:
        page.say("Hello")
        expect(page.tab.locator("#top")).to_contain_text("no longer has qwen-plus")
        page.button("Switch to qwen3.7-plus (¥2 in, ¥8 out per million tokens)").click()
        page.shows(DEFAULT_TEXT)
        assert app.server.requests[-1].body["model"] == "qwen3.7-plus"


def test_the_draft_is_priced_anew_when_its_server_is_removed(browser, server, tmp_path):
    with Plain("house") as house, App(tmp_path, server) as app, visiting(browser, app) as page:
        page.tab.locator("#model").click()
        page.button("Connect a server").click()
        page.panel.locator("select").select_option("other")
        page.panel.locator("[name=base_url]").fill(house.url)
        page.button("Test and save").click()
        expect(page.tab.locator("#model")).to_have_text("house@local")
        page.button("Connect a server").click()
        page.priced("Hello")
        expect(page.draft).to_contain_text("price unknown")
        page.button("Remove").click()
        expect(page.draft).to_contain_text("¥")


def test_a_new_user_is_led_to_connect_and_the_form_goes_once_others_can_reach_the_app(browser, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": tmp_path / "hub"}
    with Plain("house", key=KEY) as server, App(tmp_path, **offline) as app, visiting(browser, app) as page:
        page.allow("400")
        page.button("Connect Qwen or another server").click()
        form = page.panel.locator("#connect")
        expect(form.locator("[name=base_url]")).to_be_hidden()
        form.locator("select").select_option("other")
        form.locator("[name=base_url]").fill(server.url)
        for key in ("wrong", KEY):
            form.locator("[name=api_key]").fill(key)
            page.button("Test and save").click()
            if key != KEY:
                expect(form.locator("output")).to_contain_text("refused the API key")
        expect(page.tab.locator("#model")).to_have_text("house@local")
        page.say("Hello")
        page.shows(DEFAULT_TEXT)
        page.button("Connect a server").click()
        expect(page.panel).to_contain_text(server.url)
        kept = page.tab.evaluate("JSON.stringify([{...localStorage}, {...sessionStorage}])")
        assert KEY not in page.tab.content() + kept + app.log + form.locator("[name=api_key]").input_value()

        headers = {"X-Forwarded-For": "192.0.2.7", "X-Session": new_id(), "X-Visitor": new_id()}
        given = {"address": server.url, "key": KEY, "model": ""}
        with client(app, headers) as http:
            assert http.post("/page/connect", json=given).status_code == 404
        page.load().tab.locator("#model").click()
        expect(page.panel).to_have_attribute("data-panel", "models")
        expect(page.button("Connect a server")).to_have_count(0)
