"""In any order of events, prompts fit, the total never falls, and a reload equals the live view."""

import random
import threading
from contextlib import suppress
from dataclasses import replace

import pytest

from chatbot.billing import meter
from chatbot.errors import ChatError, TooLongError
from chatbot.service import Service
from chatbot.tools.tool import from_langchain
from tests.support.apps import until
from tests.support.chats import is_summary, words
from tests.support.standin import Reply
from tests.support.tools import dump

WINDOW = 3000


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_any_mix_of_events(chats, server, monkeypatch, seed):
    monkeypatch.setattr(meter, "BACK_OFF_SECONDS", 0.001)
    rng, server_rng = random.Random(seed), random.Random(-seed)
    server.window = WINDOW
    holding, held_after = threading.Event(), []

    def respond(body):
        if holding.is_set():
            held_after.append(server_rng.randrange(3))
            return Reply("held back reply", gate=(held_after[-1], threading.Event()))
        luck = server_rng.random()
        if luck < 0.1:
            return Reply(status=server_rng.choice([401, 429, 500]), code="fault")
        if luck < 0.17:
            return Reply("cut off reply", cut_after=server_rng.randrange(3))
        if is_summary(body):
            return Reply(chunks=[words(server_rng.choice([0, 20, 100, 900]), "gist")])
        if luck < 0.55 and "tools" in body:
            call = ("dump", f'{{"size": {server_rng.choice([5, 200, 5000])}}}')
            return Reply(server_rng.choice(["", "Looking."]), tool_calls=[call] * server_rng.randint(1, 4))
        return Reply(chunks=[words(server_rng.randint(1, 300), "ipsum")])

    server.responder = respond
    settings = {
        "context_window_tokens": WINDOW,
        "tools": True,
        "memory": ("summary", "window")[seed % 4 == 3],
    }
    chat = chats([from_langchain(dump)], **settings)

    def question():
        return f"topic{rng.randrange(5)} {words(rng.choice([1, 40, 400, 1500]))}"

    def watched(replaces=None):
        """The view that a page has when the turn ends."""
        ended = chat.begin(question(), replaces)

        async def watch():
            return [view async for view in chat.service.watch(chat.id, chat.visitor, 0, 1000)]

        views = chats.wait(watch())
        last = ended.result()
        assert (last.context, last.totals) == (views[-1].context, views[-1].totals)
        assert last.error is None or last.error.key != "service.failed"
        assert replace(views[-1], error=None, config=None, session=None) == replace(
            chat.now, config=None, session=None
        )
        totals = [frame.totals.tokens for frame in chat.frames]
        assert totals == sorted(totals)

    def has_all_that_comes():
        call = chat.frames and chat.frames[-1].call
        return held_after == [call.output_tokens if call else 0]

    def stop():
        held_after.clear()
        holding.set()
        try:
            ended = chat.begin(question())
            until(lambda: has_all_that_comes() or ended.done())
            chat.stop()
        finally:
            holding.clear()

    def restart():
        nonlocal chat
        before = chat.now
        chat.close()
        chat = chat.on(chats([from_langchain(dump)], **settings))
        assert (chat.now.context, chat.now.totals, chat.said[-1:]) == (
            before.context,
            before.totals,
            said[-1:],
        )

    def questions():
        return [message.id for message in chat.history if message.role == "user"] or [1]

    def refusable(step):
        """A random target may be out of reach, and a summary may be rejected."""

        def attempt():
            with suppress(ChatError):
                step()

        return attempt

    steps = [
        *[watched] * 8,
        stop,
        restart,
        lambda: chat.compact(),
        lambda: watched(rng.choice(questions()[-3:])) if chat.said else None,
        lambda: chat.undo() if chat.said else None,
        refusable(lambda: chat.do(Service.switch_branch, rng.randint(1, chat.now.session.last_id + 1))),
        refusable(lambda: chat.do(Service.pin, rng.choice(questions()), rng.random() < 0.7)),
        refusable(lambda: chat.do(Service.undo_summary)),
    ]
    total = 0
    for _ in range(60):
        said = chat.said
        with suppress(TooLongError):  # a long question beside pins; every other refusal is a failure
            rng.choice(steps)()
        now = chat.now
        assert not now.running and now.totals.tokens >= total
        total = now.totals.tokens
    stored = chat.whole
    assert sum(message.role == "assistant" and message.status == "done" for message in stored.messages) >= 10
    assert any(message.role == "tool" for message in stored.messages)
    assert any(made.kind in ("summary", "window") for made in stored.compactions)
    assert 400 not in {record.status for record in server.requests}
    done = [(call.input_tokens, call.output_tokens) for call in chat.now.calls if call.status == "done"]
    assert done == [(r.input_tokens, r.output_tokens) for r in server.requests if r.completed]
