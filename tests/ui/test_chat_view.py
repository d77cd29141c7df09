"""What the chat says below a turn that did not end well."""

from chatbot.service import Service
from chatbot.tools.tool import from_langchain
from chatbot.ui.views.chat import ChatView, PieceCache
from tests.support.apps import until
from tests.support.chats import words
from tests.support.standin import Reply
from tests.support.tools import hang


def drawn(chat, language="en"):
    entries = ChatView(PieceCache(), language).of(chat.now)
    return "".join(piece["text"] for entry in entries for piece in entry["content"])


def test_a_loop_stopped_between_rounds_is_labelled(chats, server):
    chat = chats([from_langchain(hang)], tools=True)
    server.script(Reply(tool_calls=[("hang", "{}")]))
    chat.begin("Go")
    until(lambda: chat.frames and chat.frames[-1].phase == "tools")
    assert "Stopped before an answer" not in drawn(chat)
    chat.stop()
    assert drawn(chat).count("Stopped before an answer") == drawn(chat).count("mc-do-retry") == 1
    chat.send("Go on")
    assert drawn(chat).count("Stopped before an answer") == 1


def test_an_error_is_drawn_once_and_stands_out_only_while_it_is_the_latest(chats, server):
    chat = chats()
    server.script(Reply(status=401, code="invalid_api_key"))
    chat.send("Hello")
    assert drawn(chat).count("refused the API key") == drawn(chat).count("mc-notice") == 1
    assert "拒绝" in drawn(chat, "zh")
    chat.send("Again")
    assert (drawn(chat).count("refused the API key"), drawn(chat).count("mc-notice")) == (1, 0)


def test_a_reply_that_a_cap_cut_short_does_not_blame_the_reply_limit(chats, server):
    chat = chats()
    chat.do(Service.set_options, {"token_cap": 400})
    server.script(Reply(words(1_000)))
    chat.send("Write")
    assert "cap" in drawn(chat).split("mc-notice")[1] and "reply limit" not in drawn(chat)
