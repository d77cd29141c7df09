"""axe-core finds nothing against WCAG 2.2 AA."""

import pytest

from chatbot.ui.tab import PANELS
from tests.support.accessibility import faults
from tests.support.pages import DESKTOP, PHONE, SUMMARY, expect, serving, turns, visiting
from tests.support.standin import Reply

app, model, page = serving()

RICH = """# Title

A [link](https://example.com), `code` and \\(x^2\\).

```python
@cache  # a comment
class Thing(Base):
    def twice(self, x=1.5):
        return f"{x} text" * 2 or None
```

```html
<!-- a comment --><a href="x">&amp;</a>
```

```diff
+ added
- removed
```

| Name | Price |
|---|---|
| Tea | $5 |

> Quoted

- [x] done
"""


@pytest.mark.parametrize(
    ("scheme", "viewport"),
    [("light", DESKTOP), ("dark", DESKTOP), ("dark", PHONE)],
    ids=["light", "dark", "phone"],
)
def test_every_panel_and_kind_of_message_passes(browser, app, model, scheme, viewport):
    with visiting(browser, app, color_scheme=scheme, viewport=viewport, reduced_motion="reduce") as page:
        # axe takes contained text to lie behind its own message, and would skip it. No colour changes.
        page.tab.add_style_tag(content="#chat [role=log] * { contain: none !important; }")
        judged = set()
        found = faults(page, judged)
        page.start_from(turns(12, 100))
        page.open("memory")
        page.button("Compact now").click()
        expect(page.panel.locator("textarea")).to_have_value(SUMMARY)
        page.idle()
        page.choose("attach", "notes.txt", "Some notes.")
        expect(page.tray).to_contain_text("notes.txt")
        model.script(Reply(RICH, reasoning="Hmm."), Reply(status=401, code="invalid_api_key"))
        page.say("Show me")
        page.unfold("Reasoning")
        parts = [page.chat.locator(part).first for part in (".token.comment", ".token.tag", "table")]
        for part in (*parts, page.chat.get_by_text("notes.txt").first):  # axe judges only what is in view
            part.scroll_into_view_if_needed()
            found |= faults(page, judged)
        page.say("Fail")
        for panel in PANELS:
            page.open(panel)
            found |= faults(page, judged)
        page.set("temperature", "hot")
        expect(page.tab.locator("#panel .mc-notice")).to_be_visible()
        found |= faults(page, judged)
        assert not found, "\n".join(sorted(found))
        # axe passes over text whose background it cannot tell.
        assert any("token comment" in html for html in judged)
