"""What mended text becomes in Gradio's Chatbot, in Chromium."""

import random
from itertools import pairwise

import pytest

from chatbot.ui.head import static
from chatbot.ui.markdown import LATEX_DELIMITERS, StreamingMarkdown, to_safe_markdown
from tests.support.apps import free_port, until
from tests.support.markdown_cases import LITERAL, jumble
from tests.support.pages import DRAWN, expect

CODE = (
    "".join(f"    value_{n} = compute({n})  # <u>{n}</u>\n" for n in range(400)) + "x = '" + "y" * 9000 + "'"
)


class Chat:
    def __init__(self, page, value):
        self.page, self.value, self.shown = page, value, 0

    def show(self, *messages, role="assistant"):
        """Each message is a list of pieces. Returns the pieces in the page."""
        self.shown += 1
        mark = f"shown {self.shown}."
        self.value[:] = [
            {"role": role, "content": [{"type": "text", "text": piece} for piece in message]}
            for message in messages
        ] + [{"role": "user" if role == "assistant" else "assistant", "content": mark}]
        self.page.click("#show")
        self.page.get_by_text(mark).wait_for()
        pieces = self.page.locator(f"#chat .{'bot' if role == 'assistant' else 'user'}-row .md")
        self.page.wait_for_function(DRAWN)
        return pieces

    def copied(self):
        return self.page.evaluate("navigator.clipboard.readText()")


@pytest.fixture(scope="module")
def served(browser):
    import gradio as gr

    value = []
    with gr.Blocks(analytics_enabled=False) as demo:
        chatbot = gr.Chatbot(
            elem_id="chat", latex_delimiters=LATEX_DELIMITERS, allow_tags=False, buttons=["copy"]
        )
        gr.Button(elem_id="show").click(lambda: value, None, chatbot)
    styles = static("gradio_internals.css") + static("markdown.css")
    head = f"<style>{styles}</style><script>{static('gradio_internals.js')}</script>"
    _, url, _ = demo.launch(prevent_thread_lock=True, quiet=True, server_port=free_port(), head=head)
    try:
        yield browser.new_context(permissions=["clipboard-read", "clipboard-write"]), url, value
    finally:
        demo.close()


@pytest.fixture
def chat(served):
    context, url, value = served
    page = context.new_page()
    page.route(lambda address: not address.startswith(url), lambda route: route.abort())
    page.goto(url)
    yield Chat(page, value)
    page.close()


@pytest.mark.parametrize("role", ["user", "assistant"])
def test_every_character_shows_and_only_maths_is_maths(chat, role):
    extra = ["**$1.50** now, $2 later", r"角\(\angle A\)是直角", r"\) $$ `$$` \(x\) `\(y\)` $$"]
    pieces = chat.show(*([to_safe_markdown(text)] for text in LITERAL + extra), role=role)
    assert pieces.all_inner_texts()[: len(LITERAL) + 1] == [*LITERAL, "$1.50 now, $2 later"]
    assert pieces.locator(".katex annotation").all_text_contents() == [r"\angle A", "x"]


def test_markdown_and_maths_render(chat):
    text = (
        "# Head\n\n1. **注意：**好\n   ```py\n   def f(): pass\n   ```\n2. ~~no~~ [link](https://example.com)\n\n"
        "|a|b|\n|-|-|\n|1<br>2|\\(|x|\\)|\n\n$$\na<b\n- c\n$$\n\n"
        "\\[\\begin{aligned} a &= 1 \\\\[2pt] b &= 2 \\end{aligned}\\]\n\n```js\nlet half = `"
    )
    piece = chat.show([to_safe_markdown(text)])
    for selector in (
        "h1",
        "li strong",
        "li pre .token.function",
        "ol > li + li s",
        "li a",
        "td br",
        "td .katex",
    ):
        expect(piece.locator(selector)).to_have_count(1)
    assert piece.locator(".katex-display").count() == 2
    assert piece.locator(".katex-error").count() == 0
    assert piece.locator("pre").last.inner_text().strip() == "let half = `"


def test_dollar_maths_and_chemistry_render(chat):
    reactions = [
        "H2O",
        "2KClO3 ->[MnO2][\\Delta] 2KCl + 3O2 ^",
        "[Cu(NH3)4]^2+ + SO4^{2-}(aq) <=> CuSO4*5H2O v",
        "^{235}_{92}U <--> HC#CH <-> $x$ Na+ <- 1/2O2",
        "2H2 + O2 =[点燃] 2H2O",
        "C + O2 \\xlongequal{\\text{点燃}} CO2",
    ]
    text = "设 $f(x)=x^2$，$\\pu{8.3 J/(mol.K)}$\n\n|a|b|\n|-|-|\n|$P(A|B)$|$5|\n\n"
    piece = chat.show([to_safe_markdown(text + "".join(rf"\(\ce{{{each}}}\) " for each in reactions))])
    assert piece.locator(".katex").count() == 3 + len(reactions)
    assert piece.locator(".katex-error, .katex [style*='#cc0000'], [mathcolor]").count() == 0
    assert piece.locator("td annotation").all_text_contents() == ["P(A|B)"]


