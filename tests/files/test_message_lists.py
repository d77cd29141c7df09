"""Plain message lists: read whole, or refused with the entry at fault."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatbot.errors import ChatError
from chatbot.files import message_lists
from chatbot.files.message_lists import parse_json, read_messages, read_system_prompt

PAIRS = [("user", " 你好\r\n\u2028 "), ("assistant", "Hello")]
LIST = [{"role": role, "content": content} for role, content in PAIRS]
LINES = [json.dumps(entry, ensure_ascii=False) for entry in LIST]


def pairs(document):
    return [(message.role, message.content) for message in read_messages(document)]


def refusal(function, given):
    with pytest.raises(ChatError) as caught:
        function(given)
    assert caught.value.sentence("zh") != caught.value.sentence("en")
    return caught.value.key.removeprefix("files."), caught.value.values


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps(LIST, ensure_ascii=False, indent=2).replace("\n", "\r\n"),
        json.dumps({" Messages": LIST}) + "\n",
        "\n".join(LINES),
        "\r\n" + "\r\n \r\n".join(LINES) + "\r\n\r\n",
    ],
    ids=["json", "wrapped", "lines", "windows-lines"],
)
def test_files_as_people_save_them(text, encoding):
    assert pairs(parse_json(text.encode(encoding))) == PAIRS


@pytest.mark.parametrize(
    "entry",
    [
        {" Role ": "USER ", "CONTENT": "ab"},
        {"type": "Human", "content": "ab"},
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "ab"}]},
        {"role": "user", "content": ["a", {"Type": "Text", "Text": "b"}]},
    ],
)
def test_ways_to_write_an_entry(entry):
    for document in (entry, [entry], {"messages": [entry]}, [{"messages": [entry]}]):
        assert pairs(document) == [("user", "ab")]


def test_langchain_history():
    from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, messages_to_dict

    document = messages_to_dict([SystemMessage("Be brief."), HumanMessage(PAIRS[0][1]), AIMessage("Hello")])
    assert pairs(document) == PAIRS
    assert read_system_prompt(document) == "Be brief."
    assert read_system_prompt(LIST) is None


def test_half_a_surrogate_pair_is_replaced():
    assert pairs(parse_json(rb'{"role": "ai", "content": "\ud83d\ude00 \ud83d"}')) == [
        ("assistant", "😀 \ufffd")
    ]


@pytest.mark.parametrize(
    ("given", "created"),
    [
        *((same, 1_700_000_000) for same in (1_700_000_000, 1_700_000_000_000, "1700000000")),
        *((same, 1_700_000_000) for same in ("2023-11-14T22:13:20Z", "2023-11-15 06:13:20+08:00")),
        ("2023-11-14 22:13:20", 1_700_000_000),
        *((unsound, 0) for unsound in ("01/02/2024", "9999-01-01", -5, True, float("nan"), 1e300, [1], None)),
    ],
)
def test_only_a_sound_time_is_kept(given, created):
    assert read_messages([LIST[0] | {"Timestamp": given}])[0].created == created


@pytest.mark.parametrize(
    ("entry", "key"),
    [
        ("hello", "not_a_message"),
        ({"content": "a"}, "no_role"),
        ({"role": "tool", "content": "a"}, "bad_role"),
        ({"role": "system", "content": "a"}, "late_system"),
        ({"role": "user", "content": None}, "no_content"),
        ({"role": "user", "content": [{"type": "image_url", "image_url": {}}]}, "not_text"),
        ({"role": "assistant", "content": "", "tool_calls": [{}]}, "tool_calls"),
        ({"role": "user", "content": "x" * 2_000_001}, "message_too_long"),
    ],
)
def test_the_entry_at_fault_is_named(entry, key):
    cause, values = refusal(read_messages, [*LIST, entry])
    assert (cause, values["entry"]) == (key, 3)


def test_an_unknown_role_is_named():
    with pytest.raises(ChatError, match='Entry 1 has the role "narrator"'):
        read_messages([{"role": "Narrator", "content": "a"}])


@pytest.mark.parametrize(
    ("document", "key"),
    [
        ([], "no_messages"),
        ([{"role": "system", "content": "a"}], "no_messages"),
        ({"chat": LIST}, "no_list"),
        ("text", "no_list"),
        ([{"messages": LIST}] * 2, "several"),
        (LIST * 100_001, "too_many"),
    ],
    ids=range(6),
)
def test_documents_that_hold_no_one_conversation(document, key):
    assert refusal(read_messages, document)[0] == key


@pytest.mark.parametrize(
    ("text", "key", "line"),
    [
        ('[\r\n{"role": "user"},\r\n{role: 1}\r\n]', "bad_json", 3),
        (f'{LINES[0]}\n\n{{"role": "user"\n{LINES[1]}', "bad_json", 3),
        (f"{LINES[0]}\n{'9' * 5000}", "bad_json", 2),
        ("\n" + "[" * 200_000, "too_deep", 2),
        (" \n", "no_messages", None),
        ("\0\1\2\0\0\0", "import_binary", None),
    ],
    ids=range(6),
)
def test_the_line_at_fault_is_named(text, key, line):
    cause, values = refusal(parse_json, text.encode())
    assert (cause, values.get("line")) == (key, line)


def test_limits_on_a_file(monkeypatch):
    assert refusal(parse_json, b"[" + b"[]," * 4_000_000 + b"[]]")[0] == "too_many_values"
    monkeypatch.setattr(message_lists, "MAX_IMPORT_MESSAGES", 2)
    assert parse_json(b"1\n2") == [1, 2]
    assert refusal(parse_json, b"1\n2\n3")[0] == "too_many"
    assert refusal(parse_json, bytes(message_lists.MAX_UPLOAD_BYTES + 1))[0] == "import_too_large"


WORDS = st.sampled_from(
    ["role", "type", "content", "data", "messages", "text", "timestamp", "user", "system"]
)
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
)


@settings(derandomize=True, deadline=None)
@given(VALUES)
def test_any_json_is_read_or_refused(document):
    try:
        messages = read_messages(parse_json(json.dumps(document).encode()))
    except ChatError as error:
        assert error.key.startswith("files.")
    else:
        assert all(message.role == "user" and isinstance(message.content, str) for message in messages)
