"""Exports import back whole; a damaged import changes nothing."""

import copy
import csv
import io
import json
import random
import subprocess
import sys
from contextlib import suppress

import pytest

from chatbot.errors import ChatError
from chatbot.files.export import PARTS
from chatbot.service import Service
from tests.support.apps import ROOT
from tests.support.chats import words
from tests.support.standin import Reply


def exported(chat, form="json"):
    with chat.read(Service.export_file, form).file as file:
        return file.read()


@pytest.fixture
def rich(chats, server):
    """A session with some of everything."""
    chat = chats(tools=True)
    chat.do(Service.set_options, {"temperature": 0.5, "cost_cap": "12.5", "context_window_tokens": 4096})
    chat.do(Service.attach, "big.txt", words(5_000) + " vault")
    chat.do(Service.attach, "small.txt", "tiny")
    server.script(
        Reply(tool_calls=[("calculator", '{"expression":"1+1"}')] * 2), Reply("二 🙂", reasoning="hm")
    )
    chat.send("vault 第一\0问")
    for text in ("second", words(300), words(300)):
        chat.send(text)
    chat.send("edited", replaces=chat.history[-2].id)
    chat.do(Service.pin, 1, True)
    assert chat.compact().error is None
    return chat


def test_json_imports_back_whole(rich):
    document = json.loads(exported(rich))
    again = rich.other()
    again.do(Service.import_session, document)
    assert again.read(Service.export_document) == document
    assert again.preview("vault?").messages == rich.preview("vault?").messages
    assert again.now.totals == rich.now.totals
    assert again.send("and on").error is None


def test_an_export_of_format_1_still_imports_whole(chats):
    document = json.loads((ROOT / "tests" / "data" / "export-v1.json").read_text(encoding="utf-8"))
    chat = chats()
    chat.do(Service.import_session, document)
    again = chat.read(Service.export_document)
    assert (again["version"], again["title"], again["options"]) == (2, document["title"], document["options"])
    for part in PARTS:
        for old, new in zip(document[part], again[part], strict=True):
            assert old.items() <= new.items()
    assert [file["waits_for"] is None for file in again["files"]] == [
        bool(f["questions"]) for f in again["files"]
    ]


def test_markdown_holds_the_current_branch(rich):
    text = exported(rich, "markdown").decode()
    assert "## You\n\nedited" in text and "## Assistant\n\n二 🙂" in text and "small.txt" in text


def test_the_csv_opens_in_excel_and_runs_nothing(chats, server):
    chat = chats(model="=cmd|'/c calc'!A1;@x\n+模型")
    chat.send("Hello")
    chat.send("Again")
    data = exported(chat, "csv")
    assert data.startswith(b"\xef\xbb\xbf") and b"\r\n" in data
    rows = list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"))))
    assert rows[0]["model"] == "'=cmd|'/c calc'!A1,@x +模型"
    assert (rows[0]["cost"], rows[1]["total_tokens"]) == ("", str(server.billed))


def test_a_plain_list_needs_an_empty_session_and_calls_no_model(chats, server):
    chat = chats()
    listed = [
        {"role": "system", "content": "Be brief."},
        {"type": "human", "content": "Hi"},
        {"role": "Assistant", "content": "Yo"},
    ]
    chat.do(Service.import_session, listed)
    assert [message["content"] for message in chat.preview().messages] == ["Be brief.", "Hi", "Yo"]
    with pytest.raises(ChatError, match="has messages already"):
        chat.do(Service.import_session, listed)
    assert (server.requests, chat.now.totals.tokens) == ([], 0)


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda d: d.update(version=3), "version 2"),
        (lambda d: d["messages"][4].update(role="wizard"), "messages 5 role"),
        (lambda d: d["messages"][4].update(parent_id=99), "messages 5"),
        (lambda d: d["messages"][2].update(tool_call_id="other"), "messages 3"),
        (lambda d: d["messages"][0].update(notes={"left_out": "<img>"}), "messages 1"),
        (lambda d: d["calls"][1].update(input_tokens=-5), "calls 2 input_tokens"),
        (lambda d: [call.update(cost="900000") for call in d["calls"]], "calls"),
        (lambda d: d["compactions"][0].update(covers_id=999), "compactions 1"),
    ],
)
def test_a_damaged_export_names_the_entry_and_imports_nothing(rich, damage, named):
    document = rich.read(Service.export_document)
    damage(document)
    target = rich.other()
    with pytest.raises(ChatError, match=named):
        target.do(Service.import_session, document)
    assert target.now.session.revision == 0


def test_any_damage_is_refused_or_leaves_a_working_session(rich):
    from chatbot.ui.views.chat import ChatView, PieceCache

    document, rng = rich.read(Service.export_document), random.Random(5)
    junk = [
        None,
        -1,
        0,
        1,
        3,
        10**12,
        1e300,
        "",
        "7",
        "\ud800",
        "failed",
        "tool",
        [],
        {},
        [[1]],
        {"files": [["a", "1", 1]]},
        True,
        False,
    ]
    imported = 0
    for _ in range(300):
        damaged = copy.deepcopy(document)
        entry = rng.choice(
            [damaged, *(e for part in ("messages", "calls", "compactions", "files") for e in damaged[part])]
        )
        entry[rng.choice(list(entry))] = rng.choice(junk)
        target = rich.other()
        with suppress(ChatError):
            target.do(Service.import_session, damaged)
        if target.now.session.revision:
            imported += 1
            assert ChatView(PieceCache(), "en").of(target.now) is not None
            assert all(exported(target, form) for form in ("json", "csv", "markdown"))
            with suppress(ChatError):
                error = target.send("vault?").error
                assert error is None or error.key == "budget.cap", entry
    assert imported > 20


@pytest.mark.slow
def test_the_owner_lists_exports_and_erases_from_the_terminal(chats, tmp_path):
    chat = chats()
    chat.send("我的 \x1b[2J title")
    chat.other().send("another")

    def command(*arguments):
        return subprocess.run([sys.executable, ROOT / "app.py", "sessions", *arguments], capture_output=True)

    listing = command().stdout.decode()
    assert chat.id in listing and "我的" in listing and "another" in listing and "\x1b" not in listing
    assert "another" not in command("list", "--search", "我的").stdout.decode()
    assert json.loads(command("export", chat.id).stdout) == chat.read(Service.export_document)
    assert command("erase", chat.id).returncode == 0
    assert chat.said == []
    missing = command("export", chat.id)
    assert missing.returncode == 1 and len(missing.stderr.splitlines()) == 1
