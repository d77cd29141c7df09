"""A refusal names its real cause, a turn's notices are stored, and a stale view can change nothing."""

import pytest

from chatbot.errors import StaleError, TooLongError
from chatbot.locales import say_notice
from chatbot.service import Service
from tests.support.chats import words
from tests.support.standin import Reply


def test_a_turns_error_is_stored_once_and_outlives_a_restart(chats, server):
    chat = chats()
    server.script(Reply(status=401, code="invalid_api_key"))
    error = chat.send("Hello").error
    [notice] = chat.on(chats()).now.messages[-1].notes["notices"]
    assert [say_notice(notice, language) for language in ("en", "zh")] == [str(error), error.sentence("zh")]


@pytest.mark.parametrize(
    "notice",
    [
        [],
        ["nope.nope", {}],
        ["service.too_large", {}],
        ["/etc/x.y", {}],
        [1, 2],
        ["imports.progress", {"share": 10**400, "count": 1}],
    ],
)
def test_a_notice_that_this_release_cannot_word_is_empty(notice):
    assert say_notice(notice, "en") == ""


def test_pins_that_a_smaller_window_cannot_hold_are_named(chats):
    chat = chats()
    chat.send(words(3_000))
    chat.do(Service.pin, 1, True)
    chat.do(Service.set_options, {"context_window_tokens": 2_000})
    with pytest.raises(TooLongError, match="Pinned messages take 3,0"):
        chat.send("Hi")


def test_a_file_that_a_smaller_window_cannot_hold_is_named(chats):
    chat = chats()
    chat.do(Service.attach, "report.txt", words(3_000))
    chat.send("Read it")
    chat.do(Service.set_options, {"context_window_tokens": 2_000})
    with pytest.raises(TooLongError, match=r"The file report\.txt"):
        chat.send("Read it", replaces=1)


def test_an_action_on_a_stale_view_changes_nothing(chats, server):
    chat = chats()
    chat.send("First")
    seen = chat.now.last_question
    chat.send("Second")
    for action in (
        lambda: chat.do(Service.send, "First", seen, seen),
        lambda: chat.do(Service.send, "Third", None, seen),
        lambda: chat.do(Service.undo, seen),
        lambda: chat.do(Service.switch_branch, seen, seen),
    ):
        with pytest.raises(StaleError):
            action()
    assert (chat.said[::2], len(server.requests)) == (["First", "Second"], 2)
