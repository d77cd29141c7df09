"""One visitor can take only their share of a public app, and nothing that they leave behind stays."""

import asyncio
import random
import socket
import threading
from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from starlette.requests import Request

from chatbot.errors import OverloadError
from chatbot.people.caller import Caller
from chatbot.people.fair_queue import FairQueue
from chatbot.server import bodies, mailboxes
from chatbot.server.access_policy import AccessPolicy
from chatbot.server.memory_limit import MB, PARTY_PART, MemoryClaim, MemoryLimit
from chatbot.server.resource_limits import A_MINUTE, ResourceLimits
from chatbot.server.routes import all_routes
from chatbot.settings import load_settings
from tests.support.apps import App, Refused, new_id, until
from tests.support.people import client, command
from tests.support.standin import Reply, StandIn

GREEDY, BYSTANDER = {"X-Forwarded-For": "198.51.100.1"}, {"X-Forwarded-For": "198.51.100.2"}
TEXT = "A secret of some length. " * 4_000


def memory_of(megabytes, public=True):
    return MemoryLimit(megabytes, lambda: public, lambda *_: None)


def call_of(memory, party):
    return SimpleNamespace(state=SimpleNamespace(claim=MemoryClaim(memory, Caller(party))), headers={})


@pytest.mark.parametrize("seed", range(5))
def test_whatever_callers_do_the_count_is_true_and_within_its_bounds(seed, monkeypatch):
    monkeypatch.setattr(mailboxes, "SAFE_SECONDS", 0)
    monkeypatch.setattr(mailboxes, "KEPT_SECONDS", 0)

    async def run():
        chance, memory, running = random.Random(seed), memory_of(10), {}
        kept = mailboxes.Mailboxes(SimpleNamespace(memory=memory, is_public=lambda: True))
        for number in range(2_000):
            if chance.random() < 0.4 or not running:
                request = call_of(memory, chance.choice("abc"))
                with suppress(OverloadError):
                    kept.admit(request)
                    kept.begin(f"{request.state.claim.party}{chance.randrange(9)}", str(number), request)
                    running[str(number)] = request
                continue
            call_id, last = chance.choice(list(running)), chance.random() < 0.7
            if kept.backlog(call_id) is not None:
                if chance.random() < 0.1:
                    kept.drop(kept.find(call_id))
                elif kept.put(call_id, b"x" * chance.choice([10, MB, 3 * MB]), last):
                    kept.cut_short(call_id, b"")
            if last:
                kept.done(running.pop(call_id))
            spare = mailboxes.FRAME_BYTES * number  # the frames of refusals
            assert memory.held_in_all == memory.held.total() <= 10 * MB + spare
            assert max(memory.held.values(), default=0) <= 10 * MB * PARTY_PART + spare
        for call_id, request in running.items():
            if kept.backlog(call_id) is not None:
                kept.cut_short(call_id, b"")
            kept.done(request)
        expiring = asyncio.create_task(kept.keep_expiring())
        for _ in range(5):
            await asyncio.sleep(0)
        expiring.cancel()
        assert memory.held_in_all == 0 and not any(map(kept.find, map(str, range(2_000))))

    asyncio.run(run())


def test_the_owners_own_large_chat_is_served_one_at_a_time():
    memory = memory_of(100, public=False)
    MemoryClaim(memory, Caller()).grow(500 * MB)
    with pytest.raises(OverloadError):
        MemoryClaim(memory, Caller()).grow(500 * MB)
    MemoryClaim(memory, Caller()).grow(MB)


def test_a_partys_backlog_keeps_nobody_else_waiting():
    async def run():
        lanes, never, inside = FairQueue(each=2, in_all=4), asyncio.Event(), []

        async def work(party):
            async with lanes.taken(party):
                inside.append(party)
                await never.wait()

        tasks = [asyncio.create_task(work(party)) for party in ["greedy"] * 8 + ["other"]]
        await asyncio.sleep(0)
        assert inside == ["greedy", "greedy", "other"] and not any(task.done() for task in tasks)

    asyncio.run(run())


@pytest.mark.parametrize("name", ["draft", "request", "model_costs"])
def test_whatever_prices_a_draft_takes_only_its_partys_threads(chats, monkeypatch, name):
    service, inside = chats().service, []
    resources, access = ResourceLimits(service, 100), AccessPolicy(load_settings(), service)
    [route] = [each for each in all_routes(service) if each.path == f"/page/{name}"]

    async def endless(*_):
        inside.append(asyncio.current_task().get_name())
        await asyncio.Event().wait()

    async def body():
        return {"type": "http.request", "body": b'{"text": "Hi", "names": []}'}

    def post(party):
        caller, ids = Caller(party), [(header, new_id().encode()) for header in (b"x-session", b"x-visitor")]
        claim = MemoryClaim(resources.memory, caller)
        state = {"caller": caller, "claim": claim, "resources": resources, "access": access}
        app = SimpleNamespace(is_authenticated=AsyncMock())
        request = Request({"type": "http", "app": app, "headers": ids, "state": state}, body)
        return asyncio.create_task(route.endpoint(request), name=party)

    async def run():
        tasks = [post(party) for party in ["greedy"] * 8 + ["other"]]
        await asyncio.to_thread(until, lambda: "other" in inside and len(inside) >= 3)
        for task in tasks:
            task.cancel()

    monkeypatch.setattr(service._planner, "run_for_session", endless)
    chats.wait(run())
    assert sorted(inside) == ["greedy", "greedy", "other"]


