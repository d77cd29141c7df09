"""What is typed is kept, what is clicked twice happens once, and the focus is never lost."""

from tests.support.apps import until
from tests.support.pages import SUMMARY, expect, held, sent, serving, turns
from tests.support.standin import DEFAULT_TEXT, Reply

app, model, page = serving()


def compact(page):
    page.open("memory")
    with page.changing():
        page.button("Compact now").click()
    expect(page.panel.locator("textarea")).to_have_value(SUMMARY)


def slow_double_click(page, control, between):
    """The second click lands after the page has been redrawn."""
    control.hover()
    for count in (1, 2):
        page.tab.mouse.down(click_count=count)
        page.tab.mouse.up(click_count=count)
        between()


def test_a_double_click_acts_once(page, model):
    page.chat.get_by_text("reverses a string").dblclick()
    page.shows(DEFAULT_TEXT)
    page.say("Second")
    page.say("Third")
    page.button("Undo").dblclick()
    expect(page.box).to_have_value("Third")
    page.open("history")
    expect(page.questions).to_have_count(2)
    expect(page.notice).to_have_count(0)
    assert len(model.requests) == 3


def test_a_double_click_on_undo_summary_undoes_only_the_edit(page, model):
    page.start_from(turns(12, 100))
    compact(page)
    summary = page.panel.locator("textarea")
    summary.fill("Mine.")
    with page.changing():
        page.button("Save summary").click()
    slow_double_click(page, page.button("Undo summary"), lambda: expect(summary).to_have_value(SUMMARY))
    page.say("Next")
    assert SUMMARY in "".join(sent(model))


def test_a_typed_cap_is_saved_before_the_send_that_follows(page, model):
    page.open("settings")
    page.box.fill("word " * 2000)
    page.panel.locator("[name=token_cap]").fill("1,000")
    page.tab.click("#send")
    expect(page.notice).to_contain_text("spending cap")
    assert model.requests == []


def test_a_refused_setting_stays_in_view_and_holds_the_send(page, model):
    page.say("First")
    page.open("settings")
    cap = page.panel.locator("[name=token_cap]")
    page.box.fill("Second")
    cap.fill("lots")
    for go in (lambda: page.tab.click("#send"), lambda: page.button("Retry").click()):
        go()
        expect(page.tray).to_contain_text("a setting was refused")
        expect(page.tab.locator("#panel .mc-notice")).to_contain_text("The token cap must")
        expect(cap).to_have_value("lots")
        expect(cap).to_have_attribute("aria-invalid", "true")
        expect(page.box).to_have_value("Second")
        page.load()
    assert len(model.requests) == 1
    page.open("settings")
    cap.fill("90000")
    page.tab.click("#send")
    expect(page.questions).to_have_count(2)
    expect(page.notice).to_have_count(0)


def test_unsaved_edits_outlive_a_change_of_panel_a_retry_and_a_reload(page, model):
    page.start_from(turns(12, 100))
    compact(page)
    page.say("Last")
    summary = page.panel.locator("textarea")
    summary.fill("Half a summary")
    page.box.fill("my draft")
    page.button("Edit").last.click()
    expect(page.box).to_have_value("Last")
    page.box.fill("Last, edited")
    page.open("usage")
    page.button("Retry").click()
    page.shows("2/2")
    page.idle()
    page.open("settings")
    page.panel.locator("[name=system_prompt]").fill("Be brief.")
    page.load().open("memory")
    expect(summary).to_have_value("Half a summary")
    page.button("Discard the change").click()
    expect(summary).to_have_value(SUMMARY)
    expect(page.box).to_have_value("Last, edited")
    page.say("Last, edited")
    page.shows("3/3")
    assert sent(model)[0].startswith("Be brief.")
    expect(page.box).to_have_value("my draft")


def test_an_edit_that_is_left_behind_stays_in_the_box(page):
    page.say("First")
    page.button("Edit").click()
    expect(page.box).to_have_value("First")
    page.box.fill("First, edited")
    page.tab.click("#clear")
    expect(page.questions).to_have_count(0)
    expect(page.box).to_have_value("First, edited")


def test_escape_cancels_a_rename(page):
    page.say("Tea")
    page.open("history")
    for _ in range(2):
        page.button("Rename").click()
        title = page.panel.locator("[name=title]")
        expect(title).to_have_value("Tea")
        expect(title).to_be_focused()
        page.tab.keyboard.type("Coffee")
        page.tab.keyboard.press("Escape")
        expect(page.panel.locator(".mc-open")).to_contain_text("Tea")


def test_the_focus_returns_to_the_box(page, model):
    model.script(Reply("one two", stall_after=1))
    page.box.fill("Count")
    page.tab.click("#send")
    page.shows("one")
    expect(page.box).to_be_focused()
    page.tab.click("#stop")
    page.shows("Stopped")
    expect(page.box).to_be_focused()
    page.button("Retry").press("Enter")
    page.shows(DEFAULT_TEXT)
    expect(page.box).to_be_focused()


def test_a_question_stopped_before_any_reply_is_marked(page, model):
    reply, go_on = held("one", 0)
    model.script(reply)
    page.send("Never mind")
    until(lambda: model.requests)
    page.tab.click("#stop")
    expect(page.questions).to_contain_text("Stopped")
    go_on.set()
    page.same_after_reload()


def test_an_event_that_is_turned_away_gives_its_reason_and_keeps_the_draft(page, model):
    page.allow("status of 429")
    page.tab.route(
        "**/queue/join*", lambda route: route.fulfill(status=429, json={"detail": "Slow."}), times=1
    )
    page.submit("Hello")
    expect(page.notice).to_have_text("Slow.")
    expect(page.tab.get_by_text("Error", exact=True)).to_have_count(0)
    expect(page.box).to_have_value("Hello")
    page.say("Hello")
    page.shows(DEFAULT_TEXT)


def test_bringing_back_an_undone_turn_takes_its_question_out_of_the_box(page):
    page.say("Hello")
    for typed, left in (("", "my draft"), (" changed", "Hello\nmy draft changed")):
        page.box.fill("my draft")
        page.button("Undo").click()
        expect(page.box).to_have_value("Hello\nmy draft")
        page.box.fill("Hello\nmy draft" + typed)
        with page.changing():
            page.button("Bring back the undone turn").click()
        expect(page.box).to_have_value(left)


def test_the_reply_to_an_edit_of_an_earlier_message_is_followed(page, model):
    # For a moment the chat is shorter than it will be: the long turns are gone, and the early ones not drawn.
    page.start_from(turns(5, 40) + turns(11)[10:] + turns(13, 400)[22:])
    question = page.questions.filter(has_text="Question 6.")
    question.hover()
    page.button("Edit", question).click()
    expect(page.box).to_have_value("Question 6.")
    reply, go_on = held(DEFAULT_TEXT, 0)
    model.script(reply)
    page.send("Something else")
    page.shows("Question 5.")
    go_on.set()
    expect(page.chat.get_by_text(DEFAULT_TEXT)).to_be_in_viewport()
