"""In a rush, first words go ahead of all other drawing, and nothing is lost by it."""

import asyncio
import threading

import pytest

from chatbot.turns import pacing
from tests.support.standin import Reply


def test_frames_thin_out_with_the_crowd_and_wait_for_a_rush(monkeypatch):
    monkeypatch.setattr(pacing, "RUSH_TAIL_SECONDS", 0)
    running = [1]
    pacer = pacing.Pacer(lambda: running[0])
    assert pacer.frame_seconds() <= 1 / 30
    running[0] = 800
    assert pacer.frame_seconds() == 2
    running[0] = 400
    assert pacer.frame_seconds() == 1

    async def crowd():
        sends = [pacer.sending() for _ in range(pacing.RUSH_SENDS)]
        for send in sends:
            await send.__aenter__()
        assert pacer.frame_seconds() == pacing.RUSH_FRAME_SECONDS
        await sends[0].__aexit__(None, None, None)
        assert not pacer.rush

    asyncio.run(crowd())


def test_the_first_of_a_crowd_do_not_wait_for_the_last_to_start():
    pacer, steps = pacing.Pacer(lambda: 0), []

    async def send(number):
        async with pacer.sending():
            steps.append(("start", number))
            for _ in range(5):
                await asyncio.sleep(0)
            steps.append(("end", number))

    async def crowd():
        await asyncio.gather(*map(send, range(100)))

    asyncio.run(crowd())
    assert [number for step, number in steps if step == "start"] == list(range(100))
    assert steps.index(("end", 0)) < steps.index(("start", 50))


@pytest.mark.parametrize("overlapping", [True, False])
def test_sends_that_come_thick_and_fast_are_a_rush_if_their_turns_overlap(monkeypatch, overlapping):
    monkeypatch.setattr(pacing, "RUSH_SECONDS", 60)
    monkeypatch.setattr(pacing, "RUSH_TAIL_SECONDS", 60)
    running = []
    pacer = pacing.Pacer(running.__len__)

    async def send(turn):
        async with pacer.sending():
            running.extend([turn] * overlapping)

    for turn in range(pacing.RUSH_SENDS):
        assert not pacer.rush
        asyncio.run(send(turn))
    assert pacer.rush == overlapping


def test_in_a_rush_the_first_view_holds_the_first_word_and_the_last_is_whole(chats, server, monkeypatch):
    monkeypatch.setattr(pacing.Pacer, "rush", True)
    monkeypatch.setattr("chatbot.sessions.snapshot.RUSH_WAIT_SECONDS", 60)
    chat, go_on = chats(), threading.Event()
    server.script(Reply("one two three", gate=(1, go_on)))

    async def watch():
        await chat.service.send(chat.id, chat.visitor, "Count")
        views = []
        async for view in chat.service.watch(chat.id, chat.visitor):
            views.append(view)
            go_on.set()
        return views

    first, *_, last = chats.wait(watch())
    assert (first.rush, first.messages[-1].content) == (True, "one")
    assert (last.rush, last.messages[-1].content) == (False, "one two three")
