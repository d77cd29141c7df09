"""Two app processes on one PostgreSQL database, behind real nginx with the shipped configuration."""

import hmac
import json
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import pytest

from tests.support.apps import ROOT, WAIT_SECONDS, App, Refused, free_port, new_id, until
from tests.support.databases import program, rows
from tests.support.needs import lacking
from tests.support.standin import DEFAULT_TEXT, Reply, StandIn

pytestmark = pytest.mark.slow


@contextmanager
def nginx(folder, apps):
    port = free_port()
    site = (ROOT / "docs/nginx.conf").read_text().replace("listen 80;", f"listen 127.0.0.1:{port};")
    for shipped, app in zip((7861, 7862), apps, strict=True):
        site = site.replace(f":{shipped};", f":{app.port} max_fails=0;")  # tests restart replicas at once
    site = site.replace("location / {", "location / { add_header X-Replica $upstream_addr always;")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {} "
        f"http {{ access_log off; {paths} {site} }}"
    )
    with subprocess.Popen([program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            until(lambda: listening(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Client:
    """A caller of nginx from a loopback address of its own."""

    def __init__(self, url, address):
        self.url, self.address = url, address

    def http(self):
        transport = httpx.HTTPTransport(local_address=self.address)
        return httpx.Client(base_url=self.url, transport=transport, timeout=60)

    def replica(self):
        with self.http() as http:
            return int(http.get("/health").raise_for_status().headers["x-replica"].rpartition(":")[2])

    def stream(self, endpoint, *arguments, headers=None):
        with self.http() as http:
            path = f"/gradio_api/call/{endpoint}"
            event = http.post(path, json={"data": arguments}, headers=headers).json()["event_id"]
            with http.stream("GET", f"{path}/{event}") as response:
                for line in response.iter_lines():
                    if line.startswith("data: ") and (data := json.loads(line.removeprefix("data: "))):
                        if isinstance(data, dict):
                            raise Refused(data["error"])
                        yield data[0]

    call = App.call

    def said(self, session):
        return [(each["content"], each["status"]) for each in self.call("history", session)]


@pytest.fixture(scope="module")
def cluster(database_servers, tmp_path_factory):
    folder, url = tmp_path_factory.mktemp("replicas"), database_servers("postgresql").new_database()
    with ExitStack() as stack:
        server = stack.enter_context(StandIn())
        apps = []
        for name in "ab":  # each with a temporary folder of its own, as on two machines
            (folder / name).mkdir()
            settings = {"database_url": url, "public": True, "proxy_hops": 1, "stall_seconds": 600}
            apps.append(App(folder, server, TMPDIR=folder / name, **settings))
        proxy = stack.enter_context(nginx(folder, apps))
        stack.callback(lambda: [app.kill() for app in apps if app.process])
        list(ThreadPoolExecutor().map(App.start, apps))
        try:
            clients = {each.replica(): each for each in (Client(proxy, f"127.0.0.{n}") for n in range(2, 32))}
        except httpx.ConnectError:
            lacking("loopback addresses besides 127.0.0.1")
        yield SimpleNamespace(
            url=url, proxy=proxy, server=server, apps=apps, clients=[clients[app.port] for app in apps]
        )


@pytest.fixture
def replying(cluster):
    """Starts a reply that pauses after "one two", until its gate is set."""
    for app in cluster.apps:
        if app.process.poll() is not None:
            app.start()
    with ExitStack() as stack:

        def begin(client):
            session, gate = new_id(), threading.Event()
            stack.callback(gate.set)
            cluster.server.script(Reply("one two three", gate=(2, gate)))
            frames = client.stream("chat", "Count", session)
            stack.callback(frames.close)
            next(frame for frame in frames if frame["answer"] == "one two")  # so nginx buffers nothing
            saved = f"SELECT 1 FROM messages WHERE session_id = '{session}' AND content = 'one two'"
            until(lambda: rows(cluster.url, saved))
            return SimpleNamespace(session=session, gate=gate, frames=frames)

        yield begin


def books_balance(url):
    spent = rows(url, "SELECT SUM(input_tokens + output_tokens) FROM calls")
    return spent == rows(url, "SELECT SUM(amount) FROM meters WHERE scope = 'app'")


def test_a_client_keeps_its_replica_and_cannot_choose_its_address(cluster):
    for client, app in zip(cluster.clients, cluster.apps, strict=True):
        assert {client.replica() for _ in range(5)} == {app.port}
        session = new_id()
        client.call("chat", "Hi", session, headers={"X-Forwarded-For": "203.0.113.9"})
        stored = rows(cluster.url, f"SELECT address FROM sessions WHERE id = '{session}'")
        [(key,)] = rows(cluster.url, "SELECT address_key FROM entrance")
        assert stored == [(hmac.new(key.encode(), client.address.encode(), "sha256").hexdigest()[:32],)]


def test_large_bodies_reach_the_app_up_to_its_own_limit(cluster):
    client = cluster.clients[0]
    said = [{"role": role, "content": "word " * 300_000} for role in ("user", "assistant")]
    client.call("import_history", said, session := new_id())
    assert len(client.said(session)) == 2
    with client.http() as http:
        assert http.post("/page/import", content=bytes(53 * 2**20)).status_code == 413


def test_the_other_replica_shows_the_running_reply_and_starts_no_second_turn(cluster, replying):
    here, there = cluster.clients
    turn = replying(here)
    assert there.said(turn.session) == [("Count", "done"), ("one two", "running")]
    assert there.call("snapshot", turn.session)["running"]
    with pytest.raises(Refused, match="still running"):
        there.call("chat", "Me too", turn.session)
    turn.gate.set()
    assert list(turn.frames)[-1]["answer"] == "one two three"
    assert there.call("chat", "Now me", turn.session)["answer"] == DEFAULT_TEXT
    assert here.call("snapshot", turn.session) == there.call("snapshot", turn.session)


@pytest.mark.parametrize("stopper", [0, 1])
def test_stop_works_from_either_replica(cluster, replying, stopper):
    turn = replying(cluster.clients[0])
    after = cluster.clients[stopper].call("stop", turn.session)
    assert (after["running"], [call["status"] for call in after["calls"]]) == (False, ["stopped"])
    assert cluster.clients[1].said(turn.session)[1] == ("one two", "stopped")
    until(lambda: cluster.server.requests[-1].disconnected)


def test_a_killed_replica_loses_nothing_accepted_and_disturbs_no_other_turn(cluster, replying):
    here, there = cluster.clients
    lost, safe = replying(here), replying(there)
    cluster.apps[0].kill()
    moved = f"UPDATE leases SET expires = expires + {{}} WHERE session_id = '{lost.session}'".format
    rows(cluster.url, moved(3_600))
    assert here.replica() == cluster.apps[1].port
    assert here.call("snapshot", lost.session)["running"]  # until its lease runs out
    rows(cluster.url, moved(-3_600))
    until(lambda: not rows(cluster.url, f"SELECT 1 FROM leases WHERE session_id = '{lost.session}'"))
    assert here.said(lost.session) == [("Count", "done"), ("one two", "cut")]
    assert [(c["status"], c["output_tokens"]) for c in here.call("snapshot", lost.session)["calls"]] == [
        ("cut", 2)
    ]
    assert here.call("chat", "Go on", lost.session)["answer"] == DEFAULT_TEXT
    safe.gate.set()
    assert list(safe.frames)[-1]["answer"] == "one two three"
    assert books_balance(cluster.url)


def test_a_page_behind_nginx_is_told_when_its_replica_shuts_down(cluster, replying, browser):
    port = Client(cluster.proxy, "127.0.0.1").replica()
    app = next(each for each in cluster.apps if each.port == port)
    cluster.server.script(Reply("one two three", stall_after=2))
    with browser.new_page() as page:
        page.goto(cluster.proxy)
        page.locator("#context-badge").wait_for()
        page.locator("#message textarea").fill("Count")
        page.keyboard.press("Enter")
        page.locator("#chat").get_by_text("one two").wait_for()
        app.process.send_signal(signal.SIGTERM)
        page.get_by_text("The app is shutting down").wait_for()
    assert app.process.wait(WAIT_SECONDS) == 0
    assert "Traceback" not in app.log


def test_sigterm_settles_running_turns_and_exits(cluster, replying):
    here, there = cluster.clients
    turn, app = replying(there), cluster.apps[1]
    assert httpx.get(f"{app.url}/health", timeout=60).json() == {"status": "ok", "running_turns": 1}
    app.process.send_signal(signal.SIGTERM)
    with pytest.raises(Refused, match="shut down"):
        list(turn.frames)
    assert app.process.wait(WAIT_SECONDS) == 0  # though the model never finishes
    assert rows(cluster.url, "SELECT * FROM leases") == []
    assert here.said(turn.session)[1] == ("one two", "cut")
    assert books_balance(cluster.url)
    assert "Traceback" not in app.log
