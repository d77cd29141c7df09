"""The line under the message box."""

from chatbot.turns.draft import Draft
from chatbot.ui.views.draft import draft_line


def test_a_compaction_is_not_foretold_under_an_empty_box_once_its_turn_runs():
    draft = Draft(
        "m",
        900,
        {},
        exact=True,
        growing=True,
        tools=False,
        free=True,
        compacts=True,
        summary_input=800,
        refusal=None,
    )
    assert draft_line(draft, "", "en")["warning"] == ""
    assert "will compact" in draft_line(draft, "Next", "en")["warning"]
