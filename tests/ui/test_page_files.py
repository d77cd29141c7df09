"""Files, images and old chats, in the browser."""

import json
from base64 import b64encode
from pathlib import Path

from tests.support.apps import until
from tests.support.documents import pdf, picture, zipped
from tests.support.old_chats import gpt_line
from tests.support.pages import expect, sent, serving

app, model, page = serving(models="qwen-plus,qwen3.7-plus")

BRING = """([kind, name, data, texts]) => {
  const transfer = new DataTransfer();
  transfer.items.add(new File([Uint8Array.from(atob(data), (each) => each.charCodeAt())], name));
  for (const type of texts) transfer.setData(type, "cells");
  const event = new Event(kind, { bubbles: true, cancelable: true });
  Object.assign(event, { [kind === "drop" ? "dataTransfer" : "clipboardData"]: transfer });
  return !document.querySelector("#message textarea").dispatchEvent(event);
}"""


def bring(page, kind, name, data, texts=()):
    """Drop or paste a file. Says whether the page took it from the browser."""
    return page.tab.evaluate(BRING, [kind, name, b64encode(data).decode(), list(texts)])


def held_upload(page, name, content):
    """Starts an upload, and gives the route that lets it go on."""
    routes = []
    page.tab.route("**/page/attach*", lambda route: routes.append(route))
    page.choose("attach", name, content)
    until(lambda: page.tab.wait_for_timeout(20) or routes)
    return routes[0]


def test_a_file_opens_to_show_its_text_and_its_encoding_can_be_changed(page, model):
    page.choose("attach", "names.csv", "<b>Zażółć gęślą jaźń".encode("cp1250"))
    expect(page.tray).to_contain_text("may be wrong")
    page.tray.locator(".mc-file-name").click()
    view = page.tab.locator("#file-view")
    view.get_by_label("Encoding").select_option("cp1250")
    expect(view.locator("pre")).to_have_text("<b>Zażółć gęślą jaźń")
    page.button("Close").click()
    expect(page.tray).not_to_contain_text("may be wrong")
    page.say("What is it?")
    assert "<b>Zażółć gęślą jaźń" in sent(model)[-1]

    page.button("Undo").click()
    expect(page.tray).to_contain_text("names.csv")
    expect(page.box).to_have_value("What is it?")
    with page.changing():
        page.button("Remove").click()
    page.say("What is it?")
    assert sent(model)[1:] == ["What is it?"]


def test_files_attach_by_drop_and_by_paste(page):
    assert bring(page, "drop", "scan.pdf", pdf("One", "", "", "Two", ""))
    expect(page.tray).to_contain_text("No text, so left out: page 2-3, 5.")
    assert bring(page, "paste", "note.txt", b"A note.")
    expect(page.tray).to_contain_text("note.txt")
    assert not bring(page, "paste", "image.png", picture(), ["text/plain", "text/html"])


def test_send_waits_for_a_file_that_is_being_read(page, model):
    upload = held_upload(page, "slow.txt", "OTTER-9")
    page.submit("Read it")
    page.open("history")  # actions go in order, so a send would have been taken by now
    assert (page.questions.count(), model.requests) == (0, [])
    upload.continue_()
    page.shows("slow.txt")
    until(lambda: model.requests)
    assert "OTTER-9" in sent(model)[-1]


def test_a_refused_file_holds_its_message_back(page, model):
    page.allow("status of 400|bad.bin")
    upload = held_upload(page, "bad.bin", bytes(99))
    page.submit("Read it")
    upload.continue_()
    expect(page.notice).to_contain_text("bad.bin")
    expect(page.box).to_have_value("Read it")
    page.say("Never mind")
    assert [request.body["messages"][-1]["content"] for request in model.requests] == ["Never mind"]


def test_a_file_lands_in_the_chat_that_it_was_attached_to(page):
    page.say("First chat")
    first = page.session
    upload = held_upload(page, "slow.txt", "OTTER-9")
    page.tab.locator("#clear").click()
    expect(page.tray).not_to_have_attribute("data-session", first)
    with page.tab.expect_response("**/page/attach*"):
        upload.continue_()
    page.open("history")
    expect(page.tray).not_to_contain_text("slow.txt")
    page.panel.get_by_text("First chat").click()
    expect(page.tray).to_contain_text("slow.txt")


def test_a_file_for_a_cancelled_edit_stays_out_of_a_retry(page, model):
    page.say("Question")
    page.button("Edit").click()
    expect(page.box).to_have_value("Question")
    page.choose("attach", "edit.txt", "OTTER-9")
    expect(page.tray).to_contain_text("edit.txt")
    page.button("Cancel").click()
    with page.changing():
        page.button("Retry").click()
    until(lambda: len(model.requests) == 2)
    assert sent(model)[1:] == ["Question"]
    expect(page.tray).to_contain_text("edit.txt")


def test_an_image_shows_its_price_and_a_model_that_can_see_it(page, model):
    page.choose("attach", "dot.png", picture())
    expect(page.tray).to_contain_text("qwen-plus cannot see images")
    page.priced("What colour?")
    said = page.tab.get_by_text("qwen-plus cannot see images").filter(visible=True)
    expect(page.warning).to_contain_text("cannot see")
    expect(said).to_have_count(1)
    page.box.press("Enter")
    expect(page.notice).to_be_visible()
    expect(said).to_have_count(1)
    page.button("Use qwen3.7-plus").click()
    expect(page.tray).to_contain_text("dot.png · ≈302 tokens · ≈¥0.0006")
    page.button("Low detail").click()
    expect(page.tray).to_contain_text("≈132 tokens")
    page.say("What colour?")
    assert sent(model)[-1][0]["image_url"]["url"].startswith("data:image/png;base64,")

    page.load()
    thumbnail = page.chat.locator(".mc-thumb")
    until(lambda: "data:image" in thumbnail.evaluate("(it) => getComputedStyle(it).backgroundImage"))
    thumbnail.click()
    expect(page.tab.locator("#file-view img")).to_have_js_property("naturalWidth", 418)


def test_many_chats_come_in_and_go_out_in_one_file(page):
    chats = [gpt_line("Trip", "Where?", "Lyon"), gpt_line("Soup", "How?", "Slowly"), gpt_line("Blank", "")]
    page.choose("import", "export.zip", zipped({"conversations.json": json.dumps(chats)}))
    report = page.tab.locator("#file-notice")
    expect(report).to_contain_text("Chats imported: 2.")
    expect(report).to_contain_text("#3 Blank")
    page.shows("Lyon")
    page.open("history")
    expect(page.panel).to_contain_text("Soup")

    with page.tab.expect_download() as one:
        page.button("Export JSON").click()
    assert one.value.suggested_filename == "Trip.json"
    with page.tab.expect_download() as every:
        page.button("Export all").click()
    page.choose("import", "all.json", Path(every.value.path()).read_bytes())
    expect(report).to_have_text("Chats that were here already: 2.")


def test_a_refused_file_takes_one_line_from_the_chat(page):
    page.allow("status of 400")
    page.choose("attach", "empty.txt", "")
    expect(page.notice).to_contain_text("empty.txt")
    assert page.notice.bounding_box()["height"] < 60
