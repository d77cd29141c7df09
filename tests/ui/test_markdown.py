"""Mending and cutting, without a browser."""

import html
import random
import re

import pytest

from chatbot.ui.markdown import StreamingMarkdown, pieces, to_safe_markdown
from tests.support.markdown_cases import ESCAPED, LITERAL, jumble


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
        ("Python**3.12**版本，共**5**个", "Python<strong>3.12</strong>版本，共<strong>5</strong>个"),
        ("2**10是**很大**的数", "2**10是<strong>很大</strong>的数"),
        ("这是*斜体*文字，用*Python*写", "这是<em>斜体</em>文字，用<em>Python</em>写"),
        ("- [x] done\n- [ ] **not**", 'disabled checked>done</li><li><input type="checkbox"'),
        ("- [x](https://example.com) a", '<li><a href="https://example.com">x</a> a'),
        ("a|b\n:-:|-\n1|2", '<td style="text-align:center">1</td><td>2</td>'),
        ("|a|b|c|\n|-|-|-|\n|$x|y|z$|", "x</td><td>y</td><td>z"),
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


@pytest.mark.parametrize(("text", "meant"), ESCAPED.items())
def test_escapes_count_in_a_reply_but_not_in_typed_text(text, meant):
    assert shown(*StreamingMarkdown().of(text)) == meant
    assert shown(*StreamingMarkdown(typed=True).of(text)) == text


def formulas(text):
    return [html.unescape(tex) for tex in re.findall(r"<span[^>]*>..(.*?)..</span>", to_safe_markdown(text))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("设 $f(x)=x^2$，则$a_1$与$b$相等", ["f(x)=x^2", "a_1", "b"]),
        ("已知 $ a + b = 5 $，求 $ ab $ 和 $ \\frac{1}{2} $。", ["a + b = 5", "ab", r"\frac{1}{2}"]),
        (r"It costs $5, so $x = 5$ and $\$x$ is $20.", ["x = 5", r"\$x"]),
        (
            r"the $n$th, H$_2$O, $30^\circ$C, $5$, $[0, 1)$, $-1$",
            ["n", "_2", r"30^\circ", "5", "[0, 1)", "-1"],
        ),
        (
            r"**$a*b*c$**, $f'$, $Na^+$, $x > 0$, $n log n$, $\alpha $",
            ["a*b*c", "f'", "Na^+", "x > 0", "n log n", r"\alpha"],
        ),
        (
            r"$S_{三角形}$ $速度=路程/时间$ $5 \text{ per day}$",
            ["S_{三角形}", "速度=路程/时间", r"5 \text{ per day}"],
        ),
        (r"$\left\{ x \right.$ and $$E = mc^2$$ and `$y$`", [r"\left\{ x \right.", "E = mc^2"]),
        ("$$\nspeed is distance over time\n$$", ["\nspeed is distance over time\n"]),
        ("So:\n$\nx = 2 cm\n$\nwith $-$ and $v = 3 km/h$", ["x = 2 cm\n", "-", "v = 3 km/h"]),
        (r"as shown \[1\], \[a+b\]", ["a+b"]),
        ("|$P(A|B)$|b|\n|-|-|\n|$|x|$|$5|\n|$5|$6|\n|$\\|v\\|$|$a\\|b$|", ["P(A|B)", "|x|", r"\|v\|", "a|b"]),
    ],
)
def test_formulas_are_found(text, expected):
    assert formulas(text) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (r"\ce{H2O}", "H_{2}O"),
        (r"\ce{2H2 + O2 -> 2H2O}", r"2H_{2}+O_{2}\xrightarrow{\quad}2H_{2}O"),
        (
            r"\ce{SO4^2- + Ba^{2+} <=> BaSO4 v}",
            r"SO_{4}{}^{2-}+Ba{}^{2+}\xrightleftharpoons{\quad}BaSO_{4}\downarrow",
        ),
        (r"\ce{NO3-(aq)}", "NO_{3}{}^{-}(aq)"),
        (r"\ce{CuSO4.5H2O}", r"CuSO_{4}\cdot5H_{2}O"),
        (r"\ce{CH3-CH=CH2}", "CH_{3}{-}CH{=}CH_{2}"),
        (r"\ce{A ->[\Delta][MnO2] B}", r"A\xrightarrow[MnO_{2}]{\Delta}B"),
        (r"\ce{^{14}_{6}C}", "{}^{14}_{6}C"),
        (r"\pu{1.2e3 kJ.mol-1}", r"1.2\times10^{3}\,kJ{\cdot}mol^{-1}"),
    ],
)
def test_chemistry_is_spelled_out(source, expected):
    (tex,) = formulas(f"${source}$")
    assert re.sub(r"\\mathrm\{((?:[^{}]|\{[^{}]*\})*)\}", r"\1", tex).replace(" ", "") == expected


@pytest.mark.parametrize(
    "document",
    [
        "# Install\n\n```bash\npip install x\n```\n\nThen:\n\n```\nrun\n```\nDone.",
        "```bash\nls\n```",
        "- Run\n  ```bash\n  ls\n  ```",
        "# Notes\n\n## License",
        "```bash\nls\n```\nThen\n```bash\n" + "echo a line\n" * 60 + "```",
        "Intro\n```bash\n" + "echo a line\n" * 60 + "```\n" + "More text.\n" * 30 + "The end.",
    ],
)
def test_fences_inside_a_markdown_fence_stay_inside(document, small_pieces):
    # One end may serve for both fences.
    for end in {"\n```", "" if document.endswith("\n```") else "\n```"}:
        text, growing = f"```markdown\n{document}{end}\n\nThat is **all**.", StreamingMarkdown()
        growing.of(text)
        drawn = "\n".join(growing.finished(text))
        code = [found[1] for found in re.findall(r"^(`{3,})\n(.*?)\n\1$", drawn, re.DOTALL | re.MULTILINE)]
        assert "\n".join(code) == document
        assert drawn.endswith("<p>That is <strong>all</strong>.</p>")


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("Python هي لغة برمجة.", '<p dir="rtl">'),
        ("השתמש ב Visual Studio Code", '<p dir="rtl">'),
        ("The word שלום means peace.", "<p>"),
        ("- Python\n- لغة سهلة", '<ul dir="rtl"><li>Python'),
        ("> שלום עולם טוב\n>\n> Hello", '<blockquote dir="rtl"><p>שלום עולם טוב</p><p dir="ltr">'),
    ],
)
def test_a_block_reads_the_way_of_most_of_its_words(text, start):
    assert to_safe_markdown(text).startswith(start)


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
