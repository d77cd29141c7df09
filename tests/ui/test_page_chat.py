"""Sending, streaming, stopping and scrolling, in the browser."""

import re
import threading
from dataclasses import replace

import pytest

from tests.support.apps import until
from tests.support.pages import PHONE, expect, held, sent, serving, turns, visiting
from tests.support.standin import DEFAULT_TEXT, Reply, paced

app, model, page = serving()

NUMBERS = " ".join(f"n{number}" for number in range(1, 101))


def test_the_badge_moves_before_and_during_the_reply(page, model):
    expect(page.badge).to_have_text("--")
    reply, go_on = held("word " * 1500, 0, stall_after=1300)
    model.script(reply)
    page.send("Hello")
    asked = until(lambda: model.requests)[0].input_tokens
    expect(page.badge).to_have_text(str(asked))
    expect(page.box).to_have_value("")
    go_on.set()
    expect(page.badge).to_have_text("1.3k")
    page.tab.click("#stop")
    page.idle()
    expect(page.badge).to_have_attribute("title", f"{page.context:,} tokens")


def test_the_table_lists_each_call_newest_first(page, model):
    page.say("My name is Sam")
    page.load()
    page.box.fill("Who am I?")
    page.tab.dblclick("#send")
    until(lambda: [row[-1] for row in page.rows()] == ["billed"] * 2)
    assert "My name is Sam" in sent(model)
    first, second = model.requests
    assert [row[:4] + row[5:] for row in page.rows()] == [
        ["2", str(second.input_tokens), str(second.output_tokens), str(model.billed), "billed"],
        ["1", str(first.input_tokens), str(first.output_tokens), str(first.input_tokens + 6), "billed"],
    ]
    expect(page.total).to_have_text(str(model.billed))
    expect(page.tab.locator("[data-figure=turn]")).to_have_text(f"{second.input_tokens} in · 6 out")
    expect(page.tab.locator(".mc-plot rect")).to_have_count(2)
    page.button("Show details").click()
    expect(page.tab.locator("#usage-table")).to_contain_text("Predicted input")
    assert page.rows()[0][6:10] == ["reply", "–", "–", str(second.input_tokens)]
    page.button("Hide details").click()
    expect(page.button("Show details")).to_be_visible()
    page.same_after_reload()


def test_stop_keeps_and_marks_the_partial_reply(page, model):
    model.script(Reply("one two three four", stall_after=3))
    page.send("Count")
    page.shows("one two three")
    page.tab.click("#stop")
    page.shows("Stopped")
    until(lambda: model.requests[0].disconnected)
    page.same_after_reload()
    assert [row[2::3] for row in page.rows()] == [["3", "counted"]]


def test_clear_in_mid_stream_leaves_nothing(page, model, app):
    model.responder = lambda body: replace(paced(2000, 200), stall_after=1999)
    for _ in range(8):
        old = page.session
        page.send("Go on")
        page.shows("FIRST the")
        page.tab.click("#clear")
        expect(page.tray).not_to_have_attribute("data-session", old)
        until(lambda: model.requests[-1].disconnected)
        assert page.priced("x") < 30  # a round trip later, no late frame has brought the old chat back
        assert (page.questions.count(), page.rows(), page.badge.inner_text()) == (0, [], "--")
        assert len(app.call("history", old)) == 2
    page.same_after_reload()
    expect(page.total).to_have_text("0")


def test_a_refresh_rejoins_the_reply(page, model):
    reply, go_on = held(NUMBERS, 30, pace=0.005)
    model.script(reply)
    page.send("Count")
    page.shows("n30")
    page.load()
    page.shows("n30")
    expect(page.tab.locator("#stop")).to_be_visible()
    go_on.set()
    page.shows("n100")
    page.same_after_reload()
    assert re.findall(r"n\d+", page.chat.inner_text()) == NUMBERS.split()
    assert len(page.rows()) == len(model.requests) == 1


