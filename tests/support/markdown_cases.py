"""Texts shared by the Markdown tests."""

# Each shows exactly as typed.
LITERAL = [
    "List<String>",
    "a<b and b>c",
    "3~5天，7~9天",
    "$1.50 now, $2 later",
    "&amp; &lt; &#36; &copy",
    r"C:\Users\_me\.config\*.txt and \\server\share\$x",
    "2*3*4 and (a+b)*(c+d)*(e) and x**2 + y**2",
    "长*宽*高",
    "src/*.py, lib/*.js, __init__.py, snake_case_name, f(*args, **kwargs)",
    "[1]: https://example.com/a_b_c 'title'",
    "handlers[0](event)",
    "[x](javascript:alert(1))",
    "<https://example.com> <me@example.com>",
    "<!-- note --> <br> <script>alert(1)</script>",
    "%%%LATEX_BLOCK_0%%%",
    r"only an opener \( or \[ or $$",
    r"¯\_(ツ)_/¯",
    "+",
    "#",
    ">" * 40 + " deep",
]

FRAGMENTS = [
    *("\n", "\n", "\n\n", "\r\n", " ", "    ", "\t", "word ", "汉字。", "- ", "1. ", "> ", "# ", "---"),
    *(
        "```",
        "```\n",
        "\n```py\n",
        "\n```mermaid\n",
        "~~~",
        "`",
        "**",
        "*",
        "~~",
        "_",
        "|",
        "\n|a|b|\n|-|-|\n",
    ),
    *("$$", "$", "\\(", "\\)", "\\[", "\\]", "\\", "[", "](https://example.com/$$)", "![", '"', "&lt;"),
    *("%%%LATEX_BLOCK_0%%%", "<br>", "<u>", "</code></pre>", "<u class=x>", "<!--", "\u2028"),
]


def jumble(random, length):
    return "".join(random.choices(FRAGMENTS, k=length))
