"""A locale key only picks the words."""

import re
from pathlib import Path

import chatbot

ROOT = Path(chatbot.__file__).parent


def test_no_code_or_template_branches_on_a_locale_key():
    areas = "|".join(path.stem for path in ROOT.glob("locales/*.toml"))
    key = rf"""["']({areas})\.\w*["']"""
    compared = re.compile(
        rf"([=!]=|\bcase|\.key (not )?in|startswith|startsWith) *[(\[{{]?{key}|{key} *[=!]="
    )
    sources = [path for path in ROOT.rglob("*") if path.suffix in (".py", ".html", ".js")]
    assert [path.name for path in sources if compared.search(path.read_text(encoding="utf-8"))] == []
