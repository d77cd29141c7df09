"""Reports agree with the ledger, in the reader's own days."""

import csv
import io
import json
import random
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from chatbot.billing.reports import KINDS, Days
from chatbot.cli.main import main
from chatbot.records import Visitor
from chatbot.service import Service
from tests.support.apps import new_id
from tests.support.chats import is_summary, words
from tests.support.databases import rows
from tests.support.money import billed, book, house, usage
from tests.support.standin import Reply


def test_days_are_the_readers_own_across_clock_changes(chats, database_url):
    chat, draw = chats(database_url=database_url), random.Random(2)
    changes = [datetime(2026, *day, tzinfo=UTC).timestamp() for day in ((3, 8), (4, 4), (10, 3), (11, 1))]
    moments = [draw.choice(changes) + draw.uniform(-1, 2) * 86_400 for _ in range(120)]
    for moment in moments:
        book(chat, moment)
    for name in ("UTC", "Asia/Shanghai", "Asia/Kathmandu", "America/New_York", "Australia/Lord_Howe"):
        zone = ZoneInfo(name)
        true = Counter(datetime.fromtimestamp(moment, zone).date().isoformat() for moment in moments)
        assert {row.key[0]: row.cost for row in usage(chat, "day", days=Days(zone=zone))} == true
        [some] = usage(chat, days=Days(date(2026, 3, 9), date(2026, 11, 1), zone))
        assert some.cost == sum(n for day, n in true.items() if "2026-03-09" <= day <= "2026-11-01")


def test_deleted_chats_count_without_titles_and_imported_calls_do_not(chats, server, database_url):
    chat = chats(database_url=database_url)
    gone, stranger = chat.other(), chat.other(visitor=Visitor.of(new_id()))
    for each, text in ((chat, "Kept"), (gone, "Secret"), (stranger, "Theirs")):
        each.send(text)
    chat.other().do(Service.import_session, chat.read(Service.export_document))
    gone.delete()
    gone.send("Again")
    spent = chats.wait(chat.service.spending(chat.visitor, Days(zone=UTC)))
    assert Counter(row.title for row in spent.by_chat) == Counter(["Kept", "Again", None])
    assert [row.sums.calls for row in (*spent.today, *spent.month, *spent.whole)] == [3, 3, 3]
    [everyone] = usage(chat)
    assert (everyone.sums.calls, everyone.sums.tokens) == (4, server.billed)


def test_the_cost_is_split_by_kind_and_the_parts_add_up(chats, server):
    chat = chats(**house(context_window_tokens=8_192))
    server.script(billed(1_000, 100, cached=500, reasoning=40))
    chat.send("Think")
    [row] = usage(chat)
    assert [row.of_kind(kind)[1] * 10**6 for kind in KINDS] == [1_200, 400, 0, 0, 0]
    assert row.sums.cache_saving * 10**6 == 400

    server.responder = lambda body: Reply("Gist." if is_summary(body) else "Fine.")
    chat = chat.other()
    chat.fill([("The vault code is OTTER-9.", "Noted."), *[(words(100), words(100))] * 12])
    chat.compact()
    chat.do(Service.set_options, {"tools": True})
    server.script(Reply(tool_calls=[("current_time", "{}")]))
    chat.send("What is the vault code?")
    summary, first, second = chat.now.calls
    [row] = [each for each in usage(chat, "session") if each.key == (chat.id,)]
    assert row.of_kind("summaries") == (summary.input_tokens + summary.output_tokens, summary.cost)
    assert row.of_kind("recall")[1] * 10**6 == first.recalled_tokens + second.recalled_tokens > 0
    after_tool = second.input_tokens + second.output_tokens - second.recalled_tokens
    assert row.of_kind("tools")[0] == first.schema_tokens + after_tool
    assert sum(row.of_kind(kind)[1] for kind in KINDS) == chat.now.totals.costs["USD"]


def test_calls_from_before_the_tallies_are_in_every_report(chats, server, database_url):
    settings = house(database_url=database_url)
    chat = chats(**settings)
    for model in ("cheap", "cheap", "yuan", "unpriced"):
        server.script(billed(1_000, 100, cached=500, reasoning=40))
        chat.do(Service.set_options, {"model": model})
        chat.send("Think")
    before = usage(chat, "day", "visitor", "session", "model")
    rows(database_url, "DELETE FROM tallies")
    rows(database_url, "UPDATE calls SET output_cost = NULL, cache_saving = NULL")
    for _ in range(2):
        assert usage(chats(**settings), "day", "visitor", "session", "model") == before


@pytest.fixture
def command(chats, capsysbinary):
    chat = chats(**house())
    for model in ("cheap", "yuan", "unpriced"):
        chat.do(Service.set_options, {"model": model})
        chats.server.script(billed(1_000, 100))
        chat.send("=cmd|\x1b[2J 你好")
    book(chat, datetime(2026, 5, 1, 20, tzinfo=UTC).timestamp(), "0.00000001")

    def run(*arguments):
        main(["usage", *arguments])
        return capsysbinary.readouterr().out.decode("utf-8-sig")

    return run


def test_the_command_keeps_currencies_apart_and_shows_what_is_unpriced(command):
    figures = {"calls": 1, "input_tokens": 1_000, "output_tokens": 100}
    assert json.loads(command("--by", "model", "--format", "json", "--since", "2026-05-03")) == [
        {"key": "cheap", **figures, "cost": "0.002", "currency": "USD"},
        {"key": "unpriced", **figures, "cost": None, "currency": None},
        {"key": "yuan", **figures, "cost": "0.002", "currency": "CNY"},
    ]
    [old] = json.loads(command("--format", "json", "--until", "2026-05-02", "--timezone", "Asia/Shanghai"))
    assert (old["key"], old["cost"]) == ("2026-05-02", "0.00000001")
    totals = [
        line.split()[-1] for line in command("--by", "visitor").splitlines() if line.startswith("total")
    ]
    assert totals == ["¥0.0020", "$0.0020", "unpriced"]


def test_a_title_steers_neither_a_spreadsheet_nor_the_terminal(command):
    sheet = list(csv.DictReader(io.StringIO(command("--by", "session", "--format", "csv"))))
    assert {row["title"][:5] for row in sheet} == {"'=cmd"}
    assert sum(Decimal(row["cost"]) for row in sheet if row["currency"] == "USD") == Decimal("0.00200001")
    assert [row["price"] for row in sheet if not row["cost"]] == ["unknown"]
    assert "你好" in (table := command("--by", "session")) and "\x1b" not in table


@pytest.mark.parametrize("bad", [("--since", "soon"), ("--timezone", "../x"), ("--until", "9999-12-31")])
def test_bad_arguments_are_named(bad, capsys):
    with pytest.raises(SystemExit):
        main(["usage", *bad])
    assert f"{bad[0]}: must be" in capsys.readouterr().err
