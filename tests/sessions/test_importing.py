"""Files of many chats, as other apps and we ourselves export them."""

import copy
import json
import random
import subprocess
import sys
from contextlib import suppress

import pytest

from chatbot.errors import ChatError
from chatbot.files import imports
from chatbot.records import Visitor
from chatbot.service import Service
from chatbot.sessions import importing
from tests.support.apps import ROOT, new_id
from tests.support.documents import zipped
from tests.support.old_chats import T, gpt_chat, gpt_line, gpt_message, import_file

CHATGPT = gpt_chat(
    "Trip",
    [
        ("sys", "root", gpt_message("system", "")),
        ("ctx", "sys", gpt_message("user", kind="user_editable_context")),
        (
            "q",
            "ctx",
            gpt_message("user", {"content_type": "image_asset_pointer"}, "Where?", kind="multimodal_text"),
        ),
        ("think", "q", gpt_message("assistant", kind="thoughts", content={"thoughts": [{"content": "Hm"}]})),
        ("call", "think", gpt_message("assistant", "search()", recipient="web")),
        ("result", "call", gpt_message("tool", "pages")),
        ("a", "result", gpt_message("assistant", "Lyon\ue200cite\ue202turn0search1\ue201")),
        ("q2", "a", gpt_message("user", "When?")),
        ("a2", "q2", gpt_message("assistant", "May")),
        ("b", "q", gpt_message("assistant", "Oslo")),
    ],
    current="a2",
)
CLAUDE = {
    "uuid": "c1",
    "name": "Trip",
    "chat_messages": [
        {
            "uuid": key,
            "parent_message_uuid": parent,
            "sender": "human" if key[0] == "q" else "assistant",
            "created_at": f"2023-11-14T22:13:2{number}.000000Z",
            "text": "",
            "content": [*extra, {"type": "text", "text": text}],
        }
        for number, (key, parent, text, extra) in enumerate(
            [
                ("q", "00000000-0000-4000-8000-000000000000", "Where?", []),
                ("b", "q", "Oslo", []),
                ("a", "q", "Lyon", [{"type": "thinking", "thinking": "Hm"}, {"type": "tool_use"}]),
                ("q2", "a", "When?", []),
                ("a2", "q2", "May", []),
            ]
        )
    ],
}
FOLDS = '<details type="reasoning" done="true">\n<summary>Thought</summary>\n&gt; Hm\n</details>\n'
TREE = [
    ("q", None, "Where?"),
    ("b", "q", "Oslo"),
    ("a", "q", "Lyon"),
    ("q2", "a", "When?"),
    ("a2", "q2", "May"),
]
WEBUI = {
    "id": "w1",
    "chat": {
        "title": "Trip",
        "history": {
            "currentId": "a2",
            "messages": {
                key: {
                    "parentId": parent,
                    "role": "user" if key[0] == "q" else "assistant",
                    "content": f'{FOLDS}<details type="tool_calls">x</details>{text}' if key == "a" else text,
                    "timestamp": T + number,
                }
                for number, (key, parent, text) in enumerate(TREE)
            },
        },
    },
}
LIBRE_MESSAGES = {
    key: {"messageId": key, "parentMessageId": parent, "isCreatedByUser": key[0] == "q", "text": text}
    | {"createdAt": f"2023-11-14T22:13:2{number}Z"}
    for number, (key, parent, text) in enumerate(TREE)
}
LIBRE_MESSAGES["a"] |= {
    "text": "",
    "content": [{"type": "think", "think": "Hm"}, {"type": "tool_call"}, {"type": "text", "text": "Lyon"}],
}
LIBRECHAT = {"conversationId": "l1", "title": "Trip", "messages": list(LIBRE_MESSAGES.values())}


def nested(parent):
    return [LIBRE_MESSAGES[key] | {"children": nested(key)} for key, above, _ in TREE if above == parent]


def sessions_of(chat):
    listed = chat.chats.wait(chat.service.list_sessions(chat.visitor))
    return {session.title: chat.other(session.id) for session, _ in listed}


def count_of(chat):
    return len(chat.chats.wait(chat.service.list_sessions(chat.visitor)))


@pytest.mark.parametrize(
    "given",
    [
        [CHATGPT],
        zipped({"user.json": "{}", "chat.html": "", "export/conversations.json": json.dumps([CHATGPT])}),
        [CLAUDE],
        [WEBUI],
        LIBRECHAT,
        {"title": "Trip", "messagesTree": nested(None)},
    ],
    ids=["chatgpt", "zip", "claude", "open-webui", "librechat", "librechat-tree"],
)
def test_a_chat_comes_with_its_title_dates_and_branches(chats, server, given):
    report = import_file(home := chats(), given)[-1]
    chat = sessions_of(home)["Trip"]
    assert (report.imported, report.session_id, server.requests) == (1, chat.id, [])
    assert report.left_out["tools"] and "Tool calls and results left out" in " ".join(report.lines("en"))
    assert (chat.said, chat.history[1].reasoning) == (["Where?", "Lyon", "When?", "May"], "Hm")
    assert T <= chat.now.session.created <= chat.history[-1].created <= chat.now.session.updated < T + 20
    assert chat.send("Thanks").error is None

    asked = chat.history[0].id
    chat.do(Service.switch_branch, next(each for each in chat.now.versions[asked] if each != asked))
    assert chat.said == ["Where?", "Oslo"]
    assert (import_file(home, given)[-1].present, count_of(home)) == (1, 1)