def test_two_profiles_share_nothing(page, model, browser, app):
    page.open("settings")
    with page.changing():
        page.set("system_prompt", "Be a pirate.")
    model.script(Reply("Arr matey", stall_after=1))
    page.send("My treasure")
    page.shows("Arr")
    with visiting(browser, app) as other:
        expect(other.total).to_have_text("0")
        other.say("Hi")
        assert sent(model) == ["You are a helpful assistant.", "Hi"]
        other.open("history")
        expect(other.panel.locator(".mc-item")).to_have_count(1)
        assert "treasure" not in other.tab.content()
    page.tab.click("#stop")


def test_a_long_chat_opens_at_its_end_and_earlier_turns_keep_the_place(page):
    page.start_from(turns(29, 30))
    page.say("Question 30.")
    page.same_after_reload()
    expect(page.chat.get_by_text(DEFAULT_TEXT)).to_be_in_viewport()
    page.log.hover()
    page.tab.mouse.wheel(0, -10_000)
    until(lambda: page.log.evaluate("(log) => log.scrollTop") == 0)
    anchor = page.chat.get_by_text("Answer 26.")
    place = anchor.bounding_box()["y"]
    page.button("Show earlier messages").click()
    page.shows("Question 6.")
    until(lambda: abs(anchor.bounding_box()["y"] - place) < 3)


def test_a_stream_is_followed_unless_the_reader_scrolls_up(page, model):
    reply, go_on = held("".join(f"Line {number}.\n\n" for number in range(150)), 120, pace=0.004)
    model.script(reply)
    page.send("Write")
    expect(page.chat.get_by_text("Line 59.")).to_be_in_viewport()
    page.log.hover()
    page.tab.mouse.wheel(0, -400)
    until(lambda: page.from_end() >= 399)
    place = page.chat.get_by_text("Line 40.").bounding_box()["y"]
    go_on.set()
    page.shows("Line 149.")
    page.idle()
    assert page.chat.get_by_text("Line 40.").bounding_box()["y"] == place
    page.say("More")
    expect(page.chat.get_by_text(DEFAULT_TEXT)).to_be_in_viewport()


def test_typing_and_enter_during_a_stream_lose_nothing(page, model):
    go_on = threading.Event()
    model.script(replace(paced(4000, 100), gate=(3000, go_on), stall_after=3999))
    page.send("Go")
    page.shows("FIRST the")
    page.box.press_sequentially("my next question", delay=15)
    page.box.press("Enter")
    expect(page.notice).to_contain_text("still running")
    length = len(page.chat.inner_text())
    go_on.set()
    until(lambda: len(page.chat.inner_text()) > length)
    page.tab.click("#stop")
    page.idle()
    expect(page.box).to_have_value("my next question")
    page.box.press("Enter")
    page.shows(DEFAULT_TEXT)
    assert sent(model)[-1] == "my next question"


def test_the_busy_notice_goes_with_the_reply(page, model):
    reply, go_on = held("one two", 1)
    model.script(reply)
    page.send("Go")
    page.submit("Next")
    expect(page.notice).to_be_visible()
    go_on.set()
    expect(page.notice).to_have_count(0)
    expect(page.box).to_have_value("Next")


def test_a_double_enter_sends_once(page, model):
    reply, go_on = held(DEFAULT_TEXT, 0)
    model.script(reply)
    page.submit("Once")
    page.box.press("Enter")
    go_on.set()
    page.shows(DEFAULT_TEXT)
    page.say("Twice")
    assert sent(model)[1:] == ["Once", DEFAULT_TEXT, "Twice"]


def test_enter_that_confirms_a_candidate_sends_nothing(page, model):
    keys = page.tab.context.new_cdp_session(page.tab)
    page.box.focus()
    keys.send("Input.imeSetComposition", {"text": "nihao", "selectionStart": 5, "selectionEnd": 5})
    keys.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 229})
    keys.send("Input.insertText", {"text": "你好"})
    keys.send("Input.dispatchKeyEvent", {"type": "keyUp", "key": "Enter", "windowsVirtualKeyCode": 13})
    page.box.press("Shift+Enter")
    page.tab.keyboard.insert_text("世界")
    page.box.press("Enter")
    page.shows(DEFAULT_TEXT)
    assert sent(model)[1:] == ["你好\n世界"]


