"""Branches, History, Settings and files, in the browser."""

import csv
import json
import re
from pathlib import Path

import pytest

from tests.support.pages import Page, expect, sent, serving, turns
from tests.support.standin import DEFAULT_TEXT, Reply

app, model, page = serving(models="qwen-plus,qwen3-max,mystery-7b")

REFUSED = "status of 400"


def test_retry_edit_and_undo_are_branches(page, model):
    model.script(Reply("Apple"), Reply("Banana"), Reply("Carrot"))
    page.say("A fruit")
    page.button("Retry").click()
    page.shows("Banana")
    page.shows("2/2")
    page.idle()
    page.box.fill("my draft")
    page.button("Edit").click()
    expect(page.box).to_have_value("A fruit")
    page.button("Cancel").click()
    expect(page.box).to_have_value("my draft")
    page.button("Edit").click()
    expect(page.box).to_have_value("A fruit")
    tokens = page.priced("A vegetable")
    page.say("A vegetable")
    assert (sent(model)[1:], model.requests[-1].input_tokens) == (["A vegetable"], tokens)
    expect(page.box).to_have_value("my draft")
    for step, shown in (
        ("Previous", "Banana"),
        ("Previous", "Apple"),
        ("Next", "Banana"),
        ("Next", "Carrot"),
    ):
        page.button(f"{step} version").click()
        page.shows(shown)
    page.same_after_reload()
    page.button("Undo").click()
    expect(page.box).to_have_value("A vegetable\nmy draft")
    expect(page.questions).to_have_count(0)
    page.button("Bring back the undone turn").click()
    page.shows("Carrot")
    expect(page.total).to_have_text(str(model.billed))
    assert len(page.rows()) == 3


def test_each_tab_comes_back_to_its_own_session(page, app):
    page.say("First tab")
    other = Page(page.tab.context, app.url).load()
    other.shows("First tab")
    other.tab.click("#clear")
    expect(other.questions).to_have_count(0)
    other.say("Second tab")
    page.same_after_reload()
    other.same_after_reload()


def test_history_opens_renames_searches_and_deletes(page, app):
    page.say("我喜欢喝乌龙茶")
    first = page.session
    page.tab.click("#clear")
    expect(page.questions).to_have_count(0)
    page.say("<b>Second</b> chat")
    page.open("history")
    items = page.panel.locator(".mc-item")
    expect(items).to_contain_text(["<b>Second</b> chat", "我喜欢喝乌龙茶"])
    expect(items.first).to_contain_text(re.compile(r"context \d+ · total \d+ · ¥[\d.]+ · \w+"))
    page.button("Rename").last.click()
    expect(page.panel.locator("[name=title]")).to_be_focused()
    page.tab.keyboard.type("Tea")
    page.tab.keyboard.press("Enter")
    expect(items.get_by_text("Tea")).to_be_visible()
    page.panel.get_by_role("searchbox").press_sequentially("乌龙")
    expect(items).to_have_count(1)
    expect(page.panel.get_by_role("searchbox")).to_be_focused()
    items.get_by_text("Tea").click()
    page.shows("我喜欢喝乌龙茶")
    page.same_after_reload()
    page.open("history")
    page.button("Delete", items.filter(has_text="Tea")).click()
    page.button("Delete", items.filter(has_text="Erase “Tea”?")).click()
    expect(items).to_contain_text(["Second"])
    expect(page.questions).to_have_count(0)
    assert app.call("history", first) == []


@pytest.mark.parametrize("where", ["here", "elsewhere"])
def test_settings_outlive_the_deletion_of_the_open_chat(page, app, model, where):
    page.say("Hi")
    first = page.session
    chosen = {"model": "qwen3-max", "token_cap": 300}
    app.call("configure", chosen, first)
    page.load()
    page.open("history")
    if where == "here":
        page.button("Delete").click()
        page.button("Delete", page.panel.locator(".mc-item", has_text="Erase")).click()
    else:
        app.call("delete", first)
        page.open("usage")
    expect(page.questions).to_have_count(0)
    page.load()
    page.say("Again")
    body = model.requests[-1].body
    assert (body["model"], body["max_tokens"] < 300) == ("qwen3-max", True)
    assert app.call("history", first) == []


def test_each_setting_reaches_the_request_and_is_kept(page, model):
    values = {
        "system_prompt": "Be brief.",
        "temperature": "0.3",
        "max_reply_tokens": "77",
        "context_window_tokens": "8000",
        "token_cap": "9000",
        "cost_cap": "1.5",
    }
    page.open("settings")
    for name, value in values.items():  # without waiting, as one tabs through a form
        page.panel.locator(f"[name={name}]").fill(value)
    page.panel.get_by_label("Thinking").check()
    expect(page.tab.locator("#thinking")).to_be_checked()
    expect(page.tab.locator("#meter")).to_contain_text("of 8k")
    page.say("Hi")
    body = model.requests[-1].body
    assert (sent(model)[0], body["temperature"], body["max_tokens"]) == ("Be brief.", 0.3, 77)
    for _ in ("live", "reloaded"):
        for name, value in values.items():
            expect(page.panel.locator(f"[name={name}]")).to_have_value(value)
        page.load().open("settings")
    page.tab.click("#clear")
    expect(page.questions).to_have_count(0)
    expect(page.panel.locator("[name=token_cap]")).to_have_value("9000")
    expect(page.panel.get_by_label("Thinking")).to_be_checked()


