"""Real MCP servers, as a command and over HTTP, called by turns of the real service."""

import json
import sys

import psutil
import pytest

from chatbot.errors import ChatError
from chatbot.service import Service
from chatbot.tools.mcp import connection, servers
from chatbot.turns import approval
from chatbot.ui.views.tools import asked_calls
from tests.support.apps import App, free_port, new_id, until
from tests.support.standin import Reply
from tests.support.tools import COMMAND, calling, events, is_running, listing, mcp_server, offered, result

pytestmark = pytest.mark.slow

TRUSTED = {"autoApprove": ["*"]}
every_transport = pytest.mark.parametrize("transport", ["stdio", "streamable-http", "sse"])


@pytest.fixture(autouse=True)
def _patience(monkeypatch):
    monkeypatch.setattr(servers, "FIRST_WAIT_SECONDS", 50)
    monkeypatch.setattr(servers, "LATER_WAIT_SECONDS", 50)


@pytest.fixture
def use(server):
    def call(chat, name, **arguments):
        server.script(calling(name, **arguments), Reply("Done."))
        assert chat.send("Go").answer == "Done."
        return result(server)

    return call


def statuses(chat):
    until(lambda: not any(each.starting for each in chat.service.info().tool_servers), 60)
    return {each.name: each for each in chat.service.info().tool_servers}


def ask(chat):
    """Send as the page does, and give the calls that then wait."""
    chat.chats.wait(chat.service.send(chat.id, chat.visitor, "Go", attended=True))
    return until(lambda: asked_calls(chat.now), 60)


@every_transport
def test_a_server_is_called_and_stop_cancels_the_call(chats, server, use, tmp_path, monkeypatch, transport):
    monkeypatch.setenv("DASHSCOPE_API_KEY", "sk-test-key")
    monkeypatch.setenv("HF_TOKEN", "sk-test-key")
    with mcp_server(transport, tmp_path) as entry:
        own = {"env": {"OWN": "its-key"}, "headers": {"Authorization": "its-key"}}
        chat = chats(tools=True, mcp=listing(tmp_path, box=entry | own | TRUSTED))
        assert use(chat, "add", a=2, b=3) == "5"
        assert chat.now.calls[0].counted_input == server.requests[0].input_tokens
        given = use(chat, "given")
        assert "its-key" in given and "sk-test-key" not in given and "CHATBOT_" not in given

        assert use(chat, "box__calculator") == "the server's own"
        assert use(chat, "calculator", expression="1+1") == "2"
        (odd,) = (name for name in offered(server) if name.startswith("look_up"))
        assert use(chat, odd) == "A dot.\n[image/png data left out: only text is passed on]"
        use(chat, "grow")
        until(lambda: "newer" in json.dumps(chat.now.config.tools))

        server.script(calling("misbehave", how="wait"))
        chat.begin("Go")
        until(lambda: "wait" in events(tmp_path))
        chat.stop()
        until(lambda: "cancelled" in events(tmp_path))
        assert use(chat, "add", a=1, b=1) == "2"


@every_transport
def test_a_fault_is_a_result_and_the_turn_goes_on(chats, use, tmp_path, transport):
    with mcp_server(transport, tmp_path) as entry:
        chat = chats(tools=True, mcp=listing(tmp_path, box=entry | TRUSTED))
        assert use(chat, "misbehave", how="long").endswith("[result cut to fit]")
        assert "out of cheese" in use(chat, "misbehave", how="fail")
        for how in ("flood", "babble", "chatter")[: 3 if transport == "stdio" else 1]:
            assert "sent too much" in use(chat, "misbehave", how=how)
            assert use(chat, "add", a=1, b=1) == "2"
        assert "stopped before it answered" in use(chat, "misbehave", how="die")
        assert approval.outcome(chat.now.messages[-2]) == "failed"
        again = use(chat, "add", a=1, b=2)
        assert again == ("3" if transport == "stdio" else "Error: The tool server cannot be reached.")


def test_a_frozen_command_times_out_and_is_replaced(chats, server, use, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "PING_SECONDS", 2)
    before = set(psutil.Process().children(recursive=True))
    chat = chats(tools=True, mcp=listing(tmp_path, box=COMMAND | TRUSTED | {"timeout": 4}))
    server.script(calling("misbehave", how="freeze"), Reply("Done."))
    ended = chat.begin("Go")
    until(lambda: "frozen" in events(tmp_path))
    frozen = set(psutil.Process().children(recursive=True)) - before
    assert len(frozen) >= 3
    assert ended.result(60).answer == "Done." and "timed out" in result(server)
    until(lambda: not any(map(is_running, frozen)))
    until(lambda: use(chat, "add", a=1, b=1) == "2", 60)  # its start may outlast one call's limit


def test_a_server_that_starts_late_or_starts_again_is_found(chats, server, use, tmp_path):
    port = free_port()
    entry = {"url": f"http://127.0.0.1:{port}/mcp?key=its-key"}
    broken = {"lost": {"command": "no-such-command"}, "dead": {"command": sys.executable, "args": ["-c", ""]}}
    chat = chats(tools=True, mcp=listing(tmp_path, box=entry | TRUSTED, **broken))
    faults = {name: status.fault.key for name, status in statuses(chat).items()}
    assert faults == {"box": "tools.unreachable", "lost": "tools.not_found", "dead": "tools.ended"}
    assert chat.send("Hi").error is None and "add" not in offered(server)
    for _ in range(2):
        with mcp_server("streamable-http", tmp_path, port):
            assert use(chat, "add", a=1, b=1) == "2"