def test_every_character_shows_from_either_role(page, model):
    text = "**$1.50** now, $2 later\n\nList<String>\n\n3~5天，7~9天\n\n角\\(\\angle A\\)是直角"
    model.script(Reply(text))
    page.say(text)
    for row in (page.questions, page.chat.locator(".bot-row")):
        for shown in ("$1.50 now, $2 later", "List<String>", "3~5天，7~9天", "是直角"):
            expect(row).to_contain_text(shown)
        expect(row.locator(".katex annotation")).to_have_text([r"\angle A"])


def test_a_reply_cannot_load_forge_or_cover(page, model, app):
    text = (
        f'![a]({app.url}/picture.png) <img src="{app.url}/picture.png">\n\n'
        '<button data-act="clear" class="mc-do-clear-0">Go</button><form data-submit="options"></form>\n\n'
        '<div style="position:fixed;inset:0" id="send">cover</div><style>body{display:none}</style>\n\n'
        r"\(\htmlData{act=clear}{x} \smash{\rlap{\kern-50em\rule[-50em]{200em}{100em}}}\)"
    )
    model.script(Reply(text, reasoning=text))
    page.say(text)
    page.unfold("Reasoning")
    expect(page.chat.get_by_text("cover</div>")).to_have_count(3)
    assert page.log.locator("img, form, style, #send, [data-act], .mc-do-clear-0").count() == 0
    page.tab.click("#clear")  # a click waits until nothing lies over its target
    expect(page.questions).to_have_count(0)


def test_reasoning_is_folded_and_switched(page, model):
    page.say("Plain")
    assert not model.requests[-1].body.get("enable_thinking")
    switch = page.tab.get_by_role("switch", name="Thinking")
    switch.click()
    expect(switch).to_be_checked()
    model.script(Reply("Five", reasoning="pondering " * 60))
    page.say("Think")
    assert model.requests[-1].body["enable_thinking"]
    assert int(page.rows()[0][2]) > 60
    page.same_after_reload()
    expect(switch).to_be_checked()
    assert "pondering" not in page.chat.inner_text()
    expect(page.unfold("Reasoning")).to_contain_text("pondering")


def test_an_example_is_sent(page, model):
    page.box.fill("my draft")
    page.chat.get_by_text("reverses a string").click()
    page.shows(DEFAULT_TEXT)
    assert sent(model)[-1] == "Write a Python function that reverses a string."
    expect(page.box).to_have_value("my draft")


def test_the_language_is_the_browsers_until_one_is_chosen(browser, app, model):
    with visiting(browser, app, locale="zh-CN") as page:
        expect(page.tab.locator("#send")).to_have_text("发送")
        page.chat.get_by_text("我叫瑶瑶").click()
        page.shows(DEFAULT_TEXT)
        expect(page.tab.locator("#usage-table")).to_contain_text("账单")
        page.box.fill("草稿")
        page.button("English").click()
        expect(page.tab.locator("#send")).to_have_text("Send")
        expect(page.draft).to_contain_text("Next request")
        expect(page.box).to_have_value("草稿")
        page.shows(DEFAULT_TEXT)
        page.same_after_reload()
        expect(page.tab.locator("html")).to_have_attribute("lang", "en")


def test_an_error_is_one_sentence_and_offers_retry(page, model):
    model.script(Reply(status=401, code="invalid_api_key", message="Incorrect key sk-test-key"))
    page.say("Hello")
    expect(page.notice).to_have_text(re.compile(r"^The model service refused the API key[^.]*\.$"))
    assert "sk-test-key" not in page.tab.content()
    expect(page.questions.get_by_text("Failed")).to_be_in_viewport(ratio=1)
    page.button("Try again").click()
    page.shows(DEFAULT_TEXT)
    expect(page.notice).to_have_count(0)
    assert sent(model)[1:] == ["Hello"]
    page.same_after_reload()


