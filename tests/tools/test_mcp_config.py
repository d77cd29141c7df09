"""The list of MCP servers, as other apps and their users write it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from chatbot.errors import SetupError
from chatbot.tools.mcp.config import read_servers
from tests.support.apps import ROOT
from tests.support.tools import listing

URL = "https://tools.example/mcp"


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"command": "npx", "args": ["-y", "x", 8080]}, {"command": "npx", "args": ("-y", "x", "8080")}),
        ({"command": "npx -y 'a b'"}, {"command": "npx", "args": ("-y", "a b")}),
        ({"command": "x", "args": ["~/a", "${userHome}/a"]}, {"args": (f"{Path.home()}/a",) * 2}),
        ({"command": "x", "args": None, "env": {"A": 1, "B": True}}, {"env": {"A": "1", "B": "true"}}),
        ({"command": "x", "alwaysAllow": ["a"], "timeout": 30}, {"approved": {"a"}, "timeout": 30}),
        ({"command": "x", "autoApprove": ["a"], "timeout": 30_000}, {"approved": {"a"}, "timeout": 30}),
        ({"command": "x", "description": "d", "disabled": False}, {"approved": set(), "public": False}),
        ({"type": "streamableHttp", "baseUrl": URL, "isActive": True}, {"url": URL, "is_sse": False}),
        ({"transport": "streamable_http", "url": URL}, {"url": URL, "is_sse": False}),
        ({"type": "sse", "serverUrl": URL}, {"url": URL, "is_sse": True}),
        ({"url": "https://tools.example/sse?key=1"}, {"is_sse": True}),
        ({"httpUrl": URL, "headers": {"A": "Bearer ${env:ITS_KEY}"}}, {"headers": {"A": "Bearer k"}}),
        ({"command": "x", "env": {"A": "${IN_FILE}", "B": "${UNSET:-b}"}}, {"env": {"A": "f", "B": "b"}}),
        (
            {
                "url": "https://dashscope.aliyuncs.com/api/v1/mcps/x/sse",
                "headers": {"A": "${DASHSCOPE_API_KEY}"},
            },
            {"headers": {"A": "sk-ours"}},
        ),
    ],
)
def test_other_apps_forms_are_read(tmp_path, monkeypatch, entry, expected):
    monkeypatch.setenv("ITS_KEY", "k")
    (tmp_path / ".env").write_text("IN_FILE=f\nDASHSCOPE_API_KEY=sk-ours")
    off = {"a": {"disabled": True}, "b": {"command": "${UNSET}", "isActive": False}}
    (spec,) = read_servers(listing(tmp_path, one=entry, **off)).values()
    assert {name: getattr(spec, name) for name in expected} == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_editors_file_is_read(tmp_path, encoding):
    text = '// mine\r\n{"servers": {/* a, b */ "文件": {"url": "http://a.example//b,]",},}, "inputs": []}'
    (tmp_path / "mcp.json").write_text(text, encoding=encoding)
    assert read_servers(tmp_path / "mcp.json")["文件"].url == "http://a.example//b,]"


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (None, "cannot read"),
        ("[]", "mcpServers"),
        ('{"mcpServers": {"文件": {}}}'.encode("gbk"), "UTF-8"),
        ('/*\n*/{"mcpServers":\n{"a": {"command": "C:\\Users\\me"}}}', r"line 3.*twice"),
        ('{"mcpServers": {"a": {}, "a": {}}}', "'a' is given twice"),
        ({}, "'one'.*either"),
        ({"command": "x", "args": "sk-ours"}, "'one': \"args\""),
        ({"command": "x", "autoApprove": "add"}, "autoApprove"),
        ({"url": "ws://sk-ours"}, "http"),
        ({"url": URL, "headers": {"A": "sk-ours，"}}, "headers"),
        ({"command": "x", "env": {"A": "${UNSET}"}}, "UNSET is not set"),
        ({"command": "x", "env": {"A": "${DASHSCOPE_API_KEY}"}}, "not passed on"),
        ({"url": URL, "headers": {"A": "${DASHSCOPE_API_KEY}"}}, "not passed on"),
        ({"command": "x", "args": ["${CHATBOT_API_KEY}"]}, "not passed on"),
    ],
)
def test_a_fault_is_named_and_no_value_is_quoted(tmp_path, monkeypatch, content, says):
    monkeypatch.setenv("DASHSCOPE_API_KEY", "sk-ours")
    if isinstance(content, dict):
        content = json.dumps({"mcpServers": {"one": content}})
    if content:
        (tmp_path / "mcp.json").write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(SetupError, match=f"CHATBOT_MCP.*{says}") as raised:
        read_servers(tmp_path / "mcp.json")
    assert "sk-ours" not in str(raised.value)


@pytest.mark.slow
def test_the_sdk_is_not_loaded_with_the_app():
    check = "import sys, app; assert 'mcp' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
