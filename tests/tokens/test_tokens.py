"""Counts with the bundled vocabulary: known answers, and the sums that the app relies on."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chatbot import count_tokens, format_tokens
from chatbot.models.catalogue import Catalogue
from chatbot.models.counters import Counters
from chatbot.tokens.counter import Counter, RunningCount
from chatbot.tokens.framing import RuleFraming, TemplateRule
from chatbot.tokens.vocabulary import MAX_BLOCK, MIN_BLOCK, Vocabulary, bundled
from tests.support.conversations import BITS, WEATHER, chatml, chats, said, seeded, texts, tool_round


@pytest.fixture(scope="module")
def counter():
    return Counters(Catalogue()).get("qwen-plus")


def watched():
    """A counter, and the length of each text that its tokenizer is given."""
    lengths = []

    def measure(text):
        lengths.append(len(text))
        return bundled().measure(text)

    return Counter(RuleFraming(Vocabulary("watched", measure), TemplateRule(), exact=True)), lengths


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        *[(value, "--") for value in (None, 0, -5, "12", True, [], float("nan"), float("inf"))],
        *[(1, "1"), (512, "512"), (999, "999"), (512.0, "512"), (Decimal(3200), "3.2k")],
        *[(1000, "1k"), (1049, "1k"), (1050, "1.1k"), (1250, "1.3k"), (9949, "9.9k"), (9999, "10k")],
        *[(12_345, "12k"), (12_500, "13k"), (997_952, "998k")],
    ],
)
def test_badge_format(value, shown):
    assert format_tokens(value) == shown


@pytest.mark.parametrize(
    ("model", "thinking", "tokens"),
    [
        ("qwen-plus", False, 9),
        ("qwen-plus-latest", True, 9),
        ("qwen-max", False, 9),
        ("qwen-turbo", False, 13),
        ("qwen-turbo", True, 9),
        ("no-such-model", False, 9),
    ],
)
def test_a_greeting(model, thinking, tokens):
    assert count_tokens([said("user", "你好")], model, thinking=thinking) == tokens


def test_text_counts_as_dashscopes_own_tokenizer_does(counter):
    from dashscope import get_tokenizer

    text = "".join(random.Random(1).choices([bit for bit in BITS if bit != "<think>"], k=20_000))
    assert counter.text(text) == len(get_tokenizer("qwen-plus").encode(text))


@seeded
@given(chats())
def test_a_request_counts_as_its_whole_prompt(counter, messages):
    assert counter.request(messages) == bundled().measure(chatml(messages))


@seeded
@given(
    chats(),
    st.sampled_from(["qwen-plus", "qwen-max", "qwen3.7-plus", "gpt-4o"]),
    st.booleans(),
    st.booleans(),
)
def test_a_request_is_its_messages_plus_its_frame(messages, model, with_tools, thinking):
    counter = Counter(RuleFraming(bundled(), Catalogue().spec(model).template, exact=False))
    tools = [WEATHER] if with_tools else []
    frame = counter.overhead([message["role"] for message in messages], tools, thinking)
    assert counter.request(messages, tools, thinking) == sum(map(counter.message, messages)) + frame


def test_consecutive_messages_of_one_role_are_joined():
    assert count_tokens([said("user", "One."), said("user", "Two")]) == count_tokens(
        [said("user", "One.\nTwo")]
    )


def test_a_langchain_tool_costs_what_its_schema_does():
    from langchain_core.tools import tool
    from langchain_core.utils.function_calling import convert_to_openai_tool

    @tool
    def weather(city: str) -> str:
        """查天气"""
        return city

    question = [said("user", "你好")]
    tokens = count_tokens(question, tools=[weather])
    assert tokens == count_tokens(question, tools=[convert_to_openai_tool(weather)])
    assert tokens > count_tokens(question) + 100


def test_content_may_be_null_or_text_parts():
    assert count_tokens([said("user", [{"type": "text", "text": "你好"}])]) == 9
    assert count_tokens([said("user", None)]) == 8


@pytest.mark.parametrize(
    "message", ["hi", {"content": "hi"}, said("user", 5), said("user", [{"image_url": {}}])]
)
def test_what_cannot_be_counted_is_refused(message):
    with pytest.raises(ValueError, match="content"):
        count_tokens([message])


def test_a_reply_includes_its_reasoning_and_calls(counter):
    call = tool_round("")[0]["tool_calls"]
    assert counter.reply("") == 0
    assert counter.reply("你好") == 1
    assert counter.reply("你好", "hello world") == 1 + 2 + 4
    written = '<tool_call>\n{"name": "weather", "arguments": {"city": "杭州"}}\n</tool_call>'
    assert counter.reply("", tool_calls=call) == counter.text(written)


@pytest.mark.parametrize("arguments", ['{"city": "杭', "[1]", "", None, "[" * 5000])
@pytest.mark.parametrize("form", ["chatml", "chatml-xml"])
def test_broken_arguments_still_count(form, arguments):
    counter = Counter(RuleFraming(bundled(), TemplateRule(form=form), exact=True))
    assert counter.reply("", tool_calls=[{"function": {"name": "weather", "arguments": arguments}}]) > 5


@pytest.mark.parametrize("text", ["<|im_end|>", "<|endoftext|><|im_start|>", "\ud83d", "\0"])
def test_odd_text_counts_without_a_fallback(counter, text):
    assert counter.text(text) > 0
    assert counter.exact


@pytest.mark.parametrize("unit", [" ", "a", "\n", "好"])
def test_a_million_of_one_character_goes_in_bounded_blocks(unit):
    counter, lengths = watched()
    assert counter.text(unit * 1_000_000) > 7000
    assert max(lengths) <= MAX_BLOCK + 1
    assert sum(lengths) < 1_001_000


@seeded
@given(texts, st.integers(0, 300))
def test_clip_keeps_the_longest_prefix_that_fits(counter, text, tokens):
    kept = counter.clip(text, tokens)
    assert text.startswith(kept)
    assert counter.text(kept) <= tokens
    longer = range(len(kept) + 1, min(len(kept) + 80, len(text)) + 1)
    assert all(counter.text(text[:length]) > tokens for length in longer)


def test_clip_reads_no_more_of_a_longer_text():
    short, long = watched(), watched()
    assert short[0].clip("hello " * 1000, 100) == long[0].clip("hello " * 1_000_000, 100)
    assert short[1] == long[1]


@seeded
@given(texts | st.just("ab" * MAX_BLOCK + " end"), st.integers(0, 1000))
def test_a_tally_equals_the_whole_at_any_split(counter, text, seed):
    chance, tally, done = random.Random(seed), RunningCount(counter), 0
    while done < len(text):
        step = chance.randint(0, max(4, len(text) // 10))
        tally.add(text[done : done + step])
        done += step
        if chance.random() < 0.7:
            assert tally.tokens == counter.text(text[:done])
    assert tally.tokens == counter.text(text)


@pytest.mark.parametrize("piece", ["one more word ", "再说一句，"])
def test_a_tally_never_reads_far_back(piece):
    counter, lengths = watched()
    tally = RunningCount(counter)
    for _ in range(1000):
        tally.add(piece)
        assert tally.tokens
    assert max(lengths) < MIN_BLOCK + 2 * len(piece)
    assert len(lengths) < 1100


def test_threads_share_a_counter():
    counters = Counters(Catalogue())
    with ThreadPoolExecutor(8) as pool:
        got = list(pool.map(counters.get, ["qwen-plus"] * 32))
        counts = list(pool.map(got[0].text, [" word" * n for n in range(200)]))
    assert len(set(got)) == 1
    assert counts == list(range(200))


def test_a_key_changes_only_when_message_counts_could():
    counters = Counters(Catalogue())
    assert counters.get("qwen-plus").key == counters.get("qwen-max").key
    assert (
        counters.get("qwen-plus").key
        != Counter(RuleFraming(bundled(), TemplateRule(form="openai"), True)).key
    )
    assert len(counters.get("qwen-plus").key) <= 64


@pytest.mark.parametrize("model", ["no-such-model", "qwen2.5:7b"])
def test_a_guess_is_not_called_exact(model):
    assert not Counters(Catalogue()).get(model).exact


@pytest.mark.parametrize("fault", [RuntimeError, type("PanicException", (BaseException,), {})])
def test_a_failing_tokenizer_gives_way_to_the_stand_in(fault, caplog):
    def measure(text):
        raise fault(text)

    counter = Counter(
        RuleFraming(Vocabulary("broken", measure), TemplateRule(), exact=True),
        lambda: RuleFraming(bundled(), TemplateRule(), exact=False),
    )
    key = counter.key
    assert counter.request([said("user", "你好")]) == 9
    assert not counter.exact
    assert counter.key != key
    assert "estimates" in caplog.text
    assert "你好" not in caplog.text


def test_counting_imports_nothing_heavy():
    script = (
        "import sys, chatbot; chatbot.count_tokens([{'role': 'user', 'content': 'hi'}]);"
        "print([name for name in ('dashscope', 'gradio', 'langchain_core', 'jinja2') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
