"""axe-core finds nothing in the model picker, Connect, the dialogs or the owner's page."""

import pytest

from tests.support.accessibility import faults
from tests.support.documents import picture
from tests.support.pages import DESKTOP, PHONE, expect, serving, visiting
from tests.support.people import Owner

app, model, _ = serving()
public_app, _, _ = serving(
    public="true", password="sesame", username="class", owner_password="mine", daily_cost="5 CNY"
)

TALL = 2400  # axe judges only what is in view, so everything is


@pytest.fixture(
    params=[("light", DESKTOP, "en-US"), ("dark", DESKTOP, "en-US"), ("light", PHONE, "zh-CN")],
    ids=["light", "dark", "phone"],
)
def looks(request):
    scheme, viewport, locale = request.param
    size = viewport | {"height": TALL}
    return {"color_scheme": scheme, "viewport": size, "locale": locale, "reduced_motion": "reduce"}


def passes(page, part):
    """Once `part` shows. Its own contrast must be among what was judged."""
    part = page.tab.locator(part).first
    expect(part).to_be_in_viewport()
    page.tab.mouse.move(0, 0)
    page.tab.evaluate("Promise.allSettled(document.getAnimations().map((each) => each.finished))")
    judged = set()
    found = faults(page, judged)
    assert not found, "\n".join(sorted(found))
    opening = part.evaluate("(part) => part.outerHTML").partition(">")[0]
    assert any(html.startswith(opening) for html in judged), opening


def at_the_door(page, link):
    """The door can open before Gradio has drawn its page and applied the theme."""
    page.allow("status of 40[01]")
    page.tab.goto(link)
    expect(page.box).to_be_attached()


def test_the_picker_and_connect_pass(browser, app, model, looks):
    with visiting(browser, app, **looks) as page:
        page.priced("Hello")
        page.tab.locator("#model").click()
        passes(page, ".mc-model[aria-current=true] .mc-model-cost:not(:empty)")
        page.allow("status of 400")
        page.panel.locator("[data-value=connect]").click()
        passes(page, "#connect .mc-for-dashscope")
        page.panel.locator("select").select_option("other")
        page.panel.locator("#connect button").click()
        passes(page, "#connect[aria-busy=false] output")


def test_an_opened_file_and_image_pass(browser, app, model, looks):
    with visiting(browser, app, **looks) as page:
        page.choose("attach", "menu.txt", "红烧肉，三十八元。".encode("gbk"))
        page.tray.locator(".mc-file-name").click()
        passes(page, "#file-view .mc-warning")
        page.tab.keyboard.press("Escape")
        page.choose("attach", "dot.png", picture())
        passes(page, ".mc-unseen .mc-warning")
        page.tray.locator(".mc-thumb").click()
        expect(page.tab.locator("#file-view img")).to_be_visible()
        assert not faults(page, set())


def test_the_sign_in_and_the_link_to_another_device_pass(browser, public_app, looks):
    with visiting(browser, public_app, load=False, **looks) as page:
        at_the_door(page, public_app.url)
        page.tab.locator("#door [name=username]").fill("class")
        password = page.tab.locator("#door [name=password]")
        password.fill("wrong")
        password.press("Enter")
        passes(page, "#door .mc-fault")
        password.fill("sesame")
        password.press("Enter")
        page.open("history")
        page.panel.locator("[data-act=carry]").click()
        passes(page, "#carry .mc-main")
        link = page.tab.locator("#carry input").input_value()
    with visiting(browser, public_app, load=False, **looks) as page:
        at_the_door(page, link)
        passes(page, "#door [data-door=arrive]")


def test_the_owners_page_passes(browser, public_app, looks, request):
    name = request.node.callspec.id
    owner = Owner(public_app, "mine")
    with visiting(browser, public_app, load=False, **looks) as page:
        page.allow("status of 401")
        page.tab.goto(owner.link_for(name, "2 CNY"))
        expect(page.badge).to_be_visible()
        page.say("Hello")
    owner.act("pause", owner.id_of(name)).raise_for_status()
    with visiting(browser, public_app, load=False, **looks) as page:
        page.allow("status of 40[01]")
        page.tab.goto(f"{public_app.url}/owner")
        password = page.tab.locator("#sign-in input")
        password.fill("wrong")
        password.press("Enter")
        passes(page, "#fault")
        password.fill("mine")
        password.press("Enter")
        page.tab.locator("#invite textarea").fill(f"Friend of {name}")
        page.tab.locator("#invite button").click()
        expect(page.tab.locator("#people")).to_contain_text(f"Friend of {name}")
        page.tab.locator("summary", has=page.tab.get_by_text(name, exact=True)).click()
        passes(page, "details[open] .tag.low")


def test_a_closed_app_offers_no_way_on_to_someone_without_a_link(browser, public_app, looks):
    owner = Owner(public_app, "mine")
    owner.act("close").raise_for_status()
    try:
        with visiting(browser, public_app, load=False, **looks) as page:
            at_the_door(page, public_app.url)
            passes(page, "#door h2")
            expect(page.tab.locator("#door button")).to_have_count(0)
    finally:
        owner.act("open").raise_for_status()
