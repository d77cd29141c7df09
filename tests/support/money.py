"""Models with round prices, on a server that is not known to stop billing, and calls booked by hand."""

from decimal import Decimal
from pathlib import Path

from chatbot.billing.reports import Days
from chatbot.records import Call
from chatbot.store import ledger
from tests.support.standin import Reply

ENDLESS = Reply(chunks=[" more" * 10] * 500)

CATALOGUE = """
[models.cheap]
prices.any = { currency = "USD", input = 1, output = 10, cached = 0.2 }
[models.dear]
prices.any = { currency = "USD", input = 20, output = 200, cached = 2, written = 25 }
[models.yuan]
prices.any = { currency = "CNY", input = 1, output = 10 }
"""


def house(**settings):
    """Settings for them. `unpriced` is on the list too."""
    Path("prices.toml").write_text(CATALOGUE)
    given = {"model": "cheap", "models": "dear,yuan,unpriced", "catalogue": Path("prices.toml").resolve()}
    return {"provider": "openai", **given, **settings}


def billed(prompt, completion, cached=0, written=0, reasoning=0, text="An answer.", **more):
    details = {"cached_tokens": cached, "cache_write_tokens": written}
    usage = {"prompt_tokens": prompt, "completion_tokens": completion, "prompt_tokens_details": details}
    return Reply(text, usage=usage | {"completion_tokens_details": {"reasoning_tokens": reasoning}, **more})


def usage(chat, *by, days=None, mine=False):
    return chat.chats.wait(chat.service.usage(by, days or Days(), chat.visitor if mine else None))


def book(chat, started, cost="1", currency="USD", model="cheap"):
    """A call of 100 and 10 tokens that ended at some other time."""
    call = Call("reply", model, 1, 100, started=started, input_tokens=100)
    with chat.service._database.writing() as connection:
        ledger.open_call(connection, chat.id, chat.visitor.id, call, {})
        call.status, call.output_tokens, call.cost, call.currency = "done", 10, Decimal(cost), currency
        ledger.settle(connection, call)
