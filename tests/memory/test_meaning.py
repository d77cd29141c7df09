"""Recall by meaning, with the real encoder."""

import threading

import numpy as np
import pytest
from sqlalchemy import func, select

from chatbot.memory import encoder, meaning, vectors
from chatbot.memory.query import query_for
from chatbot.memory.recall import RecallIndex
from chatbot.records import Attachment
from chatbot.service import Service
from chatbot.store import tables
from tests.support.apps import until
from tests.support.needs import lacking
from tests.support.standin import Reply

ON = {"recall_by_meaning": True, "context_window_tokens": 1024}
FACTS = {
    "Which car do I have?": "I drive a 2014 Skoda Octavia.",
    "我会演奏什么乐器？": "每天拉一小时大提琴。",
    "What is my job?": "我是一名牙医。",
}
FILLER = [(f"Convert {n} miles to kilometres.", f"That is {n * 1.609:.1f} kilometres.") for n in range(60)]


class Watched:
    """The real encoder, whose loading can be held up and whose work is noted."""

    def __init__(self, real):
        self.real, self.texts, self.loads = real, [], 0
        self.may_load = threading.Event()
        self.may_load.set()

    def load(self, progress):
        self.loads += 1
        progress(0.25)
        assert self.may_load.wait(60)
        return self

    def encode(self, texts):
        self.texts += texts
        return self.real.encode(texts)


@pytest.fixture(scope="module")
def real():
    try:
        return encoder.load(lambda _: None)
    except OSError:
        lacking("the encoder, from the hub")


@pytest.fixture
def watched(real, monkeypatch):
    monkeypatch.setattr(encoder, "load", (watching := Watched(real)).load)
    monkeypatch.setattr(meaning, "REST", 0)
    yield watching
    watching.may_load.set()


def long_chat(chats, **settings):
    chat = chats(**ON | settings)
    chat.fill([*((fact, "Noted.") for fact in FACTS.values()), *FILLER])
    return chat


def ready(chat):
    until(lambda: chat.now.recall.state == "ready")
    return chat


def stored(chat):
    with chat.service._database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(tables.vectors))


@pytest.mark.slow
def test_a_fact_asked_for_in_other_words_comes_back_marked(chats, watched):
    chat, plain = ready(long_chat(chats)), long_chat(chats, recall_by_meaning=False)
    for question, fact in FACTS.items():
        assert fact in chat.preview(question).messages[-1]["content"]
        assert fact not in str(plain.preview(question).messages)
    assert chat.preview("Who wrote Pride and Prejudice?").parts["recalled"] <= 120
    chat.send("Which car do I have?")
    marked = [
        text[a:b] for _, text, _, _, spans in chat.history[-1].notes["recalled"]["passages"] for a, b in spans
    ]
    assert marked == ["I drive a 2014 Skoda Octavia."]


@pytest.mark.slow
def test_it_is_loaded_only_when_needed_and_no_turn_waits(chats, server, watched):
    short = chats(**ON)
    short.send("hi")
    assert (short.now.recall.state, watched.loads) == ("unneeded", 0)
    watched.may_load.clear()
    chat = long_chat(chats)
    assert chat.send("Tell me of my Skoda").error is None
    assert "Octavia" in server.requests[-1].body["messages"][-1]["content"]
    until(lambda: chat.now.recall.share == 0.25)
    assert chat.now.recall.indexing
    server.script(Reply("one two", stall_after=1))
    turn = chat.begin("And its year?")
    until(lambda: chat.now.state)
    assert chat.now.recall.indexing  # during a turn too
    chat.stop()
    turn.result()
    watched.may_load.set()
    assert not ready(chat).now.recall.indexing


@pytest.mark.slow
def test_a_message_goes_as_drafted_though_vectors_came_since(chats, server, watched):
    watched.may_load.clear()
    chats_ = [long_chat(chats, memory="window") for _ in range(2)]
    drafts = [chat.preview("Which car do I have?").messages for chat in chats_]
    watched.may_load.set()
    sent, redrafted = map(ready, chats_)
    sent.send("Which car do I have?")
    assert server.requests[-1].body["messages"] == drafts[0]
    assert "Skoda" not in str(drafts) and "Skoda" in str(redrafted.preview("Which car do I have?").messages)


@pytest.mark.slow
def test_vectors_are_made_newest_first_once_and_go_with_their_session(chats, watched, database_url):
    chat = ready(long_chat(chats, database_url=database_url))
    assert watched.texts[0] == FILLER[-1][1] and stored(chat) == len(watched.texts) == 124
    again = ready(chat.on(chats(**ON, database_url=database_url)))
    assert len(watched.texts) == 124
    assert "Skoda" in str(again.preview("Which car do I have?").messages)
    again.delete()
    assert stored(chat) == 0


@pytest.mark.slow
def test_another_branch_is_not_found_by_meaning(chats, watched):
    chat = ready(long_chat(chats))
    chat.send("I never learned to swim.", replaces=1)
    for n in range(12):
        chat.send(f"{n} " * 60)
    assert "Skoda" not in str(ready(chat).preview("Which car do I have?").messages)
    chat.do(Service.switch_branch, 1)
    assert "Skoda" in str(ready(chat).preview("Which car do I have?").messages)


def test_without_the_hub_words_serve(chats, monkeypatch):
    def unreachable(progress):
        raise OSError("no route")

    monkeypatch.setattr(encoder, "load", unreachable)
    chat = long_chat(chats)
    until(lambda: chat.now.recall.state == "unavailable")
    assert not chat.now.recall.indexing and "Octavia" in str(chat.preview("My Skoda?").messages)
    assert long_chat(chats, recall_by_meaning=False).now.recall.state == "off"


def test_only_the_newest_vectors_are_held(monkeypatch):
    monkeypatch.setattr(vectors, "MOST_ROWS", 20)
    monkeypatch.setattr(vectors, "STEP_ROWS", 5)
    made = np.random.default_rng(0).integers(-127, 127, (100, vectors.WIDTH), np.int8)
    held = vectors.Vectors()
    for size in (*range(1, 100, 3), 40):
        held.resize(size)
        held.put(rows := held.missing().tolist(), made[rows])
        assert held.cosines(vectors.unit(made[size - 1]), size).argmax() == size - 1
        assert held.bytes <= 22 * vectors.WIDTH * 4


@pytest.mark.slow
@pytest.mark.parametrize("made", [1, 8, 16])
def test_while_vectors_are_being_made_words_still_find_the_rest(real, made):
    rules = [f"第{n}条：会议室{n}号可容纳{n * 1000}人，预订需要提前两天。" for n in range(1, 200)]
    index = RecallIndex([Attachment("rooms.docx", "\n\n".join(rules), 0)])
    newest = index.vectors.missing()[-made:].tolist()
    index.vectors.put(newest, real.encode([index.segments[row].text for row in newest]))
    query = query_for("会议室57号可容纳多少人？")
    found = index.recall(query, 2000, len, 0, embed=lambda text: vectors.unit(real.encode([text])[0]))
    assert rules[56] in found.best
