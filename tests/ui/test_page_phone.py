"""On a narrow screen nothing is cut off or laid over something else."""

from itertools import pairwise

from tests.support.apps import App
from tests.support.pages import PHONE, expect, serving, visiting
from tests.support.people import Owner

LONG = "qwen3.7-plus-2026-05-26"

app, model, _ = serving(
    public="true", model=LONG, models="qwen-plus", owner_password="mine", visitor_daily_cost="2 CNY"
)


def overflows(part):
    return part.evaluate("(part) => part.scrollWidth > part.clientWidth")


def test_a_long_model_name_leaves_the_title_whole_and_each_budget_has_a_line(browser, app, model):
    with visiting(browser, app, viewport=PHONE, locale="zh-CN") as page:
        assert not overflows(page.tab.locator("#top h1"))
        for name in ("left", "left-day"):
            line = page.tab.locator(f"[data-figure={name}]").locator("..")
            assert line.bounding_box()["height"] < 25


def test_choosing_a_model_leads_back_to_the_chat(browser, app, model):
    with visiting(browser, app, viewport=PHONE) as page:
        page.tab.locator("#model").click()
        expect(page.tab.locator("#model")).not_to_be_in_viewport()
        page.panel.locator(".mc-model", has_text="qwen-plus").click()
        expect(page.tab.locator("#model")).to_have_text("qwen-plus")
        expect(page.tab.locator("#model")).to_be_in_viewport()


def test_the_owner_sees_what_each_model_cost_without_scrolling_sideways(browser, app, model):
    with visiting(browser, app, viewport=PHONE) as page:
        page.say("Hello")
    with visiting(browser, app, load=False, viewport=PHONE) as page:
        page.tab.goto(f"{app.url}/owner#{Owner(app, 'mine').headers['X-Pass']}")
        table = page.tab.locator("#models .wide")
        expect(table).to_contain_text(LONG)
        assert not overflows(table)


def test_sending_after_a_look_at_the_panel_leads_back_to_the_chat(browser, app, model):
    with visiting(browser, app, viewport=PHONE) as page:
        page.open("settings")
        expect(page.badge).not_to_be_in_viewport()
        page.say("Hello")
        for part in (page.badge, page.questions, page.box):
            expect(part).to_be_in_viewport()


def test_the_exact_request_comes_into_view_as_it_opens(browser, app, model):
    with visiting(browser, app, viewport=PHONE) as page:
        page.open("memory")
        page.button("Show the exact request").click()
        expect(page.panel.locator("pre")).to_contain_text("messages")
        expect(page.panel.locator("pre")).to_be_in_viewport(ratio=0.9)


def test_a_panel_that_is_already_open_below_the_screen_comes_up_when_asked_for(browser, app, model):
    with visiting(browser, app, viewport=PHONE) as page:
        page.open("usage")
        expect(page.panel).to_be_in_viewport(ratio=0.9)
        for _ in range(2):
            page.tab.locator("#model").click()
            choice = page.panel.locator(".mc-model", has_text="qwen-plus")
            expect(choice).to_be_in_viewport()
            choice.click()
            expect(page.tab.locator("#model")).to_be_in_viewport()


def test_the_tabs_keep_apart_on_the_narrowest_phone(browser, app, model):
    with visiting(browser, app, viewport={"width": 320, "height": 568}) as page:
        words = page.tab.locator("[role=tab]").evaluate_all(
            """(tabs) => tabs.map((tab) => {
                const range = new Range();
                range.selectNodeContents(tab);
                return range.getBoundingClientRect().toJSON();
            })"""
        )
        assert min(after["left"] - before["right"] for before, after in pairwise(words)) >= 4


def test_what_connect_answers_comes_into_view(browser, server, tmp_path):
    with App(tmp_path, server) as own, visiting(browser, own, viewport=PHONE) as page:
        page.allow("400")
        page.tab.locator("#model").click()
        page.button("Connect a server").click()
        page.panel.locator("select").select_option("other")
        page.panel.locator("[name=base_url]").fill("no address")
        page.button("Test and save").evaluate("(button) => button.scrollIntoView(false)")
        page.button("Test and save").click()
        expect(page.panel.locator("output")).to_contain_text("must start with")
        expect(page.panel.locator("output")).to_be_in_viewport(ratio=0.9)
