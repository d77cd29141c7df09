"""Exports import back whole; a damaged import changes nothing."""

import copy
import csv
import io
import json
import random
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from types import NoneType
from typing import get_args, get_type_hints

import pytest

from chatbot.errors import ChatError
from chatbot.files.export import LOCAL, PARTS, to_json
from chatbot.files.readers import image as reader
from chatbot.records import Attachment, Call, Compaction, Message
from chatbot.service import Service
from tests.support.apps import ROOT
from tests.support.chats import words
from tests.support.documents import picture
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


def test_an_export_of_format_1_still_imports_whole(chats, database_url):
    document = json.loads((ROOT / "tests" / "data" / "export-v1.json").read_text(encoding="utf-8"))
    chat = chats(database_url=database_url)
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
    assert list(rows[0]).index("total_tokens") == 16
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
        (lambda d: d["compactions"][0].update(cause="whim"), "compactions 1"),
        (lambda d: d["files"][1].update(notes={"doubtful": True}), "files 2"),
    ],
)
def test_a_damaged_export_names_the_entry_and_imports_nothing(rich, damage, named):
    document = rich.read(Service.export_document)
    damage(document)
    target = rich.other()
    with pytest.raises(ChatError, match=named):
        target.do(Service.import_session, document)
    assert target.now.session.revision == 0


@pytest.mark.slow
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


def test_every_stored_field_survives_export_and_import(chats):
    """Values are made from the records' own types, so that a new field is tested as soon as it exists."""
    chat, rng = chats(), random.Random(7)
    makers = {
        str: lambda: "".join(rng.choices('a"\\\0\n中🙂\uffff', k=rng.randint(1, 8))),
        int: lambda: rng.randint(1, 10**6),
        float: lambda: rng.uniform(1, 10**9),
        bool: lambda: rng.random() < 0.5,
        bytes: lambda: rng.randbytes(9),
        Decimal: lambda: Decimal(rng.randint(1, 10**12)).scaleb(-12),
    }

    def made(kind, **linked):
        values = {}
        for name, hint in get_type_hints(kind).items():
            if name not in linked and name not in LOCAL[kind]:
                choices = [each for each in get_args(hint) or [hint] if each not in (NoneType, "running")]
                choice = rng.choice(choices)
                values[name] = choice if isinstance(choice, str) else makers[choice]()
        return kind(**values, **linked)

    for _ in range(20):
        image = reader.read(picture(40, 40), "low")
        placed = {"id": 1, "parent_id": None, "position": 1, "turn": 1, "active": True, "role": "user"}
        notes = {"files": [["a.png", 6, True, image.notes["image"]["key"]]], "notices": [["a.b", {"c": 1}]]}
        sent = {"tool_calls": None, "tool_call_id": None, "images": [image.notes["image"]], "notes": notes}
        parts = {
            "messages": [made(Message, **placed, **sent)],
            "compactions": [made(Compaction, covers_id=1, covers_position=1, cause=rng.choice(["", "cap"]))],
            "calls": [made(Call), made(Call)],
            "files": [
                made(Attachment, questions=[1], inline=True, notes=image.notes, data=image.data, tokens=6)
            ],
        }
        head = {"title": "题", "options": {"temperature": 0.5}, "created": 1.5e9, "updated": 1.6e9}
        copied = chat.other()
        copied.do(Service.import_session, json.loads("".join(to_json(head, parts))))
        for part, records in parts.items():
            local = dict.fromkeys(LOCAL[PARTS[part]])
            stored = getattr(copied.whole, part)
            assert [replace(each, **local) for each in stored] == [replace(each, **local) for each in records]
        assert head.items() <= copied.read(Service.export_document).items()


def test_an_export_is_named_after_its_chat(chats):
    chat = chats()
    chat.send('计划: A/B "test"?')
    made = chat.read(Service.export_file, "markdown")
    made.file.close()
    assert made.name == "计划_ A_B _test__.md"


@pytest.mark.slow
def test_an_export_takes_little_memory_however_long_the_chat(chats):
    chat = chats()
    chat.fill([(f"{n} {'x' * 10_000}", "y" * 10_000) for n in range(1_500)])
    chat.do(Service.rename, "Long")  # after the import's own counting has been written
    for form in ("json", "markdown"):
        tracemalloc.start()
        made = chat.read(Service.export_file, form)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        with made.file:
            assert made.file.seek(0, io.SEEK_END) > 30_000_000 > 10 * peak


def test_a_hidden_system_prompt_stays_out(chats):
    chat = chats()
    chat.do(Service.set_options, {"system_prompt": "OTTER-9"})
    chat.send("Hello")
    assert b"OTTER-9" in exported(chat)
    assert b"OTTER-9" not in exported(chat.on(chats(hide_system_prompt=True)))
