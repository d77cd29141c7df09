"""Compaction, recall, tools and the price of a draft, in the browser."""

import json
import re

from tests.support.apps import until
from tests.support.pages import SUMMARY, expect, held, is_summary, sent, serving, turns
from tests.support.standin import DEFAULT_TEXT, Reply

app, model, page = serving(context_window_tokens=4096)

FACT = [{"role": "user", "content": "My locker code is 7391."}, {"role": "assistant", "content": "Noted."}]


def compact(page):
    page.open("memory")
    page.button("Compact now").click()
    expect(page.panel.locator("textarea")).to_have_value(SUMMARY)
    page.idle()


def parts(page):
    return {
        part.get_attribute("data-part"): int(part.inner_text().replace(",", ""))
        for part in page.panel.locator("[data-part]").all()
    }


def test_a_compaction_is_foretold_shown_and_priced(page, model):
    page.start_from(turns(15, 100))
    page.open("memory")
    trigger = int(page.panel.locator("[data-next]").get_attribute("data-next"))
    assert page.priced("Next") >= trigger == round(4096 * 0.72)
    expect(page.warning).to_contain_text("Sending will compact the conversation first. The summary reads")
    before = page.context
    summary, go_on = held(SUMMARY, 1)
    model.script(summary)
    page.send("Next")
    expect(page.tray).to_contain_text("Compacting")
    assert page.context >= before
    go_on.set()
    page.shows(DEFAULT_TEXT)
    page.same_after_reload()
    assert page.context < before / 2
    marker = page.unfold(re.compile(r"\d+ turns summarised: 3\.\dk → [\d.]+k?"))
    spent = sum(r.input_tokens + r.output_tokens for r in model.requests if is_summary(r.body))
    expect(marker).to_contain_text(f"It cost {spent:,} tokens (¥")
    expect(marker).to_contain_text(re.compile(r"It saves [\d,]+ tokens a turn\. It pays off at turn 17\."))
    expect(marker).to_contain_text(SUMMARY)
    assert page.rows()[1][0] == "16 · summary"
    expect(page.total).to_have_text(f"{model.billed:,}")


def test_the_summary_can_be_read_edited_and_undone(page, model):
    page.start_from(turns(6, 100))
    whole = page.context
    compact(page)
    assert sum(parts(page).values()) == page.context < whole
    assert parts(page)["summary"] > 0
    page.panel.locator("textarea").fill("Sam likes <b>tea</b>.")
    page.button("Save summary").click()
    page.shows("Summary edited")
    assert "Sam likes <b>tea</b>." in json.dumps(exact_request(page))
    page.button("Undo summary").click()
    expect(page.panel.locator("textarea")).to_have_value(SUMMARY)
    page.button("Undo summary").click()
    expect(page.badge).to_have_attribute("data-tokens", str(whole))
    page.same_after_reload()


def exact_request(page, holding="messages"):
    page.button("Show the exact request").click()
    expect(page.panel.locator("pre")).to_contain_text(holding)
    return json.loads(page.panel.locator("pre").inner_text())


def test_a_compaction_that_cannot_be_done_says_why(page, model):
    page.open("memory")
    page.button("Compact now").click()
    expect(page.notice).to_contain_text("nothing to compact")
    page.start_from(turns(6, 100))
    before = page.context
    model.script(Reply(""))
    page.button("Compact now").click()
    expect(page.notice).to_contain_text("empty summary")
    page.shows("No usable summary")
    assert page.context == before


def test_the_draft_and_the_exact_request_are_what_is_sent(page, model):
    page.start_from(FACT + turns(6, 100))
    compact(page)
    page.choose("attach", "note.txt", "A short note.")
    expect(page.tray).to_contain_text("note.txt")
    exact_request(page)
    assert "7391" not in page.panel.locator("pre").inner_text()
    tokens = page.priced("What is my locker code?")
    expect(page.draft).to_contain_text(f"{tokens:,} input tokens · ¥0.000")
    expect(page.panel.locator("pre")).to_contain_text("7391")
    shown = json.loads(page.panel.locator("pre").inner_text())
    page.say("What is my locker code?")
    assert model.requests[-1].input_tokens == tokens
    assert model.requests[-1].body["messages"] == shown["messages"]
    page.same_after_reload()
    expect(page.unfold(re.compile(r"Recalled from earlier: \d+ tokens"))).to_contain_text("7391")


def test_a_pinned_message_is_always_sent(page, model):
    page.start_from(FACT + turns(5, 150))
    page.button("Pin: always send this message").first.click()
    compact(page)
    expect(page.panel).to_contain_text("#1 My locker code is 7391.")
    page.say("Hello")
    assert "7391" in "".join(sent(model))
    page.button("Unpin", page.panel).click()
    expect(page.panel).to_contain_text("Pin a message")
    page.say("Hello")
    assert "7391" not in "".join(sent(model))


def test_a_pin_that_cannot_fit_is_refused(page):
    page.start_from(turns(1, 1900))
    expect(page.draft).to_contain_text("Next request")
    expect(page.warning).not_to_contain_text("shorten")
    page.button("Pin: always send this message").last.click()
    expect(page.notice).to_contain_text("Pinned messages would take")


def test_a_refused_paste_stays_in_the_box(page, model):
    paste = "word " * 5000
    page.priced(paste)
    expect(page.warning).to_contain_text("4,096-token window")
    page.box.press("Enter")
    expect(page.notice).to_contain_text(re.compile(r"needs 5,0\d\d tokens, but only 3,584 fit"))
    expect(page.box).to_have_value(paste)
    page.say("hi")
    assert [len(model.requests), *sent(model)[1:]] == [1, "hi"]
    expect(page.notice).to_have_count(0)


def test_tool_calls_show_folded_with_their_results(page, model):
    page.open("settings")
    with page.changing():
        page.panel.get_by_label("Tools").check()
    schemas = int(re.search(r"schemas add (\d+) tokens", page.panel.inner_text())[1])
    model.script(Reply(tool_calls=[("calculator", '{"expression": "1234 * 2"}')]), Reply("Done."))
    page.say("Double 1234")
    page.open("memory")
    assert parts(page)["tools"] == schemas
    page.same_after_reload()
    assert "2468" not in page.chat.inner_text()
    expect(page.unfold("Tool: calculator")).to_contain_text("2468")
    until(lambda: len(page.rows()) == 2)
