"""How the last bill corrects the next request's count."""

from tests.support.chats import words
from tests.support.standin import Reply


def test_a_short_calls_framing_is_not_taken_for_a_denser_vocabulary(chats, server):
    chat, long = chats(model="a-model-with-no-known-tokenizer"), words(2_000)
    counted = chat.preview("hi").tokens
    server.script(Reply("ok", usage={"prompt_tokens": counted - 4, "completion_tokens": 1}))
    chat.send("hi")
    chat.send(long)
    call = chat.now.calls[-1]
    assert call.predicted_input == call.counted_input - 4