def test_the_text_of_claudes_attachments_is_kept(chats):
    claude = copy.deepcopy(CLAUDE)
    claude["chat_messages"][0] |= {
        "attachments": [{"file_name": "plan.txt", "extracted_content": "OTTER-9"}],
        "files": [{"file_name": "plan.txt"}, {"file_name": "map.png"}],
    }
    report = import_file(chat := chats(), [claude])[-1]
    assert report.left_out["files"] == 1
    assert "OTTER-9" in chat.other(report.session_id).preview().messages[1]["content"]


def test_sharegpt_and_fine_tuning_files(chats):
    chat = chats()
    turns = [("system", "Be brief."), ("human", "One?"), ("function_call", "{}"), ("gpt", "1")]
    shared = [
        {"conversations": [{"from": who, "value": text} for who, text in part]}
        for part in (turns, turns[1:2])
    ]
    assert import_file(chat, shared)[-1].imported == 2
    tuned = [
        {"messages": [{"role": "user", "content": "Two?"}, {"role": "assistant", "tool_calls": [{}]}]},
        {"messages": [{"role": "user", "content": "Three?"}, {"role": "assistant", "content": "3"}]},
    ]
    report = import_file(chat, "\n".join(map(json.dumps, tuned)).encode())[-1]
    assert (report.imported, report.left_out, count_of(chat)) == (2, {"tools": 1}, 4)
    assert sessions_of(chat)["Three?"].history[0].notes == {"undated": True}


def test_what_is_left_out_is_named_and_the_rest_comes(chats, monkeypatch):
    monkeypatch.setattr(importing, "REPORT_SECONDS", 0)
    given = [
        gpt_line("A", "a"),
        CLAUDE | {"name": "Blank", "chat_messages": []},
        {"title": "Bent", "mapping": 3},
    ]
    *progress, report = import_file(chat := chats(), json.dumps([*given, gpt_line("B", "b")]).encode()[:-1])
    assert [each.imported + each.refused for each in progress] == [1, 2, 3, 4] and not progress[-1].done
    assert (sorted(sessions_of(chat)), report.stopped_by.key) == (["A", "B"], "files.bad_json")
    assert [line.partition(":")[0] for line in report.lines("en")[1:4]] == [
        "Chats left out",
        "- #2 Blank",
        "- #3 Bent",
    ]


def test_a_later_export_brings_a_chat_up_to_date_unless_it_was_used_here(chats):
    import_file(chat := chats(), [gpt_line("A", "a", "b"), gpt_line("B", "a", "b")])
    used = sessions_of(chat)["B"]
    used.send("mine")
    import_file(chat, [gpt_line("A", "a", "b", "c"), gpt_line("B", "a", "b", "c")])
    assert (sessions_of(chat)["A"].said, used.said[2], count_of(chat)) == (["a", "b", "c"], "mine", 3)


def test_visitors_do_not_share_what_they_import(chats):
    chat = chats()
    ids = {
        import_file(each, [CLAUDE])[-1].session_id
        for each in (chat, chat.other(visitor=Visitor.of(new_id())))
    }
    assert len(ids) == 2


def test_old_chats_do_not_expire_as_they_arrive(chats):
    import_file(chat := chats(retention_days=1), [CLAUDE])
    assert sessions_of(chat)["Trip"].now.session.updated > T + 86_400 * 365


def test_an_import_stops_at_the_storage_limit_and_says_so(chats):
    given = [gpt_line(f"Chat {n}", f"{n}" * 400_000) for n in range(5)]
    report = import_file(chat := chats(visitor_stored_mb=1), given)[-1]
    assert report.imported == count_of(chat) == 2 and "stopped early" in report.lines("en")[-1]


@pytest.mark.parametrize(
    ("data", "key"),
    [
        (b" ", "no_messages"),
        (b"[]", "no_messages"),
        (b"PK\3\4 and no more", "bad_zip"),
        (zipped({"a.txt": "hi"}), "no_chats_in_zip"),
        (zipped({"conversations.json": b" " * 5_000}), "import_too_large"),
        (b'[{"role": "user", "content": "a"}, {"role": "tool", "content": "b"}]', "bad_role"),
    ],
    ids=range(6),
)
def test_a_file_with_nothing_to_import_is_refused(chats, data, key):
    with pytest.raises(ChatError) as caught:
        import_file(chats(), data, 1_000)
    assert caught.value.key == f"files.{key}"


