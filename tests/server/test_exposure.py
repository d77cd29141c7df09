"""What a public app exposes, through a real app process."""

import json
import socket
import subprocess
import sys

import pytest

from chatbot.server.addresses import Proxies
from tests.support.apps import ROOT, App, Refused, new_id
from tests.support.people import client
from tests.support.standin import Reply, StandIn

pytestmark = pytest.mark.slow

MEMORY_CAP = 1_500_000_000
CAPPED = f"""
import resource, runpy
resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY_CAP},) * 2)
runpy.run_path({str(ROOT / "app.py")!r}, run_name="__main__")
"""


@pytest.fixture(scope="module")
def server():
    with StandIn() as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def app(server, tmp_path_factory):
    command = [sys.executable, "-c", CAPPED] if sys.platform == "linux" else None
    with App(tmp_path_factory.mktemp("app"), server, command, public="true", PYTHONPATH=ROOT) as running:
        yield running


@pytest.fixture
def http(app):
    headers = {"X-Session": new_id(), "X-Visitor": new_id()}
    with client(app, headers) as caller:
        yield caller


def test_start_up_prints_the_budgets(app):
    assert "200,000" in app.log and "2,000,000" in app.log


def test_the_app_is_no_file_host_and_no_relay(app, http, server):
    asked = len(server.requests)
    paths = [
        f"file={app.folder / 'chat.db'}",
        f"file={server.url}/models",
        f"proxy={server.url}/models",
        "deep_link?session_hash=a",
        "runs",
    ]
    for path in [*(f"/gradio_api/{path}" for path in paths), "/monitoring", "/monitoring/summary", "/docs"]:
        assert http.get(path).status_code == 404, path
    assert http.post("/gradio_api/upload", files={"files": ("a.txt", b"hosted")}).status_code == 404
    assert http.post("/gradio_api/run/chat", json={"data": ["Hello", new_id()]}).status_code == 404
    assert len(server.requests) == asked


def test_a_file_reference_in_an_argument_is_not_fetched(app, server):
    reference = {"path": f"{server.url}/models", "meta": {"_type": "gradio.FileData"}}
    with pytest.raises(Refused, match="expected form"):  # our own check saw it, untouched
        app.call("chat", reference, new_id())


def test_the_page_has_a_policy_can_be_framed_and_holds_no_secret(app, http):
    page = http.get("/")
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'self'" in policy and "form-action 'none'" in policy
    assert "frame-ancestors" not in policy and "X-Frame-Options" not in page.headers
    config = http.get("/config")
    for text in (page.text, config.text, http.get("/gradio_api/info").text):
        assert "sk-test-key" not in text and "chat.db" not in text
    assert not config.json()["analytics_enabled"] and not config.json()["run_history"]


def chunks(megabytes, byte=b" "):
    return (byte * (1_000_000 // len(byte)) for _ in range(megabytes))


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("/gradio_api/call/chat", lambda: b" " * 20_000_001),
        ("/gradio_api/queue/join", lambda: chunks(21)),
        ("/gradio_api/queue/join", lambda: chunks(19, b"[],")),
        ("/page/draft", lambda: chunks(21)),
        ("/page/attach", lambda: chunks(54)),
    ],
)
def test_oversized_bodies_are_refused_under_a_memory_cap(app, http, path, content):
    response = http.post(path, content=content(), headers={"Content-Type": "application/json"})
    assert response.status_code == 413 and "send less" in response.json()["detail"]
    assert http.get("/health").status_code == 200


def test_a_caller_who_leaves_halfway_through_a_body_leaves_no_traceback(app, http):
    for path in ("/gradio_api/queue/join", "/gradio_api/cancel"):
        with socket.create_connection(("127.0.0.1", app.port)) as caller:
            head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            caller.sendall(f"{head}Content-Length: 100\r\n\r\n{{".encode())
            assert http.get("/health").status_code == 200
    assert http.get("/health").status_code == 200
    assert "ClientDisconnect" not in app.log