def test_a_download_that_takes_nothing_is_cut_off(monkeypatch):
    monkeypatch.setattr(bodies, "STALL_SECONDS", 0.01)
    send = bodies.Outgoing(lambda _: asyncio.Event().wait(), MemoryClaim(memory_of(100), Caller()))
    with pytest.raises(bodies.StalledError):
        asyncio.run(send({"type": "http.response.body", "body": b"x" * MB}))


@pytest.fixture(scope="module")
def server():
    with StandIn() as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def app(server, tmp_path_factory):
    settings = {"public": True, "proxy_hops": 1, "memory_mb": 100, "stall_seconds": 600}
    with App(tmp_path_factory.mktemp("app"), server, **settings) as running:
        yield running
    assert "Traceback" not in running.log, running.log


@pytest.fixture
def http(app):
    with client(app, GREEDY | {"X-Session": new_id(), "X-Visitor": new_id()}) as greedy:
        yield greedy


@pytest.fixture
def stored(app, chats):
    """Puts a session of so many messages in the app's database; the upload would need more than its share."""

    def store(messages):
        chat = chats(database_url=app.environment["CHATBOT_DATABASE_URL"])
        chat.fill([(TEXT, TEXT)] * (messages // 2))
        return chat.id

    return store


def posted(http, endpoint, *arguments):
    """The path of its answer."""
    path = f"/gradio_api/call/{endpoint}"
    return f"{path}/{http.post(path, json={'data': arguments}).raise_for_status().json()['event_id']}"


@pytest.mark.slow
def test_uncollected_answers_give_way_and_the_newest_can_still_be_had(app, http, stored):
    session, paths = stored(80), []
    for _ in range(15):
        paths.append(posted(http, "history", session))
        app.call("stop", session, headers=GREEDY)
        with suppress(Refused):
            app.call("history", session, headers=GREEDY)
    assert "This answer is gone" in http.get(paths[0]).text
    assert sum(len(http.get(path).content) for path in paths) < 75 * MB
    assert len(app.call("history", session, headers=GREEDY)) == 80


@pytest.mark.slow
@pytest.mark.parametrize("elsewhere", [False, True])
def test_uncollected_answers_go_with_a_delete(app, http, stored, elsewhere):
    session = stored(2)
    paths = [posted(http, endpoint, session) for endpoint in ("history", "export")]
    paths.append(posted(http, "preview", "Hi", session))
    assert "A secret" in http.get(posted(http, "history", session)).text
    if elsewhere:
        assert command(app, "sessions", "erase", session).returncode == 0
    else:
        app.call("delete", session)
    assert not any("A secret" in http.get(path).text for path in paths)


@pytest.mark.slow
def test_stalled_downloads_use_up_only_their_own_share(app, http, stored):
    session, connections = stored(80), []

    def stall():
        connections.append(socket.socket())
        connections[-1].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_096)
        connections[-1].connect(("127.0.0.1", app.port))
        connections[-1].sendall(
            f"GET {posted(http, 'history', session)} HTTP/1.1\r\nHost: a\r\n\r\n".encode()
        )
        seen = b""
        while b"event: complete" not in seen and b'"}' not in seen:
            seen += connections[-1].recv(1_000)
        return b"your share of memory" in seen

    try:
        assert any(stall() for _ in range(15))
        assert app.call("chat", "Hello", new_id(), headers=BYSTANDER)["answer"]
    finally:
        for connection in connections:
            connection.close()
    until(lambda: "A secret" in http.get(posted(http, "history", session)).text)


@pytest.mark.slow
def test_thousands_of_uncollected_calls_break_no_stream(app, server, http):
    go_on = threading.Event()
    server.script(Reply("one two three four", gate=(2, go_on)))
    frames = app.stream("chat", "Hello", new_id(), headers=GREEDY)
    next(frames)
    for _ in range(2_100):
        http.post("/gradio_api/call/snapshot", json={"data": ["not an id"]})
    go_on.set()
    assert list(frames)[-1]["answer"] == "one two three four"


@pytest.mark.slow
def test_exports_have_a_rate_limit_for_each_visitor(app, http):
    def export(**headers):
        return http.post("/page/export", json={"form": "json"}, headers=headers)

    http.headers["X-Forwarded-For"] = "198.51.100.3"  # whose share no earlier test has used
    assert all(export().status_code == 200 for _ in range(A_MINUTE["export"]))
    refusal = next(each for each in (export() for _ in range(200)) if each.status_code != 200)
    assert refusal.status_code == 429 and "too often" in refusal.json()["detail"]
    assert export(**{"X-Visitor": new_id()}).status_code == 200
    until(lambda: "too often" in app.log)