def test_copy_gives_the_text_as_written(page, model):
    page.tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
    model.script(Reply("**Bold** <b>"))
    page.say("Hi")
    page.shows("Bold")
    page.button("Copy").last.click()
    until(lambda: page.tab.evaluate("navigator.clipboard.readText()") == "**Bold** <b>")


@pytest.mark.parametrize("phone", [False, True])
def test_the_first_screen_holds_the_main_controls(browser, app, model, phone):
    with visiting(browser, app, **({"viewport": PHONE, "color_scheme": "dark"} if phone else {})) as page:
        model.script(Reply("wide" * 200 + "\n\n```\n" + "code " * 200 + "\n```"))
        page.say("A question that fits on one line")
        assert page.chat.get_by_text("A question that").bounding_box()["height"] < 40
        for name in ("context-badge", "message", "send", "clear", "draft-cost"):
            expect(page.tab.locator(f"#{name}")).to_be_in_viewport(ratio=0.99)
        width, height = page.tab.evaluate(
            "(({scrollWidth, scrollHeight}) => [scrollWidth - innerWidth, scrollHeight - innerHeight])"
            "(document.documentElement)"
        )
        assert width <= 0 and (phone or height <= 0)
        assert (page.badge.bounding_box()["y"] < page.chat.bounding_box()["y"]) == phone
        page.tab.click(".mc-chip")
        expect(page.panel.locator(".mc-model").first).to_be_in_viewport()


def test_controls_are_named_and_show_their_focus(page):
    page.say("Hi")
    for panel in ("usage", "memory", "history", "settings"):
        page.open(panel)
        tree = page.tab.locator("body").aria_snapshot()
        assert not re.findall(r"- (?:button|textbox|searchbox|combobox|checkbox|switch)(?::.*)?$", tree, re.M)
    page.box.focus()
    for _ in range(12):
        page.tab.keyboard.press("Tab")
        expect(page.tab.locator(":focus")).to_have_css("outline-style", "solid")


def test_earlier_messages_keep_the_place_while_a_reply_grows(page, model):
    page.start_from(turns(29, 30))
    reply, go_on = held("".join(f"Line {number}.\n\n" for number in range(60)), 4)
    model.script(reply)
    page.send("Write")
    page.shows("Line 1.")
    page.log.hover()
    page.tab.mouse.wheel(0, -10_000)
    until(lambda: page.log.evaluate("(log) => log.scrollTop") == 0)
    anchor = page.chat.get_by_text("Answer 26.")
    place = anchor.bounding_box()["y"]
    page.button("Show earlier messages").click()
    page.shows("Question 6.")
    go_on.set()
    page.shows("Line 59.")
    page.idle()
    until(lambda: abs(anchor.bounding_box()["y"] - place) < 3)


def test_an_old_turn_can_be_brought_into_view(page):
    page.start_from(turns(60, 30))
    page.tab.evaluate("meteredChat.run('reveal', '12')")
    expect(page.chat.get_by_text("Question 12.")).to_be_in_viewport()


def test_a_phone_has_a_one_line_meter_and_shows_the_chat_that_is_opened(browser, app, model):
    with visiting(browser, app, viewport=PHONE) as page:
        page.say("Tea")
        assert page.tab.locator("#meter").bounding_box()["height"] < 50
        expect(page.total).to_be_in_viewport()
        page.tab.click("#clear")
        page.open("history")
        page.panel.get_by_text("Tea").click()
        expect(page.questions).to_be_in_viewport(ratio=0.99)


@pytest.mark.parametrize(("width", "height"), [(844, 390), (667, 375)])
def test_a_phone_on_its_side_shows_the_box(browser, app, model, width, height):
    with visiting(browser, app, viewport={"width": width, "height": height}) as page:
        page.say("Tea")
        assert page.tab.evaluate("scrollY") == 0
        for name in ("context-badge", "message", "send", "clear"):
            expect(page.tab.locator(f"#{name}")).to_be_in_viewport(ratio=0.99)
        assert page.chat.bounding_box()["height"] > 140
