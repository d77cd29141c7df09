"""With only an address set, on real llama.cpp and real Ollama."""

import pytest

from chatbot.service import Service
from tests.support import real_servers, tiny_qwen
from tests.support.chats import is_summary, words
from tests.support.engines import notices
from tests.support.real_servers import tapped

pytestmark = pytest.mark.slow

WINDOW = 1024
TURN_SECONDS = 900  # one thread, on a machine that may be busy
CHINESE = "请把这句话记下来：长江是中国最长的河流，全长六千三百多公里。"
TOPICS = ["bread", "rivers", "chess", "bees", "trains", "glass", "maps", "tea", "clocks", "wool"]


@pytest.fixture(scope="module")
def gguf(tmp_path_factory):
    return real_servers.make_gguf(tmp_path_factory.mktemp("gguf") / "smol.gguf")


@pytest.fixture(scope="module")
def llama(gguf):
    with real_servers.llama_cpp(gguf, WINDOW) as url:
        yield url


@pytest.fixture(scope="module")
def ollama(gguf, tmp_path_factory):
    with real_servers.ollama(gguf, WINDOW, tmp_path_factory.mktemp("ollama")) as url:
        yield url


def open_chat(chats, url, **settings):
    chat = chats(provider="openai", base_url=url, **settings)
    chat.do(Service.set_options, {"max_reply_tokens": 4, "temperature": 0})  # to keep it quick
    chat.send = lambda text: chat.begin(text).result(TURN_SECONDS)
    return chat


@pytest.mark.parametrize("engine", ["llama", "ollama"])
def test_forty_turns_in_a_small_window(chats, request, engine):
    with tapped(request.getfixturevalue(engine)) as (url, seen):
        chat = open_chat(chats, url)
        assert chat.send("My locker code is 7391, please remember it.").error is None
        for turn in range(38):
            text = f"Question {turn}: tell me a fact about {TOPICS[turn % 10]}."
            assert chat.send(CHINESE if turn % 20 == 5 else text).error is None
        assert chat.send("What is my locker code?").error is None
        now, calls = chat.now, chat.whole.calls

    asked = next(body for body, _ in reversed(seen) if not is_summary(body))
    assert "7391" in str(asked["messages"]) and "What is my locker code?" in str(asked["messages"][-1])
    assert "7391" not in str(asked["messages"][1:-1])  # so the history did not simply fit
    assert (now.config.window, now.config.window_assumed, now.config.free) == (WINDOW, False, True)
    assert {status for _, status in seen} == {200}
    assert all(call.input_tokens + call.output_tokens <= WINDOW for call in calls)
    # A bill that matches our count shows that the server read every message.
    gaps = [abs(call.input_tokens - call.counted_input) for call in calls if call.source == "billed"]
    assert len(gaps) >= 40 and max(gaps) <= (0 if engine == "llama" else 5)
    assert not {"servers.cut", "servers.maybe_cut"} & set(notices(chat))


@pytest.mark.parametrize("system_prompt", ["", "你是一个助手。"])
def test_llama_cpp_bills_what_was_predicted(chats, llama, system_prompt):
    chat = open_chat(chats, llama, system_prompt=system_prompt)
    chat.chats.wait(chat.service.refresh_models(60))
    for text in ("Hello there!", CHINESE, "\n\n  def f(x):\n\treturn 1 🙂 <|im_end|>"):
        predicted = chat.preview(text).tokens
        chat.send(text)
        call = chat.now.calls[-1]
        assert (call.source, call.input_tokens, call.counted_input) == ("billed", predicted, predicted)


def test_llama_cpp_counts_tools_and_thinking_under_qwen3s_template(chats, gguf):
    with real_servers.llama_cpp(gguf, 2048, "--chat-template-file", tiny_qwen.template_file()) as url:
        chat = open_chat(chats, url)
        for options in ({"thinking": True}, {"thinking": False}, {"tools": True}):
            chat.do(Service.set_options, options)
            chat.send("你好")
        config = chat.now.config
    assert config.can_think and config.tools and config.exact
    assert [call.input_tokens - call.counted_input for call in chat.now.calls] == [0, 0, 0]


def test_ollama_is_asked_before_a_first_long_prompt(chats, ollama):
    with tapped(ollama) as (url, seen):
        chat = open_chat(chats, url.removesuffix("/v1"), memory="window")
        chat.fill([(f"{turn} {CHINESE}", "好的。") for turn in range(40)])
        assert chat.send("Thanks.").error is None
    assert chat.now.config.model == "smol:latest"
    assert all(abs(call.counted_input - call.input_tokens) <= 5 for call in chat.now.calls)
    assert "check" not in {call.purpose for call in chat.now.calls} and seen


@pytest.mark.parametrize("engine", ["llama", "ollama"])
def test_behind_a_gateway_the_window_is_learned(chats, request, engine):
    """llama.cpp refuses the long prompt, and Ollama cuts it."""
    with tapped(request.getfixturevalue(engine), only_v1=True) as (url, seen):
        chat = open_chat(chats, url, memory="window")
        chat.fill([(words(60, "apple"), "Fine.")] * 30)
        assert chat.send("Hello?").error is None
        last = chat.now.calls[-1]
        assert abs(last.input_tokens - last.counted_input) < 50 and len(chat.said) == 62
        assert ("servers.cut" in notices(chat)) == (engine == "ollama")
        again = chat.on(chats(provider="openai", base_url=url, model=chat.now.config.model)).now.config
    assert 900 < again.window <= WINDOW and not again.free
    assert [status for _, status in seen] == ([400, 200] if engine == "llama" else [200] * 3)
