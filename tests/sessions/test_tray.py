"""A file goes with the message that it was attached for, and with no other."""

import json

import pytest

from chatbot.errors import ChatError
from chatbot.files.attachments import read_again, read_attachment
from chatbot.service import Service
from tests.support.chats import text_of, words

SIZES = pytest.mark.parametrize("text", ["OTTER-9", words(5_000) + " vault OTTER-9"], ids=["small", "large"])


@pytest.fixture
def chat(chats):
    return chats(context_window_tokens=4096)


def tray(chat):
    return [file.name for file in chat.now.waiting_files]


@SIZES
def test_undo_returns_a_file_to_the_tray_where_it_can_be_removed(chat, server, text):
    chat.do(Service.attach, "a.txt", text)
    chat.send("vault?")
    first = chat.undo()
    assert tray(chat) == ["a.txt"]
    chat.send("vault?")
    assert (server.requests[-1].body, tray(chat)) == (server.requests[0].body, [])

    chat.undo()
    chat.do(Service.detach, chat.now.waiting_files[0].id)
    chat.send("vault?")
    assert "OTTER-9" not in text_of(server.requests[-1]) and "tools" not in server.requests[-1].body

    chat.do(Service.switch_branch, first.id)
    assert "OTTER-9" in str(chat.preview("vault?").messages)


@SIZES
def test_a_file_leaves_the_tray_when_its_turn_is_brought_back(chat, text):
    chat.do(Service.attach, "a.txt", text)
    chat.send("vault?")
    before = chat.preview("vault?").messages
    chat.do(Service.switch_branch, chat.undo().id)
    assert (tray(chat), chat.preview("vault?").messages) == ([], before)


def test_undo_recovers_files_that_only_their_message_holds(chat):
    texts = {"a.txt": "one\n</file>\n\n", "b.txt": "two"}
    for name, text in texts.items():
        chat.do(Service.attach, name, text)
    chat.send("Compare")
    old = chat.other()
    old.do(Service.import_session, chat.read(Service.export_document) | {"version": 1, "files": []})
    old.undo()
    assert {file.name: file.text for file in old.now.waiting_files} == texts


@SIZES
def test_retry_and_edit_leave_the_tray_alone(chat, server, text):
    chat.send("vault?")
    chat.do(Service.attach, "next.txt", text)
    chat.send("vault?", replaces=1)
    assert (server.requests[-1].body, tray(chat)) == (server.requests[0].body, ["next.txt"])

    chat.do(Service.attach, "edit.txt", "HERON-2", 3)
    chat.send("vault, edited?", replaces=3)
    assert "HERON-2" in text_of(server.requests[-1]) and "OTTER-9" not in text_of(server.requests[-1])
    chat.send("vault, now?")
    assert "OTTER-9" in text_of(server.requests[-1]) and tray(chat) == []


def test_a_file_for_an_edit_goes_with_that_edit_and_never_with_a_retry(chat, server):
    chat.send("vault?")
    chat.do(Service.attach, "edit.txt", "HERON-2", 1)
    chat.send(None, replaces=1)
    assert (server.requests[-1].body, tray(chat)) == (server.requests[0].body, ["edit.txt"])
    chat.send("vault?", replaces=1)
    assert "HERON-2" in text_of(server.requests[-1]) and tray(chat) == []


def test_retry_keeps_the_pin_and_the_files_but_not_the_notices(chat, server):
    chat.do(Service.attach, "a.txt", "OTTER-9")
    chat.send("vault?")
    chat.do(Service.pin, 1, True)
    chat.send("vault?", replaces=1)
    assert server.requests[-1].body == server.requests[0].body
    assert chat.history[0].pinned and list(chat.history[0].notes) == ["files"]


def test_removing_a_large_file_turns_tools_back(chat):
    before = chat.preview("hi").tokens
    chat.do(Service.attach, "big.txt", words(5_000))
    assert chat.now.config.tools_on
    chat.do(Service.detach, chat.now.waiting_files[0].id)
    assert chat.preview("hi").tokens == before


def test_a_file_that_a_smaller_window_cannot_take_is_named(chat):
    chat.do(Service.attach, "report.txt", words(1_500))
    chat.do(Service.set_options, {"context_window_tokens": 1024})
    with pytest.raises(ChatError, match=r"report\.txt"):
        chat.send("Read it")


def test_files_that_were_sent_do_not_fill_the_tray(chats):
    chat = chats()
    for _ in range(21):
        chat.do(Service.attach, "a.txt", "x")
        chat.send("Next")
    assert chat.history[-2].notes["files"][0][0] == "21-a.txt"


def test_another_encoding_is_what_is_then_sent_and_the_original_is_let_go(chat, server):
    chat.do(Service.attach, "a.csv", read_attachment("a.csv", "Zażółć gęślą jaźń".encode("cp1250")))
    file = chat.read(Service.waiting_file, chat.now.waiting_files[0].id)
    chat.do(Service.revise_file, file.id, read_again(file, "cp1250"))
    chat.send("What is it?")
    assert "Zażółć gęślą jaźń" in text_of(server.requests[-1])
    assert json.dumps([each["source"] for each in chat.read(Service.export_document)["files"]]) == '[""]'
    chat.undo()
    again = chat.read(Service.waiting_file, file.id)
    assert (again.text, "encoding" in again.notes) == ("Zażółć gęślą jaźń", False)


def test_history_finds_a_chat_by_a_files_name_or_text(chat):
    chat.do(Service.attach, "budget.xlsx", words(5_000) + " OTTER-9")
    chat.send("Read it")
    for word in ("BUDGET.xlsx", "otter-9"):
        assert len(chat.chats.wait(chat.service.list_sessions(chat.visitor, word))) == 1