def test_each_server_has_its_own_switch_and_price(chats, server, use, tmp_path):
    one, two = {"includeTools": ["add"]}, {"includeTools": ["given", "grow"], "disabledTools": ["grow"]}
    path = listing(tmp_path, one=COMMAND | TRUSTED | one, two=COMMAND | two)
    chat = chats(mcp=path, model="qwen-plus", max_tool_rounds=1)
    assert chat.send("Hi").error is None and offered(server) == []
    for name, names in (("two", ["given"]), ("one", ["add", "given"])):
        before, adds = chat.preview("Hi").tokens, statuses(chat)[name].adds(chat.now.config)
        chat.do(Service.set_options, {"tool_servers": {name: True}})
        assert chat.preview("Hi").tokens == before + adds.tokens
        assert adds.costs == {"CNY": chat.now.config.price.cost(adds.tokens, 0)} and adds.tokens
        chat.send("Hi")
        assert offered(server) == names
    chat.do(Service.set_options, {"tool_servers": {"one": False}})
    assert use(chat, "add", a=1, b=1) == "Error: there is no tool named add"
    assert offered(server) == []  # the last round
    assert events(tmp_path) == []


def test_an_imported_file_switches_no_server_on(chats, server, use, tmp_path):
    chat = chats(mcp=listing(tmp_path, box=COMMAND | TRUSTED))
    chat.send("Hi")
    imported = chat.other()
    export = chat.read(Service.export_document) | {"options": {"tool_servers": {"box": True}, "tools": True}}
    imported.do(Service.import_session, export)
    assert use(imported, "add", a=1, b=1) == "Error: there is no tool named add"
    assert "calculator" in offered(server)


def test_in_public_only_an_opened_server_is_there(chats, server, use, tmp_path):
    opened = {"public": True, "includeTools": ["given"]}
    chat = chats(tools=True, mcp=listing(tmp_path, mine=COMMAND | TRUSTED, ours=COMMAND | opened))
    assert list(statuses(chat)) == ["mine", "ours"]
    chat.service.set_reachable(True)
    assert list(statuses(chat)) == ["ours"]
    chat.do(Service.set_options, {"tool_servers": {"mine": True}})
    assert "no tool named add" in use(chat, "add", a=1, b=1)
    assert "ours__given" in offered(server) and events(tmp_path) == []


def test_a_call_waits_for_a_yes(chats, server, use, tmp_path, monkeypatch):
    chat = chats(tools=True, mcp=listing(tmp_path, box=COMMAND | {"autoApprove": ["given"]}))
    assert "no one to ask" in use(chat, "add", a=1, b=1)

    calls = [("add", '{"a": 1, "b": 2, "why": "\\u202e"}'), ("given", "{}"), ("add", '{"a": 3, "b": 4}')]
    server.script(Reply(tool_calls=calls))
    first, second = ask(chat)
    assert (first.name, first.server) == ("add", "box") and '"why": "\\u202e"' in first.arguments
    replica = chat.on(chats())
    assert asked_calls(replica.now) == [first, second]
    replica.read(Service.answer_tool_call, first.result_id, False)
    with pytest.raises(ChatError):
        chat.read(Service.answer_tool_call, first.result_id, True)
    with pytest.raises(ChatError):
        chat.other().read(Service.answer_tool_call, second.result_id, True)
    assert events(tmp_path) == []
    chat.read(Service.answer_tool_call, second.result_id, True)
    until(lambda: not chat.now.running)
    declined, given, added = (each["content"] for each in server.requests[-1].body["messages"][-3:])
    assert "declined" in declined and "PATH" in given and added == "7"

    server.script(calling("add", a=1, b=1))
    (stopped,) = ask(chat)
    chat.stop()
    with pytest.raises(ChatError):
        chat.read(Service.answer_tool_call, stopped.result_id, True)

    monkeypatch.setattr(approval, "WAIT_SECONDS", 0)
    server.script(calling("add", a=1, b=1))
    chats.wait(chat.service.send(chat.id, chat.visitor, "Go", attended=True))
    until(lambda: not chat.now.running)
    assert "did not answer" in result(server)
    assert events(tmp_path) == ["added"]

    copy = chat.other()
    copy.do(Service.import_session, chat.read(Service.export_document))
    assert [m.notes for m in copy.now.messages] == [m.notes for m in chat.now.messages]


@pytest.mark.parametrize("end", [App.stop, App.kill])
def test_no_process_outlives_the_app(server, tmp_path, end):
    path = listing(tmp_path, box=COMMAND | {"autoApprove": ["misbehave"]})
    with App(tmp_path, server, tools=True, mcp=path) as app:
        server.script(calling("add", a=1, b=1))
        app.call("chat", "Go", new_id())
        assert "declined" in result(server)
        server.script(calling("misbehave", how="freeze"))
        frames = app.stream("chat", "Go", new_id())
        next(frames)
        until(lambda: "frozen" in events(tmp_path))
        children = psutil.Process(app.process.pid).children(recursive=True)
        assert len(children) >= 3
        end(app)
        until(lambda: not any(map(is_running, children)))
        assert "Traceback" not in app.log
