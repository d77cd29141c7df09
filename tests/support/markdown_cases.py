"""Texts shared by the Markdown tests."""

# Each shows exactly as typed.
LITERAL = [
    "List<String>",
    "a<b and b>c",
    "3~5天，7~9天",
    "$1.50 now, $2 later",
    "$5 and $20",
    "cheap ($$), dear ($$$)",
    "$, $$ or $$$; from $$ to $$$$",
    "$$ moderate, $$ also",
    "$5-$10, US$5 or US$6, 5$ or 6$, $ 5 and $ 6",
    "5 $ + 3 $",
    "$5/month (in $), the signs “$” and “$”",
    "原价$5，折后$ 3，约合$20元或$。",
    "$HOME/$USER, $HOME:$PATH, ${a}${b}, $(pwd)/$(date), $a = $b, $1 and $?",
    "=$A$1+$B$2 and $A:$A",
    r"$env:PATH\bin;$HOME",
    r"C:\Program Files\_cache, D:\文档\_草稿, .\_build, %TEMP%\_x, src\*.py, ^a\$b, \d+\.\d+\$",
    "&copy and AT&T",
    "单价*数量*折扣，总数=甲*乙*丙，匹配*.py和*.js",
    "2**10是1024，x**2和y**2，src/**/a/**",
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

# Each shows as typed in a person's own message, and as its twin in a reply.
ESCAPED = {
    r"\$15 or \$20": "$15 or $20",
    r"file\_name and \*stars\*": "file_name and *stars*",
    "AT&amp;T &lt;u&gt; &#36;&#36;x&#36;&#36;": "AT&T <u> $$x$$",
    r"1\. C\# \> C": "1. C# > C",
    r"In C:\Temp open a\_b": r"In C:\Temp open a_b",
}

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
    *("\\ce{", "}", "x^2", "&#36;", "&#92;", "\n- [x] ", "\n```md\n", "שלום"),
    *("%%%LATEX_BLOCK_0%%%", "<br>", "<u>", "</code></pre>", "<u class=x>", "<!--", "\u2028"),
]


def jumble(random, length):
    return "".join(random.choices(FRAGMENTS, k=length))
