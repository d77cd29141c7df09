"""What is claimed for reading a session whole covers what that takes, whatever its characters."""

import tracemalloc
from types import SimpleNamespace

import pytest
from gradio.server_messages import ProcessCompletedMessage

from chatbot.people.caller import Caller
from chatbot.server.memory_limit import MemoryClaim
from chatbot.server.resource_limits import ResourceLimits
from chatbot.ui.gradio_internals import StreamFormat

TEXTS = {
    "plain": "Some words. " * 4_000,
    "controls": "a\x01\x02\x1b" * 12_000,
    "escapes": 'a"\\\n' * 12_000,
    "line separators": "a\x85\u2028" * 8_000,
    "one emoji": "Some words. " * 4_000 + "🙂",
    "Chinese": "一些文字。" * 3_200,
}


@pytest.mark.slow
@pytest.mark.parametrize("work", ["history", "export"])
@pytest.mark.parametrize("kind", TEXTS)
def test_the_claim_covers_the_text_and_its_answer(chats, kind, work):
    chat = chats()
    chat.fill([(TEXTS[kind], TEXTS[kind])] * 20)
    resources = ResourceLimits(chat.service, 600)
    claim = MemoryClaim(resources.memory, Caller())

    async def read():
        request = SimpleNamespace(state=SimpleNamespace(claim=claim))
        async with resources.costly(work, request, chat.id, chat.visitor):
            tracemalloc.start()
            if work == "export":
                return await chat.service.export_document(chat.id)
            return [message.content for message in await chat.service.history(chat.id)]

    try:
        answer = ProcessCompletedMessage(output={"data": [chats.wait(read())]}, success=True)
        frame = StreamFormat(plain=True).frame(answer)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    needed = held + len(frame)  # the JSON is copied into its frame
    assert 0.98 * needed <= claim.size < 2 * needed
