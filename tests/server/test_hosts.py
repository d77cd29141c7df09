"""A private app answers only to its own names."""

import pytest

from chatbot.server.hosts import Hosts
from tests.support.apps import App, new_id, until
from tests.support.people import client

PRIVATE = Hosts.of(False, ["https://Chat.Example:8443/"], networked=False)
UNMETERED = Hosts.of(False, [], networked=True)


@pytest.mark.parametrize(
    ("hosts", "headers", "stranger"),
    [
        (PRIVATE, {"host": "127.0.0.1:7860", "origin": "http://localhost:3000"}, None),
        (PRIVATE, {"host": "[::1]:7860"}, None),
        (PRIVATE, {"host": "chat.example", "origin": "https://chat.example"}, None),
        (PRIVATE, {"host": "other.test:7860"}, "other.test"),
        (PRIVATE, {"host": "localhost.other.test"}, "localhost.other.test"),
        (PRIVATE, {"host": "other.test", "x-forwarded-host": "localhost"}, "other.test"),
        (PRIVATE, {"host": "a.localhost", "origin": "https://other.test"}, "other.test"),
        (PRIVATE, {"host": "0.0.0.0:7860", "origin": "null"}, "null"),
        (PRIVATE, {"host": "192.0.2.5"}, "192.0.2.5"),
        (UNMETERED, {"host": "192.0.2.5:7860", "origin": "http://192.0.2.5:7860"}, None),
        (UNMETERED, {"host": "192.0.2.5:7860", "origin": "http://192.0.2.66"}, "192.0.2.66"),
        (UNMETERED, {"host": "other.test"}, "other.test"),
        (Hosts.of(True, [], networked=False), {"host": "other.test"}, None),
    ],
)
def test_which_requests_are_a_strangers(hosts, headers, stranger):
    assert hosts.stranger(headers) == stranger


@pytest.mark.slow
def test_another_name_spends_nothing_whatever_proxy_headers_it_carries(server, tmp_path):
    with App(tmp_path, server, hosts="chat.example") as app, client(app) as http:
        proxied = {"X-Forwarded-For": "198.51.100.1", "X-Forwarded-Host": "localhost"}
        http.get("/health", headers=proxied).raise_for_status()  # which turns the budgets on, and no more
        for extra in ({}, proxied):
            asked = {"data": ["Hello", new_id()]}
            answer = http.post("/gradio_api/call/chat", json=asked, headers={"Host": "other.test"} | extra)
            assert answer.status_code == 403 and "CHATBOT_HOSTS" in answer.json()["detail"]
        assert not server.requests
        until(lambda: "other.test" in app.log)
        assert app.call("chat", "Hello", new_id(), headers={"Host": "chat.example"})["answer"]