def test_the_largest_allowed_inputs_work_under_the_cap(app, http):
    said = [
        {"role": ("user", "assistant")[n % 2], "content": f"Message {n}, " + "text " * 40}
        for n in range(200_000)
    ]
    refused = http.post("/page/import", content=json.dumps(said))
    assert "storage limit" in refused.json()["detail"]
    assert http.post("/page/import", content=json.dumps(said[:100_000])).status_code == 200
    assert http.post("/page/import", content=chunks(50, b"[],")).status_code == 400
    with pytest.raises(Refused, match="limit is 2,000,000"):
        app.call("chat", "x" * 19_000_000, new_id())


def test_page_routes_check_their_input(http):
    for body in (b"[]", b"{", b'{"text": 5}'):
        assert http.post("/page/draft", content=body).status_code == 400
    assert http.post("/page/export", json={"form": "exe"}).status_code == 400
    assert (
        http.post("/page/export", json={"form": "json"}, headers={"X-Session": "user_123"}).status_code == 400
    )
    assert http.post("/page/export", json={"form": "json"}).json()["messages"] == []


@pytest.mark.parametrize(
    ("proxies", "forwarded", "address"),
    [
        (Proxies(0), ["198.51.100.1"], "203.0.113.9"),
        (Proxies(1), ["6.6.6.6, 198.51.100.1"], "198.51.100.1"),
        (Proxies(1), ["6.6.6.6", "192.168.1.5:4711"], "192.168.1.5"),
        (Proxies(2), ["6.6.6.6, 198.51.100.1, 10.0.0.1"], "198.51.100.1"),
        (Proxies(2), ["10.0.0.1"], ""),
        (Proxies(1), [], ""),
        (Proxies(1), ["2001:db8:1:2:3:4:5:6"], "2001:db8:1:2::/64"),
        (Proxies(1), ["::ffff:198.51.100.1"], "198.51.100.1"),
        (Proxies(1, platform=True), ["6.6.6.6, 198.51.100.1, 10.0.0.1"], "198.51.100.1"),
        (Proxies(1, platform=True), ["10.0.0.1"], ""),
    ],
)
def test_a_visitors_address_is_neither_forged_nor_a_proxys(proxies, forwarded, address):
    assert proxies.address("203.0.113.9", forwarded) == address


def test_a_proxy_that_start_up_could_not_see_turns_the_budgets_on(server, tmp_path):
    with App(tmp_path, server) as app:
        app.call("chat", "Hello", new_id())
        assert "200,000" not in app.log
        server.script(Reply("ok", usage={"prompt_tokens": 1_000_000, "completion_tokens": 1}))
        app.call("chat", "Hello", new_id(), headers={"X-Forwarded-For": "198.51.100.1"})
        assert "200,000" in app.log
        with pytest.raises(Refused, match="network's daily budget"):
            app.call("chat", "Hello", new_id(), headers={"X-Forwarded-For": "6.6.6.6, 198.51.100.1"})
        assert app.call("chat", "Hello", new_id(), headers={"X-Forwarded-For": "198.51.100.2"})["answer"]


def test_a_password_covers_the_page_the_api_and_the_routes(server, tmp_path):
    with App(tmp_path, server, password="open sesame") as app, client(app) as http:
        ids = {"X-Session": new_id(), "X-Visitor": new_id()}

        def statuses():
            return [
                http.get("/config").status_code,
                http.post("/gradio_api/call/history", json={"data": [new_id()]}).status_code,
                http.post("/page/draft", json={"text": "a"}, headers=ids).status_code,
            ]

        assert statuses() == [401] * 3
        assert http.post("/login", data={"username": "guest", "password": "wrong"}).status_code == 400
        http.post("/login", data={"username": "guest", "password": "open sesame"})
        assert statuses() == [200] * 3
        assert "open sesame" not in app.log + http.get("/").text


def test_a_busy_port_stops_start_up_with_one_line(app):
    second = subprocess.run(
        [sys.executable, ROOT / "app.py"], env=app.environment, capture_output=True, text=True, timeout=120
    )
    assert second.returncode == 1
    assert (
        len(second.stderr.splitlines()) == 1 and str(app.port) in second.stderr and "history" in second.stderr
    )
