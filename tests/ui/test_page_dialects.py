"""What a server's odd ways look like on the page."""

import re

from tests.support.pages import expect, held, serving

app, model, page = serving()


def test_text_that_turns_out_to_be_reasoning_leaves_the_reply(page, model):
    reply, go_on = held(
        "", 2, chunks=["First thought.\n\n", "Second thought.\n\n", "</think>", "The answer."]
    )
    model.script(reply)
    page.send("Hello")
    expect(page.log).to_contain_text("Second thought.")
    expect(page.folds).to_have_count(0)
    go_on.set()
    page.idle()
    expect(page.folds).to_have_count(1)
    expect(page.log).to_contain_text("The answer.")
    expect(page.log).not_to_contain_text(re.compile(r"thought\.|think>"), use_inner_text=True)