def test_a_bad_setting_is_refused_beside_its_field(page, model):
    page.say("First")
    page.open("settings")
    for name, value, sentence in (
        ("max_reply_tokens", "0", "The reply limit must"),
        ("temperature", "hot", "The temperature must"),
        ("max_reply_tokens", "inf", "The reply limit must"),
        ("context_window_tokens", "5", "The context window must"),
        ("token_cap", "-1", "The token cap must"),
        ("cost_cap", "nan", "The cost cap must"),
    ):
        page.set(name, value)
        expect(page.tab.locator("#panel .mc-refusal")).to_contain_text(sentence)
    page.button("Discard the change").click()
    expect(page.notice).to_have_count(0)
    expect(page.panel.locator("[name=temperature]")).to_have_value("")
    page.say("Second")
    assert sent(model)[1:] == ["First", DEFAULT_TEXT, "Second"]


def test_a_change_of_model_recounts(page, model):
    page.say("Hi")
    before = page.context
    page.open("settings")
    page.panel.locator("[name=model]").select_option("qwen3-max")
    expect(page.tab.locator(".mc-chip")).to_have_text("qwen3-max")
    assert page.context != before
    page.say("Again")
    assert model.requests[-1].body["model"] == "qwen3-max"


def test_an_unknown_model_works_with_an_assumed_window(page, model):
    page.open("settings")
    page.panel.locator("[name=model]").select_option("mystery-7b")
    expect(page.tab.locator("#meter")).to_contain_text("of 96k (assumed)")
    page.priced("word " * 10_000)
    expect(page.draft).to_have_text(re.compile("≈10,0.*price unknown"))
    page.say("word " * 10_000)
    expect(page.badge).to_have_text("≈10k")
    assert page.rows() == [] and model.requests[-1].input_tokens > 10_000
    page.open("usage")
    assert page.rows()[0][4] == "unknown"
    page.button("Set it").click()
    page.set("context_window_tokens", "32000")
    expect(page.tab.locator(".mc-context")).to_have_text(re.compile(r"of 32k\s*$"))


def test_the_draft_warns_of_a_cap_and_of_a_dearer_tier(page, model):
    page.open("settings")
    with page.changing():
        page.set("context_window_tokens", "200000")
    page.choose("attach", "long.txt", "word " * 129_000)
    expect(page.warning).to_contain_text("dearer price tier")
    with page.changing():
        page.set("token_cap", "10")
    page.priced("Hi")
    expect(page.warning).to_contain_text("spending cap")
    page.box.press("Enter")
    expect(page.notice).to_contain_text("spending cap")
    expect(page.box).to_have_value("Hi")
    assert model.requests == []


def test_a_small_file_is_counted_then_sent(page, model):
    with page.tab.expect_file_chooser() as chooser:
        page.button("Attach").click()
    chooser.value.set_files({"name": "drop.md", "mimeType": "text/plain", "buffer": b"Unwanted"})
    page.button("Remove").click()
    expect(page.tray).not_to_contain_text("drop.md")
    page.choose("attach", "<i>笔记.TXT", "会议定在周五下午三点，请大家准时参加。".encode("gbk"))
    expect(page.tray).to_contain_text(re.compile(r"笔记.TXT · \d+ tokens"))
    page.say("When?")
    assert "周五下午三点" in sent(model)[-1] and "Unwanted" not in sent(model)[-1]
    expect(page.questions).to_contain_text("笔记.TXT")
    expect(page.tray).not_to_contain_text("笔记")
    page.same_after_reload()


def test_a_large_file_is_indexed_and_a_bad_one_refused(page, model):
    page.allow(REFUSED)
    page.choose("attach", "photo.png", b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 8)
    expect(page.notice).to_contain_text("photo.png is damaged")
    page.choose("attach", "book.txt", "Nothing much happens here.\n" * 20_000 + "The walrus is called Bob.")
    expect(page.tray).to_contain_text("indexed for recall")
    expect(page.tray).to_contain_text("Tools are on")
    expect(page.notice).to_have_count(0)
    tokens = page.priced("What is the walrus called?")
    page.say("What is the walrus called?")
    assert "called Bob" in sent(model)[-1]
    assert model.requests[-1].input_tokens == pytest.approx(tokens, abs=3)


def test_an_import_opens_each_time_and_a_bad_one_changes_nothing(page):
    page.allow(REFUSED)
    page.start_from(turns(2))
    page.start_from(turns(3))
    opened = page.session
    page.choose("import", "bad.json", json.dumps([*turns(1), {"role": "wizard", "content": "x"}]))
    expect(page.notice).to_contain_text('Entry 3 has the role "wizard"')
    page.same_after_reload()
    assert page.session == opened
    page.open("history")
    expect(page.panel.locator(".mc-item")).to_have_count(2)


def test_the_three_exports(page, model):
    def downloaded(name, ending):
        with page.tab.expect_download() as download:
            page.button(name).click()
        assert download.value.suggested_filename.endswith(ending)
        return Path(download.value.path()).read_text(encoding="utf-8-sig")

    page.say("你好")
    live, session = page.view(), page.session
    _, row = csv.reader(downloaded("Download CSV", ".csv").splitlines())
    assert str(model.requests[0].input_tokens) in row
    page.open("history")
    assert re.search(f"你好.*{DEFAULT_TEXT}", downloaded("Export Markdown", ".md"), re.S)
    page.choose("import", "chat.json", downloaded("Export JSON", ".json"))
    expect(page.tray).not_to_have_attribute("data-session", session)
    page.same_after_reload()
    assert page.view() == live
