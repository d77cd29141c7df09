"""Mending and cutting, without a browser."""

import html
import random
import re

import pytest

from chatbot.ui.markdown import StreamingMarkdown, pieces, to_safe_markdown
from tests.support.markdown_cases import LITERAL, jumble


def shown(mended):
    return html.unescape(re.sub(r"<[^>]*>", "", mended))


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_CHARS", 50)
    monkeypatch.setattr(pieces, "LONGEST_PIECE_CHARS", 200)
    monkeypatch.setattr(pieces, "RICH_CHARS", 1500)
    monkeypatch.setattr(pieces, "PLAIN_PIECE_CHARS", 300)


@pytest.mark.parametrize("text", LITERAL)
def test_every_character_shows(text):
    assert shown(to_safe_markdown(text)) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**注意：**请看", "<strong>注意：</strong>请看"),
        ("他说**“好”**就走", "他说<strong>“好”</strong>就走"),
        ("用Python**很好**用", "<strong>很好</strong>"),
        ("*a* _b_ ***c*** ~~旧的。~~新", "<em>a</em> <em>b</em> <em><strong>c</strong></em> <s>旧的。</s>新"),
        ("```print(1)\nx\n```", "<p>print(1)</p>"),
        ("Title\n===", "<h1>Title</h1>"),
        ("Steps:\n-", "<p>Steps:<br>-</p>"),
        ("3. a\n7. b", '<li value="7">b</li>'),
        ("1. a\n1. b", "<li>b</li>"),
        ("def f():\n  return 1", "<br>&nbsp;&nbsp;return 1"),
        ("见https://example.com/a_(b)。", '<a href="https://example.com/a_(b)">'),
        ("![cat](https://example.com/c.png)", '<a href="https://example.com/c.png">cat</a>'),
        ("[](https://example.com)", ">https://example.com</a>"),
        ("|a|b|\n|-|-|\n|`x|y`|1<br>2|", "<td><code>x|y</code></td><td>1<br>2</td>"),
        ("|a|b|\n|-|-|\n|1|2|3|", "<td>1</td><td>2|3</td>"),
        ("|a|b|c|\n|-|-|-|\n|1|", "<td>1</td><td></td><td></td>"),
        ("```py\nif a<b:", "```python\nif a<b:\n```"),
    ],
)
def test_markdown_is_kept(text, expected):
    assert expected in to_safe_markdown(text)


def test_a_wide_table_is_not_padded_out_of_short_lines():
    assert to_safe_markdown("|a" * 40 + "\n" + "|-" * 40 + "\n" + "a\n" * 400).count("<td") == 0


def test_very_large_text_is_plain():
    text = "**a** <u> " * 20_000
    assert shown(to_safe_markdown(text)) == text


def test_a_short_reply_is_one_piece_and_no_reply_is_none():
    assert StreamingMarkdown().of("One.\n\n- two") == [to_safe_markdown("One.\n\n- two")]
    assert StreamingMarkdown().of(" \n") == []


def test_text_that_starts_over_is_cut_afresh():
    blocks = StreamingMarkdown()
    blocks.of("first\n\n" * 1000)
    assert blocks.of("second\n\n" * 1000) == StreamingMarkdown().of("second\n\n" * 1000)
    assert blocks.of("third") == [to_safe_markdown("third")]


@pytest.mark.parametrize("seed", range(40))
def test_finished_pieces_never_change_however_the_text_arrives(seed, small_pieces):
    chance = random.Random(seed)
    text = jumble(chance, 600)
    blocks, finished, end = StreamingMarkdown(), [], 0
    while end < len(text):
        end += chance.choice([1, 3, 20, 150])
        now = blocks.of(text[:end])
        assert now[: len(finished)] == finished
        finished = now[:-1]
    assert now == StreamingMarkdown().of(text)


@pytest.mark.parametrize("seed", range(40))
def test_no_word_is_lost_at_a_cut(seed, small_pieces):
    chance = random.Random(seed)
    marks = [
        "\n",
        "\n\n",
        "\r\n",
        " ",
        "\n- ",
        "\n  - ",
        "\n> ",
        "\n```\n\n",
        "\n  ```\n\n",
        " | ",
        "\n|-|-|\n",
    ]
    words = [chr(0x4E00 + number) for number in range(400)]
    text = "".join(word + chance.choice(marks[: 3 + seed % 9]) for word in words)
    assert list(dict.fromkeys(re.findall("[一-鿿]", "".join(StreamingMarkdown().of(text))))) == words


@pytest.mark.parametrize(
    ("start", "unit"),
    [
        ("", "A sentence.\n\n"),
        ("", "a line\n"),
        ("", "字"),
        ("", "- item\n"),
        ("- top\n", "  - item\n"),
        ("```python\n", "x = 1\n\n"),
        ("```json\n", "[1,2],"),
        ("|a|b|\n|-|-|\n", "|1|2|\n"),
    ],
)
def test_a_frame_parses_only_the_end_of_a_long_reply(start, unit, monkeypatch):
    text = start + unit * (30_000 // len(unit))
    blocks = StreamingMarkdown()
    blocks.of(text)
    parsed = []
    monkeypatch.setattr(pieces, "render", lambda source, *_: parsed.append(len(source)))
    blocks.of(text + unit)
    assert 0 < sum(parsed) < pieces.LONGEST_PIECE_CHARS + 100


def test_tables_fences_and_formulas_survive_cuts(small_pieces):
    table = StreamingMarkdown().of("|a|b|\n|-|-|\n" + "|1|2|\n" * 100)
    assert len(table) > 2
    assert "".join(table).count("<td>1</td><td>2</td>") == 100
    code = StreamingMarkdown().of("1. Run:\n   ```py\n" + "   # not a heading\n" * 40 + "   ```\n2. Done")
    assert len(code) > 2
    assert "".join(code).count("\n# not a heading") == 40
    assert '<li value="2">Done</li>' in code[-1]
    maths = StreamingMarkdown().of("Look:\n$$\na\n" + "- b\n" * 20 + "$$\nSo.")
    assert "<li" not in "".join(maths)
