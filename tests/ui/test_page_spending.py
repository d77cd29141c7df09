"""The Spending tab, the monthly budget, and what the meter says of budgets."""

import csv
import io
import threading
from datetime import UTC, datetime, time
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

from tests.support.apps import App
from tests.support.chats import words
from tests.support.engines import Vllm
from tests.support.money import billed
from tests.support.pages import held, serving, visiting

app, model, page = serving()


def cells(page, by):
    return page.tab.locator(f"[data-by={by}] tbody tr").evaluate_all(
        "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
    )


def test_spending_covers_ones_own_chats_in_ones_own_days(browser, app, model, page):
    page.say("Someone else's")
    # Their midnights are at 10:00 and 11:00 UTC, so the one chosen is on another date, and stays on it.
    zone = "Pacific/Kiritimati" if datetime.now(UTC).time() > time(10, 30) else "Pacific/Pago_Pago"
    with visiting(browser, app, timezone_id=zone) as mine:
        model.script(billed(100_000, 10_000, cached=50_000, reasoning=4_000), billed(1_000, 100))
        mine.say("<b>First</b>")
        first = mine.session
        mine.tab.locator("#clear").click()
        expect(mine.tray).not_to_have_attribute("data-session", first)
        mine.say("=Second")
        mine.open("history")
        expect(mine.panel).to_contain_text("¥0.0010")
        mine.open("spending")
        expect(mine.tab.locator("[data-spent=today]")).to_have_text("¥0.129")
        today = datetime.now(ZoneInfo(zone)).date().isoformat()
        assert cells(mine, "day") == [[today, "2", "111,100", "¥0.129"]]
        assert [row[0] for row in cells(mine, "chat")] == ["<b>First</b>", "=Second"]
        assert cells(mine, "kind") == [["Replies", "107,100", "¥0.097"], ["Thinking", "4,000", "¥0.032"]]
        expect(mine.tab.locator("[data-spent=cache]")).to_contain_text("¥0.032")
        with mine.tab.expect_download() as download:
            mine.button("Download CSV").click()
        text = download.value.path().read_text(encoding="utf-8-sig")
        assert mine.tab.evaluate("meteredChat.state().session") not in text  # it would open the chat
        sheet = csv.DictReader(io.StringIO(text))
        assert {(row["day"], row["title"], row["cost"]) for row in sheet} == {
            (today, "<b>First</b>", "0.128"),
            (today, "'=Second", "0.001"),
        }
        mine.tab.fill("[name=last]", "2020-01-31")
        mine.button("Show").click()
        expect(mine.notice).to_contain_text("the earlier one first")
        mine.tab.fill("[name=first]", "2020-01-01")
        mine.button("Show").click()
        expect(mine.panel).to_contain_text("Nothing was spent")
        expect(mine.tab.locator("[data-spent=month]")).to_have_text("¥0.129")


def test_a_monthly_budget_warns_at_four_fifths_and_then_refuses(model, page):
    def save(amount):
        page.tab.fill("[name=monthly_budget]", amount)
        page.button("Save", page.panel).click()

    low, left = page.tab.locator(".mc-budget-low"), page.tab.locator("[data-figure=left-month]")
    page.open("spending")
    save("lots")
    expect(page.notice).to_contain_text("such as 20 CNY")
    save("1,000")
    expect(page.tab.locator("[data-spent=budget]")).to_contain_text("of ¥1,000.00")
    for cost, share in ((799, None), (1, "80%"), (200, "100%")):
        expect(low).to_have_count(int(share == "100%"))
        model.script(billed(10, 10, cost=cost, currency="CNY"))
        page.say("Hello")
        if share:
            expect(low).to_contain_text(f"{share} of the monthly budget")
    expect(left).to_have_text("¥0")
    page.submit("More")
    expect(page.notice).to_contain_text("monthly budget has ¥0 left")
    save("")
    expect(left).to_have_count(0)


def test_the_draft_line_follows_a_running_reply(model, page):
    typed = threading.Event()
    reply, go_on = held("", 1, chunks=[words(300)], ready=lambda _: typed.is_set())
    model.script(reply)
    page.send("Hello")
    assert page.priced("And then?") < 100
    typed.set()
    page.tab.wait_for_function("document.querySelector('#draft-cost [data-tokens]').dataset.tokens > 330")
    expect(page.draft).to_contain_text("so far")
    during = page.draft.get_attribute("data-tokens")
    go_on.set()
    expect(page.draft).not_to_contain_text("so far")
    expect(page.draft).to_have_attribute("data-tokens", during)


def test_a_free_server_is_not_said_to_bill_and_asks_for_no_budget_in_money(browser, tmp_path):
    with (
        Vllm("maker/house", window=4096) as server,
        App(tmp_path, base_url=server.url, HF_HUB_OFFLINE="1") as app,
        visiting(browser, app) as page,
    ):
        expect(page.tab.locator("#model")).to_have_text("house")
        page.say("Hello")
        expect(page.chat.locator(".mc-reply-model")).to_have_text("house")
        expect(page.tab.locator("#usage-table td:nth-child(n + 5)")).to_have_text(["free", "reported"])
        page.open("spending")
        expect(page.tab.locator("[data-spent=today]")).to_have_text("free")
        expect(page.tab.locator("[name=monthly_budget]")).to_have_count(0)
