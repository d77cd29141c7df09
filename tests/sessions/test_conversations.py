"""Branches, the list of sessions, attachments and the price of a draft."""

import json
import re
import threading

import pytest

from chatbot.errors import ChatError
from chatbot.records import Visitor
from chatbot.service import Service
from tests.support.apps import until
from tests.support.chats import is_summary, text_of, words
from tests.support.standin import Reply


def titles(chat, search=""):
    return [session.title for session, _ in chat.chats.wait(chat.service.list_sessions(chat.visitor, search))]


def test_retry_edit_and_undo_are_branches_and_spent_tokens_stay_spent(chats, server):
    server.script(*(Reply(f"answer {n}") for n in range(1, 5)))
    chat = chats()
    chat.send("first")
    chat.send("second")
    second = chat.history[2].id
    chat.send("second", replaces=second)
    assert chat.said == ["first", "answer 1", "second", "answer 3"]
    chat.send("changed", replaces=chat.history[2].id)
    assert "second" not in text_of(server.requests[-1])
    assert len(chat.now.versions[chat.history[2].id]) == 3
    assert chat.undo().content == "changed"
    assert chat.said == ["first", "answer 1"]
    chat.do(Service.switch_branch, chat.now.undone)
    assert chat.said[2:] == ["changed", "answer 4"]
    chat.do(Service.switch_branch, second)
    assert chat.said[2:] == ["second", "answer 2"]
    chat.undo()
    assert chat.now.undone == second  # the version that was undone, not the newest
    assert chat.now.totals.tokens == server.billed


def test_a_refused_edit_leaves_the_branch_as_it_was(chats):
    chat = chats(context_window_tokens=4096)
    chat.send("first")
    for text, replaces in ((words(5_000), 1), ("an answer cannot be edited", 2), ("no such message", 10**12)):
        with pytest.raises(ChatError):
            chat.send(text, replaces)
    assert len(chat.said) == 2


@pytest.mark.parametrize("edited", [4, 10])
def test_an_edit_after_a_compaction_holds_every_earlier_fact_and_no_later_one(chats, server, edited):
    def facts(text):
        return {int(number) for number in re.findall(r"fact(\d+)", text)}

    server.responder = lambda body: Reply(
        " ".join(f"fact{n}" for n in facts(str(body["messages"]))) if is_summary(body) else "Noted."
    )
    chat = chats()
    chat.fill([(f"the secret is fact{n} {words(50)}", "Noted.") for n in range(1, 13)])
    chat.compact()
    assert chat.preview("which secret?").parts["recalled"]
    chat.send("which secret?", replaces=2 * edited - 1)
    assert facts(text_of(server.requests[-1])) == set(range(1, edited))


def test_recall_follows_the_branch(chats, server):
    chat = chats(memory="window")
    chat.fill([("My parrot is Kiwi.", "Noted."), *[(words(50), "Noted.")] * 5])
    chat.compact()
    assert "Kiwi" in str(chat.preview("parrot?").messages)
    chat.send("My parrot is Mango.", replaces=1)
    for _ in range(5):
        chat.send(words(50))
    chat.compact()
    assert re.findall("Kiwi|Mango", str(chat.preview("parrot?").messages)) == ["Mango"]
    chat.do(Service.switch_branch, 1)
    assert re.findall("Kiwi|Mango", str(chat.preview("parrot?").messages)) == ["Kiwi"]


def test_a_visitor_lists_renames_and_searches_only_their_own_sessions(chats, server):
    chat = chats()
    chat.send("Plan a   trip\nto Hangzhou")
    chat.send("西湖有多大？100% sure")
    chat.other().send("x" * 500)
    chat.other(visitor=Visitor.of("someone else")).send("西湖 again")
    assert titles(chat) == ["x" * 59 + "…", "Plan a trip to Hangzhou"]
    assert (
        titles(chat, "西湖")
        == titles(chat, "HANGZHOU 多大")
        == titles(chat, "%")
        == ["Plan a trip to Hangzhou"]
    )
    assert titles(chat, "_") == []
    chat.do(Service.rename, " Holiday ")
    assert titles(chat, "holiday") == ["Holiday"]
    assert len(server.requests) == 4

    def listed():
        session, total = chats.wait(chat.service.list_sessions(chat.visitor, "holiday"))[0]
        return session.context_tokens, total

    until(lambda: listed() == (chat.now.context.tokens, chat.now.totals.tokens))


def test_delete_really_erases_the_text_even_in_mid_reply(chats, server, tmp_path):
    server.responder = lambda body: Reply("MARKER-7731 said the model", reasoning="MARKER-7731")
    chat = chats()
    chat.do(Service.set_options, {"system_prompt": "MARKER-7731"})
    chat.do(Service.attach, "MARKER-7731.txt", "MARKER-7731 " * 60_000)
    for _ in range(3):
        chat.send(f"MARKER-7731 {words(3_000)}")
    assert chat.compact().error is None
    server.script(Reply("MARKER-7731 and more", gate=(1, threading.Event())))
    chat.begin("MARKER-7731")
    until(lambda: chat.frames and chat.frames[-1].answer)

    def stored():
        return b"".join(path.read_bytes() for path in tmp_path.glob("chat.db*"))

    assert b"MARKER-7731" in stored()
    chat.delete()
    assert b"MARKER-7731" not in stored()
    assert (chat.said, chat.now.totals.tokens, titles(chat)) == ([], 0, [])
    assert "MARKER" not in str(chat.preview("MARKER-7731?").messages[:-1])


