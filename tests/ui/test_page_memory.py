"""Compaction, recall, tools and the price of a draft, in the browser."""

import json
import re

from tests.support.apps import until
from tests.support.chats import is_summary
from tests.support.pages import SUMMARY, Page, expect, held, sent, serving, turns
from tests.support.standin import Reply

app, model, page = serving(context_window_tokens=4096)

FACT = [{"role": "user", "content": "My locker code is 7391."}, {"role": "assistant", "content": "Noted."}]


def compact(page):
    page.open("memory")
    page.button("Compact now").click()
    expect(page.panel.locator("textarea")).to_have_value(SUMMARY)
    page.idle()


def parts(page):
    shown = page.panel.locator("[data-part]").evaluate_all(
        "(all) => all.map((part) => [part.dataset.part, part.innerText])"
    )
    return {name: int(tokens.replace(",", "")) for name, tokens in shown}


def test_a_compaction_is_foretold_shown_and_priced(page, model):
    page.start_from(turns(15, 100))
    page.open("memory")
    trigger = int(page.panel.locator("[data-next]").get_attribute("data-next"))
    assert page.priced("Next") >= trigger == round(4096 * 0.72)
    expect(page.warning).to_contain_text("summary")
    before = page.context
    summary, go_on = held(SUMMARY, 1)
    model.script(Reply("At once."), summary)
    page.say("Next")
    page.shows("At once.")
    expect(page.panel).to_contain_text("Writing a summary in the background")
    assert page.context >= before
    until(lambda: len(model.requests) == 2)
    page.say("Meanwhile")
    go_on.set()
    page.shows("turns summarised")
    until(lambda: page.context < before / 2)
    page.say("After")
    page.same_after_reload()
    marker = page.unfold(re.compile(r"\d+ turns summarised: 3\.\dk → [\d.]+k?"))
    spent = sum(r.input_tokens + r.output_tokens for r in model.requests if is_summary(r.body))
    expect(marker).to_contain_text(f"It cost {spent:,} tokens (¥")
    expect(marker).to_contain_text(f"The next request was {model.requests[-1].input_tokens:,} tokens")
    expect(marker).to_contain_text(SUMMARY)
    assert "16 · summary" in [row[0] for row in page.rows()]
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
    page.button("Bring back summary").click()
    expect(page.panel.locator("textarea")).to_have_value(SUMMARY)
    page.same_after_reload()


def test_a_save_begun_on_an_older_summary_is_refused_and_kept(page):
    page.start_from(turns(6, 100))
    compact(page)
    page.panel.locator("textarea").fill("From this tab.")
    other = Page(page.tab.context, page.url).load()
    other.open("memory")
    other.panel.locator("textarea").fill("From the other.")
    other.button("Save summary").click()
    other.shows("Summary edited")
    page.button("Save summary").click()
    expect(page.notice).to_be_visible()
    expect(page.panel.locator("textarea")).to_have_value("From this tab.")
    assert "From the other." in json.dumps(exact_request(other))


def test_a_recalled_passage_is_whole_and_marked_and_leads_to_its_turn(page):
    said = "Well. " * 40 + "The <b>lockers</b> use *code* 7391."
    page.start_from([{"role": "user", "content": said, "timestamp": 1715169600}, FACT[1], *turns(40, 10)])
    compact(page)
    expect(page.panel).to_contain_text("Recall goes by words alone")
    page.priced("What is my locker code?")
    until(lambda: parts(page)["recalled"] > 0)
    drafted = parts(page)["recalled"]
    page.say("What is my locker code?")
    fold = page.unfold(f"Recalled from earlier: {drafted} tokens")
    expect(fold).to_contain_text(f"2024-05-08{said}")
    expect(fold.locator("mark")).to_have_text(["lockers", "code"])
    page.button("Turn 1", fold).first.click()
    expect(page.questions.filter(has_text="7391")).to_be_in_viewport()


def test_the_rest_of_an_import_is_offered_and_less_can_be_kept(page, model):
    page.start_from(turns(60, 100))
    page.say("Hello")
    page.open("memory")
    offer = page.button(re.compile("Summarise them too: about ¥"))
    offer.click()
    expect(offer).to_have_count(0)
    until(lambda: "Question 1." in "".join(str(record.body) for record in model.requests))
    page.idle()
    choice = page.panel.get_by_label("Keep word for word")
    expect(choice.locator("option").first).to_contain_text(re.compile(r"2,000 tokens: about ¥[\d.]+ a turn"))
    with page.changing():
        choice.select_option("2000")
    assert int(page.panel.locator("[data-next]").get_attribute("data-next")) < 2900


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
    expect(page.draft).to_contain_text(f"{tokens:,} input tokens · ")
    expect(page.draft).to_contain_text("reply up to ¥")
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
    page.button("#1 My locker code is 7391.").click()
    expect(page.questions.filter(has_text="7391")).to_be_in_viewport()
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


def test_an_opened_fold_is_read_from_its_top(page, model):
    model.script(Reply("Done.", reasoning="A step.\n\n" * 60))
    page.say("Think")
    fold = page.unfold("Reasoning")
    # The page follows its end from a resize, which comes before the second frame.
    until(lambda: fold.bounding_box()["height"] > 1000)
    page.tab.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    expect(fold.locator(".title")).to_be_in_viewport()


def test_a_marker_gives_no_sizes_once_recall_has_outweighed_the_saving(page):
    page.start_from([*FACT, *turns(2, 10)])
    compact(page)
    marker = page.chat.locator(".mc-marker")
    expect(marker).to_contain_text("→")
    page.say("What is my locker code? And Question 1, with its filler?")
    expect(page.unfold("turns summarised")).to_contain_text("the next request was no smaller")
    expect(marker).to_have_text("2 turns summarised")


def test_a_tab_opens_at_its_top_however_far_the_last_was_scrolled(page):
    page.tab.set_viewport_size({"width": 1280, "height": 520})
    page.say("Hello")
    page.open("memory")
    assert page.panel.evaluate("(panel) => (panel.scrollTop = 1000, panel.scrollTop)") > 0
    page.open("spending")
    until(lambda: page.panel.evaluate("(panel) => panel.scrollTop") == 0)
