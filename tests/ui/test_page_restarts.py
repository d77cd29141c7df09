"""The page across a restart or a crash of the server."""

import sqlite3
from contextlib import closing

from tests.support.apps import until
from tests.support.pages import LOST, expect, sent, serving
from tests.support.standin import DEFAULT_TEXT, Reply

app, model, page = serving()


def test_an_open_page_goes_on_after_a_restart(page, model, app):
    page.allow(LOST)
    page.say("My name is Sam")
    page.rest_with("Who am I?")
    app.stop()
    app.start()
    page.say("Who am I?")
    assert sent(model)[1:] == ["My name is Sam", DEFAULT_TEXT, "Who am I?"]
    page.same_after_reload()


def test_a_message_sent_while_the_server_is_down_is_kept(page, model, app):
    page.allow(LOST)
    page.say("My name is Sam")
    page.rest_with("Who")
    app.stop()
    page.submit("Who am I?")
    expect(page.warning).to_contain_text("cannot be reached")
    with page.tab.expect_event("load", timeout=60_000):  # Gradio reloads the page once the server is back
        app.start()
    expect(page.warning).to_have_text("")
    expect(page.box).to_have_value("Who am I?")
    page.say("Who am I?")
    assert sent(model)[1:] == ["My name is Sam", DEFAULT_TEXT, "Who am I?"]
    page.same_after_reload()
    expect(page.total).to_have_text(str(model.billed))


def test_a_crash_leaves_the_reply_marked_as_cut_off(page, model, app):
    def stored():
        with closing(sqlite3.connect(app.folder / "chat.db")) as database:
            return database.execute("SELECT 1 FROM messages WHERE content = 'one two three'").fetchall()

    page.allow(LOST)
    model.script(Reply("one two three four", stall_after=3))
    page.send("Count")
    page.box.fill("my draft")
    until(stored)
    app.kill()
    app.start()
    expect(page.chat).to_contain_text("Cut off", timeout=60_000)
    page.shows("one two three")
    expect(page.box).to_have_value("my draft")
    page.same_after_reload()
    assert len(page.rows()) == 1


def test_a_shutdown_leaves_no_word_of_itself_once_the_app_is_back(page, model, app):
    page.allow(LOST)
    model.script(Reply("one two three four", stall_after=3))
    page.send("Count")
    page.shows("one two three")
    app.stop()
    app.start()
    page.shows("Cut off")
    expect(page.tab.get_by_text("is shutting down")).to_have_count(0, timeout=60_000)


def test_an_edit_outlives_a_restart(page, model, app):
    page.allow(LOST)
    page.say("A fruit")
    page.button("Edit").click()
    expect(page.box).to_have_value("A fruit")
    page.rest_with("A vegetable")
    app.stop()
    app.start()
    page.say("A vegetable")
    assert sent(model)[1:] == ["A vegetable"]