def test_ticks_and_right_to_left_text(chat):
    piece = chat.show([to_safe_markdown("- [x] done\n- [ ] not\n\nPython هي لغة `f(x);` برمجة.")])
    assert [box.is_checked() for box in piece.get_by_role("checkbox").all()] == [True, False]
    directions = piece.locator("li, p, code").evaluate_all(
        "(all) => all.map((e) => getComputedStyle(e).direction)"
    )
    assert directions == ["ltr", "ltr", "rtl", "ltr"]


def test_on_a_phone_wide_things_scroll_by_themselves(chat):
    chat.page.set_viewport_size({"width": 390, "height": 844})
    row = "|Infrastructure engineering|$120,000|2026-01-15|一个比较长的中文说明文字|\n"
    wide = "\\frac{" + " + ".join("abcdefghijklmnopqrstuvwxyz") + "}{2}"
    piece = chat.show([to_safe_markdown(f"|a|b|c|d|\n|-|-|-|-|\n{row}\n$${wide}$$\n\nSo ${wide}$ too.")])
    piece.locator(".mc-long-formula .katex").wait_for()
    broken = piece.locator("td").evaluate_all(
        """(cells) => cells.flatMap((cell) => [...cell.textContent.matchAll(/[!-~]+/g)].filter((word) => {
            const range = new Range();
            range.setStart(cell.firstChild, word.index);
            range.setEnd(cell.firstChild, word.index + word[0].length);
            return range.getClientRects().length > 1;
        }).map(String))"""
    )
    assert broken == []
    scrolls = "(part) => { part.scrollLeft = 30; return part.scrollLeft > 0 }"
    for selector in (".mc-table", ".mc-formula", ".mc-long-formula"):
        assert piece.locator(selector).evaluate(scrolls), selector
    assert not chat.page.locator(".bot-row .message-content").evaluate(scrolls)


def test_code_shows_exactly(chat):
    codes = [
        "echo $$ <u>",
        "kill $$",
        r"\(a\) \[b\] &amp;",
        "all:\n\tmake",
        "%%%LATEX_BLOCK_0%%%",
        "```\n<u>",
    ]
    text = "".join(
        f"````{language}\n{code}\n````\n$$x$$\n" for code in codes for language in ("sh", "constructor")
    )
    piece = chat.show([to_safe_markdown(text)])
    assert piece.locator("pre").all_text_contents() == [f"{code}\n" for code in codes for _ in range(2)]
    assert piece.locator(".katex").count() == 12


def test_no_text_becomes_an_element(chat):
    chance = random.Random(0)
    texts = [
        "$$<u>a</u>$$ \\(</span><u>\\) \\[ $$ <u> $$ \\]",
        "`$$` <u> `$$`",
        "```\n$$\n```\n$$a$$\n```\n<u>a</u>\n```",
        "![a](https://example.com/a.png) <img src=https://example.com/b.png>",
        '[a](https://example.com "\\"><u>")',
        "```mermaid\ngraph TD; A-->B\n```",
        "\\(\\includegraphics{https://example.com/c.png} \\htmlClass{x}{y}\\)",
        *(jumble(chance, 40) for _ in range(300)),
    ]
    pieces = chat.show(*([mended] for text in texts if (mended := to_safe_markdown(text))))
    assert pieces.count() > 300
    assert pieces.locator("u, img, .x, .mermaid, .latex-block").count() == 0
    assert "undefined" not in "".join(pieces.all_text_contents())  # a formula's stand-in gone astray


def test_a_formula_can_neither_hang_nor_cover_the_page(chat):
    costly = [r"\(\def\a#1{#1#1}\a{\a{\a{x}}}\)", r"$$\begin{alignedat}{999999999}a\end{alignedat}$$"]
    cover = r"\(\smash{\rlap{\kern-50em\rule[-50em]{200em}{100em}}}\)"
    pieces = chat.show(*([to_safe_markdown(text)] for text in [*costly, cover]))
    assert pieces.all_inner_texts()[:2] == costly
    assert pieces.first.evaluate(
        "(piece) => { const box = piece.getBoundingClientRect();"
        " return piece.contains(document.elementFromPoint(box.x + 20, box.y + 10)) }"
    )


def test_finished_pieces_stay_in_the_page_as_one_bubble(chat):
    text, blocks = "A paragraph of the reply.\n\n" * 200, StreamingMarkdown()
    pieces = chat.show(blocks.of(text))
    first = pieces.locator("p").first.element_handle()
    chat.show(blocks.of(text * 2))
    assert first.evaluate("(node) => node.isConnected")
    assert pieces.count() > 4
    assert chat.page.locator(".bot-row").count() == 1
    tops = pieces.locator("p").evaluate_all("(all) => all.map((p) => p.getBoundingClientRect().top)")
    assert len({round(below - above) for above, below in pairwise(tops)}) == 1


def test_copy_gives_a_long_code_block_whole(chat):
    pieces = chat.show(StreamingMarkdown().of(f"```python\n{CODE}\n```\n\n```\nanother\n```"))
    assert pieces.count() > 3
    expect(pieces.locator(".copy_code_button:visible")).to_have_count(2)
    pieces.locator(".copy_code_button").first.click()
    until(lambda: chat.copied() == CODE)
    assert chat.copied() == CODE  # Gradio's own copy, of one piece, has not come after it