def test_any_tree_becomes_a_sound_session_with_every_message(chats):
    chat, rng = chats(), random.Random(3)
    for attempt in range(40):
        entries = []
        for n in range(rng.randint(1, 12)):
            role = rng.choice(["user", "assistant", "assistant", "tool"]) if n else "user"
            parent = rng.choice([each[0] for each in entries[-3:]] or ["root"])
            entries.append((f"m{n}", parent, gpt_message(role, f"<{n}>")))
        current = rng.choice([each for each in entries if each[2]["author"]["role"] != "tool"])
        made = chat.other(import_file(chat, gpt_chat(f"{attempt}", entries, current[0]))[-1].session_id)
        stored = " ".join(message.content for message in made.whole.messages)
        for _, _, message in entries:
            assert (message["content"]["parts"][0] in stored) == (message["author"]["role"] != "tool")
        assert current[2]["content"]["parts"][0] in " ".join(made.said)
        chat.other().do(Service.import_session, made.read(Service.export_document))


def test_any_damage_to_another_apps_chat_is_refused_or_harmless(chats):
    chat, rng = chats(), random.Random(4)
    for _ in range(300):
        holder = damaged = copy.deepcopy(rng.choice([CHATGPT, CLAUDE, WEBUI, LIBRECHAT]))
        while True:
            key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (holder[key] and isinstance(holder[key], dict | list)) or rng.random() < 0.15:
                break
            holder = holder[key]
        holder[key] = rng.choice([None, 7, "", "q", "\ud800", [], [7], {}, {"a": 1}, True])
        with suppress(ChatError):
            chat.other().do(Service.import_session, damaged)


def test_export_all_imports_back_whole_and_doubles_nothing(chats):
    chat = chats()
    for each in (chat, chat.other()):  # two chats that say the same are still two
        each.send("Hello")
    chat.other().do(Service.attach, "only.txt", "A file that waits.")
    chat.other(visitor=Visitor.of(new_id())).send("Someone else's")

    def everything(of):
        with of.chats.wait(of.service.export_all(of.visitor)).file as file:
            return file.read()

    data = everything(chat)
    assert chat.id.encode() not in data and b"else" not in data
    elsewhere = chat.other(visitor=Visitor.of(new_id()))
    assert [import_file(each, data)[-1].imported for each in (chat, elsewhere, elsewhere)] == [0, 3, 0]
    before, after = (
        [each | {"origin": ""} for each in json.loads(text)] for text in (data, everything(elsewhere))
    )
    assert before == after


def test_past_the_limits_only_the_terminal_imports(chats, monkeypatch):
    monkeypatch.setattr(imports, "MAX_IMPORT_MESSAGES", 3)
    chat = chats()
    for text in ("One", "Two"):
        chat.send(text)
    document = chat.read(Service.export_document)
    with pytest.raises(ChatError, match="chatbot sessions import"):
        import_file(chat, document)
    assert chat.other(import_file(chat, document, None)[-1].session_id).said == chat.said


@pytest.mark.slow
def test_the_command_imports_for_whoever_is_alone_with_the_app_or_for_one_visitor(chats, tmp_path):
    private, public = chats(), chats(public=True)
    public.send("Mine")
    (path := tmp_path / "export.zip").write_bytes(zipped({"conversations.json": json.dumps([CHATGPT])}))

    def command(*arguments):
        words = [sys.executable, ROOT / "app.py", "sessions", "import", *arguments]
        return subprocess.run(words, capture_output=True, text=True)

    assert "Chats imported: 1." in command(path).stdout
    assert (list(sessions_of(private)), list(sessions_of(public))) == (["Trip"], ["Mine"])
    path.write_text(json.dumps(gpt_line("Other", "a")))
    assert command(path, "--beside", public.id).returncode == 0
    assert list(sessions_of(public)) == ["Mine", "Other"]
    assert command(tmp_path / "missing").stderr.startswith("Cannot read")


def test_an_encoding_in_doubt_is_reported_and_a_late_character_is_utf_8(chats):
    def imported(first, encoding):
        said = [{"role": "user", "content": first}, {"role": "assistant", "content": "Größe"}]
        report = import_file(chat := chats(), json.dumps(said, ensure_ascii=False).encode(encoding))[-1]
        assert chat.other(report.session_id).said[1] == "Größe"
        return report.lines("en")

    assert "read as Windows-1252, which may be wrong" in imported("Hi", "cp1252")[-1]
    assert imported("a " * 600_000, "utf-8") == ["Chats imported: 1."]


def test_another_apps_chat_takes_the_open_chats_cap_and_doubles_nothing(chats):
    chat, said = chats(), [{"role": "user", "content": "Hi"}]
    chat.do(Service.set_options, {"token_cap": 5_000, "system_prompt": "Be brief."})
    imported = chat.other(import_file(chat, said)[-1].session_id)
    assert imported.now.session.options == {"token_cap": 5_000}
    assert import_file(chat.other(), said)[-1].present == 1


def test_a_file_that_is_not_json_at_all_is_told_what_import_takes(chats):
    with pytest.raises(ChatError, match="a Markdown export cannot be imported"):
        import_file(chats(), b"# Trip\n\n## You\n\nWhere?\n")
