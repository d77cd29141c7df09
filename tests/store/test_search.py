"""History's search and totals, on every database."""

import threading

import pytest

from chatbot.service import Service
from tests.support.apps import until
from tests.support.chats import words
from tests.support.standin import Reply


def listed(chat, search=""):
    return chat.chats.wait(chat.service.list_sessions(chat.visitor, search))


@pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")
def test_search_finds_any_capitals_and_the_names_and_text_of_files(chats, database_url):
    chat = chats(database_url=database_url, context_window_tokens=2_000)
    chat.do(Service.attach, "Rapport.txt", "small otter")
    chat.do(Service.attach, "big.txt", words(3_000) + " Walrus")
    chat.send("One")
    chat.send("L'ÉCOLE [МакДональд]? 100%")
    chat.other().send("ecole and others")
    for word in ("école", "l'École", "[макдональд]?", "100%", "rapport.TXT", "OTTER", "big.txt", "walrus"):
        assert [session.id for session, _ in listed(chat, word)] == [chat.id], word
    for word in ("é*e", "éc.le", "é[c]ole", "1_0"):
        assert not listed(chat, word), word


def test_a_total_leaves_out_the_running_call(chats, server):
    chat = chats()
    chat.send("One")
    server.script(Reply("a b c", gate=(1, threading.Event())))
    chat.begin("Two")
    until(lambda: len(server.requests) == 2)
    assert listed(chat)[0][1] == chat.now.totals.tokens == server.billed
