"""Plain message lists: read whole, or refused with the entry at fault."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chatbot.errors import ChatError
from chatbot.files import imports, json_stream
from chatbot.files.imports import ChatFile, only_chat
from chatbot.files.message_lists import read_messages

PAIRS = [("user", " 你好\r\n\u2028 "), ("assistant", "Hello")]
LIST = [{"role": role, "content": content} for role, content in PAIRS]
LINES = [json.dumps(entry, ensure_ascii=False) for entry in LIST]


def parse_json(data):
    return only_chat(list(ChatFile(io.BytesIO(data), 50 * 2**20)))


def pairs(document):
    return [(message.role, message.content) for message in read_messages(only_chat(document))[0]]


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
        f"```json\n{json.dumps(LIST, ensure_ascii=False)}\n```",
        f"Here it is:\r\n\r\n```\r\n{LINES[0]}\r\n{LINES[1]}\r\n```\r\nAnything else?",
    ],
    ids=["json", "wrapped", "lines", "windows-lines", "fenced", "fenced-in-prose"],
)
def test_files_as_people_save_them(text, encoding):
    assert pairs(text) == PAIRS
    assert pairs(parse_json(text.encode(encoding))) == PAIRS


@pytest.mark.parametrize(
    "entry",
    [
        {" Role ": "USER ", "CONTENT": "ab"},
        {"type": "Human", "content": "ab"},
        {"from": "human", "value": "ab"},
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
    assert read_messages(document)[1] == "Be brief."
    assert read_messages(LIST)[1] is None


def test_the_developer_role_is_a_system_prompt():
    leading = [{"role": "system", "content": "Be brief."}, {"role": "Developer", "content": "Use French."}]
    assert read_messages([*leading, *LIST])[1] == "Be brief.\n\nUse French."


def test_half_a_surrogate_pair_is_replaced():
    assert pairs(parse_json(rb'{"role": "ai", "content": "\ud83d\ude00 \ud83d"}')) == [
        ("assistant", "😀 \ufffd")
    ]


@pytest.mark.parametrize(
    ("given", "created"),
    [
        *((same, 1_700_000_000) for same in (1_700_000_000, 1_700_000_000_000, "1700000000")),
        *((same, 1_700_000_000) for same in ("2023-11-14T22:13:20Z", "2023-11-15 06:13:20+08:00")),
        *(
            (same, 1_700_000_000)
            for same in (
                "2023-11-14 22:13:20",
                "2023/11/14 22:13:20",
                "14.11.2023 22:13:20",
                "11/14/2023, 10:13:20 PM",
                "Nov 14, 2023 22:13:20 UTC",
                "Tue, 14 Nov 2023 22:13:20 GMT",
                "Wed Nov 15 2023 06:13:20 GMT+0800 (China Standard Time)",
                "2023年11月14日 22:13:20",
                {"$date": "2023-11-14T22:13:20Z"},
            )
        ),
        *((unsound, 0) for unsound in ("10:30", "2023-11-14 22:13 CST", "soon")),
        *((unsound, 0) for unsound in ("01/02/2024", "9999-01-01", -5, True, float("nan"), 1e300, [1], None)),
    ],
)
def test_only_a_sound_time_is_kept(given, created):
    for key in ("Timestamp", "createdAt", "create_time"):
        assert read_messages([LIST[0] | {key: given}])[0][0].created == created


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
        (7, "no_list"),
        ([{"messages": LIST}] * 2, "several"),
    ],
    ids=range(5),
)
def test_documents_that_hold_no_one_conversation(document, key):
    assert refusal(pairs, document)[0] == key


@pytest.mark.parametrize(
    ("text", "key", "line"),
    [
        ('[\r\n{"role": "user"},\r\n{role: 1}\r\n]', "bad_json", 3),
        (f'{LINES[0]}\n\n{{"role": "user"\n{LINES[1]}', "bad_json", 3),
        (f"{LINES[0]}\n{'9' * 5000}", "bad_json", 2),
        ("\n" + "[" * 200_000, "too_deep", 2),
        ('[{"messages": []},\n{"messages": []},\n]', "bad_json", 3),
        ("\0\1\2\0\0\0", "import_binary", None),
    ],
    ids=range(6),
)
@pytest.mark.parametrize("read_chars", [7, 2**20])
def test_the_line_at_fault_is_named(text, key, line, read_chars, monkeypatch):
    monkeypatch.setattr(json_stream, "_READ_CHARS", read_chars)
    cause, values = refusal(parse_json, text.encode())
    assert (cause, values.get("line")) == (key, line)


@pytest.mark.slow
def test_limits_on_a_file(monkeypatch):
    assert refusal(parse_json, b"[" + b"[]," * 4_000_000 + b"[]]")[0] == "too_many_values"
    monkeypatch.setattr(imports, "MAX_UPLOAD_BYTES", 1000)
    assert refusal(parse_json, json.dumps(LIST * 50).encode())[0] == "chat_too_large"
    many = [{"messages": LIST}] * 50  # the limit is on each chat
    assert list(ChatFile(io.BytesIO(json.dumps(many).encode()), 10**6)) == many


WORDS = st.sampled_from(
    ["role", "type", "content", "data", "messages", "text", "timestamp", "user", "system"]
)
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
)


@given(st.lists(VALUES, min_size=1), st.integers(1, 9), st.sampled_from([None, 1]), st.booleans())
def test_where_a_read_ends_makes_no_difference(values, read_chars, indent, as_lines):
    chats = [{"messages": value} for value in values]
    text = "\n".join(map(json.dumps, chats)) if as_lines else json.dumps(chats, indent=indent)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "_READ_CHARS", read_chars)
        assert json.dumps(list(ChatFile(io.BytesIO(text.encode()), None))) == json.dumps(chats)


@given(VALUES)
def test_any_json_is_read_or_refused(document):
    try:
        messages, _ = read_messages(parse_json(json.dumps(document).encode()))
    except ChatError as error:
        assert error.key.startswith("files.")
    else:
        assert all(message.role == "user" and isinstance(message.content, str) for message in messages)
