"""The HTTP API, through a real app process."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError

from tests.support.apps import App, Refused, new_id, until
from tests.support.chats import words
from tests.support.databases import rows
from tests.support.standin import DEFAULT_TEXT, Reply, StandIn

pytestmark = pytest.mark.slow

ENDPOINTS = {
    "chat",
    "history",
    "snapshot",
    "stop",
    "preview",
    "compact",
    "configure",
    "models",
    "import_history",
    "export",
    "delete",
}


@pytest.fixture(scope="module")
def server():
    with StandIn() as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def app(server, tmp_path_factory):
    with App(tmp_path_factory.mktemp("app"), server, stall_seconds=600) as running:
        yield running


def test_gradio_client_streams_a_turn_and_sees_only_the_documented_endpoints(app, server):
    client, session = Client(app.url, verbose=False, analytics_enabled=False), new_id()
    assert set(client.view_api(return_format="dict")["named_endpoints"]) == {f"/{name}" for name in ENDPOINTS}
    frames = []
    server.script(
        Reply("one two three", ready=lambda sent: frames and len(frames[-1]["answer"].split()) == sent)
    )
    frames.extend(client.submit(message="Count", session_id=session, api_name="/chat"))
    record = server.requests[-1]
    assert (frames[0]["answer"], frames[0]["context_tokens"]) == ("", record.input_tokens)
    assert {"one", "one two"} <= {frame["answer"] for frame in frames}
    snapshot = client.predict(session, api_name="/snapshot")
    assert frames[-1] == {
        "answer": "one two three",
        "input_tokens": record.input_tokens,
        "output_tokens": 3,
        "total_tokens": record.input_tokens + 3,
        "context_tokens": snapshot["context_tokens"],
    }
    assert snapshot["calls"][0].items() >= {"purpose": "reply", "status": "done", "source": "billed"}.items()
    with pytest.raises(AppError, match="must be a UUID"):
        client.predict("Hello", "user_123", api_name="/chat")
    client.close()


def test_history_is_exactly_as_written_and_an_unused_id_is_empty(app):
    session, text = new_id(), "  <b>3~5</b> \\n\n\t${x}\u2028\0 🙂 "
    assert app.call("history", session) == []
    assert app.call("snapshot", session) == {
        "context_tokens": 0,
        "total_tokens": 0,
        "window": 96_000,
        "running": False,
        "indexing": False,
        "calls": [],
    }
    app.call("chat", text, session)
    history = app.call("history", session.upper())
    assert [(m["role"], m["content"]) for m in history] == [("user", text), ("assistant", DEFAULT_TEXT)]
    assert history[0]["id"] != history[1]["id"] and datetime.fromisoformat(history[0]["timestamp"]).tzinfo


def test_a_turn_outlives_its_caller_and_can_be_stopped_by_another(app, server):
    session = new_id()
    server.script(Reply("one two three", gate=(2, threading.Event())))
    for frame in app.stream("chat", "Count", session):
        if frame["answer"] == "one two":
            break
    assert app.call("snapshot", session)["running"]
    assert app.call("history", session)[-1]["content"] == "one two"
    stopped = app.call("stop", session)
    assert (stopped["running"], stopped["calls"][0]["status"], stopped["calls"][0]["output_tokens"]) == (
        False,
        "stopped",
        2,
    )


def test_import_preview_compact_export_and_delete(app, server):
    session, calls = new_id(), len(server.requests)
    said = [{"role": role, "content": words(200)} for role in ("user", "assistant") * 5]
    before = app.call("import_history", said, session)["context_tokens"]
    preview = app.call("preview", "Hello", session)
    assert preview["messages"][1:] == [*said, {"role": "user", "content": "Hello"}]
    assert len(server.requests) == calls
    compacted = app.call("compact", session)
    assert compacted["context_tokens"] < before and compacted["calls"][0]["purpose"] == "summary"
    exported, copy = app.call("export", session), new_id()
    assert app.call("import_history", exported, copy)["total_tokens"] == compacted["total_tokens"]
    assert app.call("delete", session)["total_tokens"] == 0
    assert (app.call("history", session), len(app.call("history", copy))) == ([], 10)


def test_frames_carry_the_context_before_and_after_a_compaction(app, server):
    session = new_id()
    app.call(
        "import_history",
        [{"role": role, "content": words(1_100)} for role in ("user", "assistant") * 10],
        session,
    )
    frames = list(app.stream("chat", "Hello", session))
    assert (frames[0]["answer"], frames[0]["context_tokens"]) == ("", server.requests[-2].input_tokens)
    assert frames[0]["context_tokens"] > 22_000
    assert frames[-1]["context_tokens"] == app.call("snapshot", session)["context_tokens"] < 5_000


def test_configure_sets_a_sessions_options_and_refuses_a_wrong_one(app, server):
    session = new_id()
    assert (
        app.call("configure", {"context_window_tokens": "8k", "temperature": 0.3}, session)["window"] == 8_000
    )
    app.call("chat", "Hello", session)
    assert server.requests[-1].body["temperature"] == 0.3
    for wrong in ({"model": "not-offered"}, {"colour": "red"}, [1]):
        with pytest.raises(Refused):
            app.call("configure", wrong, session)
    assert app.call("configure", {"context_window_tokens": None}, session)["window"] == 96_000
    assert app.call("models")[0] == {
        "name": "qwen-plus",
        "window": 997_952,
        "input_price": 0.8,
        "output_price": 2,
        "currency": "CNY",
    }


@pytest.mark.parametrize(
    ("endpoint", "argument", "says"),
    [
        ("chat", "", "is empty"),
        ("chat", None, "expected form"),
        ("chat", {"path": "notes.txt", "meta": {"_type": "gradio.FileData"}}, "expected form"),
        ("preview", words(100_000), "100,0"),
        ("import_history", [{"role": "user", "content": "a"}, {"role": "robot", "content": "b"}], "2"),
    ],
    ids=range(5),
)
def test_bad_input_gets_a_sentence(app, endpoint, argument, says):
    session = new_id()
    with pytest.raises(Refused, match=says):
        app.call(endpoint, argument, session)
    assert app.call("history", session) == []


def test_a_failed_turn_is_an_error_in_the_callers_language_without_the_key(app, server):
    server.script(Reply(status=401, code="invalid_api_key", message="Incorrect key sk-test-key"))
    with pytest.raises(Refused, match=r"[一-鿿]") as refusal:
        app.call("chat", "Hello", new_id(), headers={"Accept-Language": "zh-CN,zh;q=0.9"})
    assert "Incorrect" not in str(refusal.value) and "sk-test-key" not in app.log


def test_visitors_do_not_wait_for_each_other(app, server):
    gate, seen = threading.Event(), len(server.requests)
    server.script(*[Reply("held", gate=(0, gate))] * 60)
    with ThreadPoolExecutor(60) as pool:
        answers = [pool.submit(app.call, "chat", "Hello", new_id()) for _ in range(60)]
        try:
            until(lambda: len(server.requests) == seen + 60, 60)
        finally:
            gate.set()
        assert {answer.result()["answer"] for answer in answers} == {"held"}


def test_kill_9_loses_no_message_or_row_and_marks_the_reply(server, tmp_path):
    def is_saved(text):
        return (text,) in rows(app.environment["CHATBOT_DATABASE_URL"], "SELECT content FROM messages")

    session, go_on = new_id(), threading.Event()
    with App(tmp_path, server) as app:
        app.call("chat", "First", session)
        server.script(Reply("one two three", gate=(1, go_on), stall_after=2))
        frames = app.stream("chat", "Count", session)
        next(frames)
        until(lambda: is_saved("one"))
        go_on.set()
        until(lambda: is_saved("one two"))
        app.kill()
        frames.close()
        app.start()
        *_, question, reply = app.call("history", session)
        assert (question["content"], reply["content"], reply["status"]) == ("Count", "one two", "cut")
        snapshot = app.call("snapshot", session)
        cut = snapshot["calls"][1]
        assert (snapshot["running"], cut["status"], cut["input_tokens"]) == (
            False,
            "cut",
            server.requests[-1].input_tokens,
        )
        assert cut["output_tokens"] == 2
        assert app.call("chat", "Again", session)["answer"] == DEFAULT_TEXT