def test_the_draft_is_what_is_then_sent_with_recall_and_attachments(chats, server):
    chat = chats()
    chat.fill([("My parrot is Kiwi.", "Noted."), *[(words(100), "Noted.")] * 5])
    chat.compact()
    file = chat.do(Service.attach, "notes.md", "# Parrots\nThey talk.")
    assert (file.tokens, file.inline) == (7, True)
    draft = chat.do(Service.draft, "And my parrot?", None)
    chat.send("And my parrot?")
    assert "Kiwi" in text_of(server.requests[-1]) and "They talk." in text_of(server.requests[-1])
    assert draft.tokens == server.requests[-1].input_tokens
    assert float(draft.cost) == pytest.approx(draft.tokens * 0.8e-6)
    assert (chat.said[-2], chat.now.waiting_files) == ("And my parrot?", [])
    chat.send("Retried", replaces=chat.history[-2].id)
    assert text_of(server.requests[-1]).count("They talk.") == 1


def test_the_draft_warns_of_a_compaction_and_a_dearer_tier(chats):
    chat = chats(context_window_tokens=200_000)
    chat.fill([(words(200), "Hi")] * 3)
    short, long, longer = (chat.do(Service.draft, words(size), None) for size in (10, 21_000, 130_000))
    assert [(bool(d.summary_input), d.dearer_tier) for d in (short, long, longer)] == [
        (False, False),
        (True, False),
        (True, True),
    ]


def test_the_draft_says_the_most_that_a_summary_of_a_large_import_will_read(chats, server):
    chat = chats(context_window_tokens=8_000)
    chat.fill([(words(100), words(100))] * 300)
    expected = chat.do(Service.draft, "Hello", None).summary_input
    chat.send("Hello")
    assert 0.75 * expected < sum(record.input_tokens for record in server.requests[:-1]) <= expected


def test_a_file_too_large_for_the_window_is_recalled_from_and_read_in_pages(chats, server):
    server.window = 4096
    text = "".join(f"Line {n} says nothing much.\n" for n in range(1_000)) + "The vault opens with OTTER-9.\n"
    chat = chats(context_window_tokens=4096, memory="window")
    assert not chat.do(Service.attach, "big.txt", text).inline
    assert chat.now.config.tools_on
    pages = []

    def read_on(body):
        last = body["messages"][-1]
        start = 0
        if last["role"] == "tool":
            page, _, footer = last["content"].rpartition("\n[")
            pages.append(page)
            if footer == "end of file]":
                return Reply("Read it all.")
            start = int(re.search(r"start=(\d+)", footer)[1])
        return Reply(tool_calls=[("read_file", json.dumps({"name": "big.txt", "start": start}))])

    server.responder = read_on
    assert chat.send("How does the vault open?").answer == "Read it all."
    assert "OTTER-9" in text_of(server.requests[0])
    assert "".join(pages) == text


def test_a_removed_file_is_not_sent_or_recalled(chats):
    chat = chats(context_window_tokens=4096)
    chat.do(Service.attach, "big.txt", words(5_000) + " vault OTTER-9")
    assert "OTTER-9" in str(chat.preview("vault?").messages)
    chat.do(Service.detach, chat.now.waiting_files[0].id)
    assert chat.preview("vault?").messages[-1]["content"] == "vault?"


def test_a_large_file_belongs_to_the_branches_that_sent_it(chats, server):
    chat = chats(context_window_tokens=4096)
    chat.send("first")
    chat.do(Service.attach, "big.txt", words(5_000) + " zebra 7741")
    chat.send("zebra?")
    chat.send("zebra, again?", replaces=chat.history[2].id)
    assert "7741" in text_of(server.requests[-1])
    chat.send("zebra?", replaces=1)
    assert "7741" not in text_of(server.requests[-1]) + str(chat.preview("zebra?").messages)
    chat.do(Service.switch_branch, 1)
    assert "7741" in str(chat.preview("zebra?").messages)


def test_an_undone_question_can_be_sent_again_with_its_file_but_undone_only_once(chats, server):
    chat = chats()
    chat.send("first")
    chat.do(Service.attach, "notes.txt", "They talk.")
    chat.send("parrots?")
    question = chat.undo()
    with pytest.raises(ChatError):
        chat.do(Service.undo, question.id)
    chat.send("and parrots?", replaces=question.id)
    assert "They talk." in text_of(server.requests[-1])


def test_a_session_that_holds_only_a_file_is_listed_so_that_it_can_be_deleted(chats):
    chat = chats()
    chat.do(Service.attach, "notes.txt", "They talk.")
    assert titles(chat) == [""]
