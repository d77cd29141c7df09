"""`chatbot doctor`, on stand-ins, and on a live service for whoever opts in."""

import io
import os
import sys

import pytest

from chatbot.cli.main import main
from tests.support.engines import Plain, Vllm, absent, catalogue
from tests.support.standin import Reply

# Read as this module loads, since the tests are then shielded from the environment.
LIVE = {name: value for name, value in os.environ.items() if name.startswith(("CHATBOT_", "DASHSCOPE_"))}


def doctor(monkeypatch, capsys, **environment):
    """The exit code, and each line without its padding."""
    for name, value in ({"LC_ALL": "C"} | environment).items():
        monkeypatch.setenv(name, str(value))
    code = 0
    try:
        main(["doctor"])
    except SystemExit as ended:
        code = ended.code
    return code, [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def dashscope(server, key="sk-right"):
    return {"CHATBOT_PROVIDER": "dashscope", "DASHSCOPE_API_KEY": key, "CHATBOT_BASE_URL": server.url}


def test_a_sound_set_up_passes_every_check_with_three_tiny_metered_calls(server, monkeypatch, capsys):
    server.script(Reply("Hello"), Reply(tool_calls=[("add", '{"a": 2, "b": 3}')]), Reply("5"))
    code, lines = doctor(monkeypatch, capsys, **dashscope(server))
    assert (code, lines[-1]) == (0, "A chat will work.")
    topics = [
        "Database",
        "Server",
        "Region",
        "Key and call",
        "Window",
        "Price",
        "Streaming",
        "Usage",
        "Count",
        "Tools",
    ]
    assert [line.partition(":")[0] for line in lines[:-1] if line] == [
        f"ok {each}" for each in [*topics, "Spent"]
    ]
    assert (len(server.requests), server.requests[2].body["messages"][-1]["role"]) == (3, "tool")
    assert server.billed < 600 and f"{server.billed} tokens and ¥" in lines[-2]
    main(["usage", "--by", "model", "--format", "json"])
    assert '"calls": 3' in capsys.readouterr().out


def test_it_runs_to_its_end_where_the_output_has_no_yuan_sign(server, monkeypatch, capsys):
    output = io.TextIOWrapper(io.BytesIO(), "gbk")  # as a redirected command's is, on Chinese Windows
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", output)
        code, _ = doctor(monkeypatch, capsys, **dashscope(server))
    output.seek(0)
    assert (code, output.read().splitlines()[-1]) == (0, "A chat will work.")


def test_a_wrong_key_fails_and_is_not_printed(server, monkeypatch, capsys):
    server.key = "sk-right"
    code, lines = doctor(monkeypatch, capsys, **dashscope(server, "sk-wrong"), LC_ALL="zh_CN.UTF-8")
    assert code == 1 and "地域" in next(line for line in lines if line.startswith("失败"))
    assert "sk-wrong" not in str(lines)


def test_each_server_is_checked_and_only_the_default_decides(monkeypatch, capsys, tmp_path):
    with Vllm("own", window=4096) as home, Plain("house") as plain:
        plain.responder = lambda _: Reply("Hi", usage=None)
        own = catalogue(tmp_path, down=absent(), plain=plain)
        code, lines = doctor(monkeypatch, capsys, CHATBOT_BASE_URL=home.url, CHATBOT_CATALOGUE=own)
    said = "\n".join(lines)
    assert code == 0 and said.count("FAILED") == 1
    for part in ("(vllm)", "4,096 tokens, as the server reports", "Free.", "ok Count", "cannot be reached"):
        assert part in said
    assert "set CHATBOT_CONTEXT_WINDOW_TOKENS" in said and "note Usage" in said


def test_a_database_that_cannot_be_opened_fails(server, monkeypatch, capsys, tmp_path):
    (broken := tmp_path / "broken.db").write_text("not a database" * 100)
    code, _ = doctor(monkeypatch, capsys, **dashscope(server), CHATBOT_DATABASE_URL=f"sqlite:///{broken}")
    assert "CHATBOT_DATABASE_URL" in code and not server.requests  # a message exits with 1


# It spends real money, so without the switch it is not even a test that is skipped.
if LIVE.get("CHATBOT_LIVE_TEST"):

    @pytest.mark.slow
    def test_the_live_service(monkeypatch, capsys):
        assert LIVE.keys() & {"DASHSCOPE_API_KEY", "CHATBOT_API_KEY", "CHATBOT_BASE_URL"}, (
            "set a key or an address"
        )
        settings = {name: value for name, value in LIVE.items() if name != "CHATBOT_DATABASE_URL"}
        code, lines = doctor(monkeypatch, capsys, **settings)
        print(*lines, sep="\n")
        assert code == 0 and not [line for line in lines if line.startswith("FAILED")]
