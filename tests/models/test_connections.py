"""TLS, a proxy, and the connection that is made ready while someone types."""

import asyncio
from base64 import b64encode
from contextlib import ExitStack

import pytest
import trustme

from chatbot.models import compatible
from chatbot.service import Service
from tests.support.apps import until
from tests.support.engines import Plain, routed
from tests.support.relays import Proxy, Relay, Secured
from tests.support.standin import DEFAULT_TEXT, Reply

FAR = "model.test"  # only the proxy knows where it is
LOGIN = "me:proxy-secret"
PATHS = {"openai": "/v1", "dashscope": "/v1", "tongyi": "/api/v1"}


@pytest.fixture
def server():
    with Plain(routed("big")) as plain:
        yield plain


@pytest.fixture
def authority(tmp_path, monkeypatch):
    made = trustme.CA()
    made.cert_pem.write_to_path(tmp_path / "roots.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "roots.pem"))
    for name in ("https_proxy", "no_proxy", "HTTPS_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return made


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def secured(start, server, authority):
    return start(Secured(server.port, authority))


@pytest.fixture
def proxy(start, server, authority, monkeypatch):
    made = start(Proxy(start(Secured(server.port, authority, FAR)).port, b64encode(LOGIN.encode()).decode()))
    monkeypatch.setenv("HTTPS_PROXY", f"http://{LOGIN}@127.0.0.1:{made.port}")
    return made


@pytest.fixture(autouse=True)
def _no_pause_between_attempts(monkeypatch):
    monkeypatch.setattr(compatible, "READY_SECONDS", 0)


def opened(chats, origin, provider="dashscope", **settings):
    model = None if provider == "openai" else "qwen-plus"
    chat = chats(provider=provider, base_url=origin + PATHS[provider], api_key="key", model=model, **settings)
    chat.service.load_models()
    chats.wait(chat.service.refresh_models(30))
    return chat


def local(relay):
    return f"https://127.0.0.1:{relay.port}"


def typing(chat, text="Hel"):
    """Returns once what the draft set off has ended."""

    async def draft():
        await chat.service.draft(chat.id, chat.visitor, text)
        await asyncio.gather(
            *(task for task in asyncio.all_tasks() if "_make_ready" in repr(task.get_coro()))
        )

    chat.chats.wait(draft())


def answered(chat):
    return chat.send("Hello").error is None and chat.said[-1] == DEFAULT_TEXT


@pytest.mark.parametrize("provider", ["openai", pytest.param("tongyi", marks=pytest.mark.slow)])
class TestEveryClient:
    def test_the_owners_authority_is_trusted(self, chats, secured, server, provider):
        assert answered(opened(chats, local(secured), provider))
        assert server.requests[0].body["model"] == ("big" if provider == "openai" else "qwen-plus")

    def test_a_proxy_may_itself_be_behind_tls(self, chats, proxy, authority, start, monkeypatch, provider):
        monkeypatch.setenv(
            "HTTPS_PROXY", f"https://{LOGIN}@127.0.0.1:{start(Secured(proxy.port, authority)).port}"
        )
        assert answered(opened(chats, f"https://{FAR}", provider))
        assert proxy.asked and b"Bearer" not in proxy.received

    def test_a_proxy_carries_everything_and_reads_nothing(self, chats, proxy, server, provider):
        assert answered(opened(chats, f"https://{FAR}", provider))
        assert {head.split()[1] for head in proxy.asked} == {f"{FAR}:443"}
        assert b"Bearer" not in proxy.received
        assert not any("Bearer" in head for head in proxy.asked)
        assert "Proxy-Authorization" not in server.requests[0].headers


@pytest.mark.parametrize("provider", ["openai", "dashscope", pytest.param("tongyi", marks=pytest.mark.slow)])
@pytest.mark.parametrize("fault", ["authority", "name"])
def test_a_bad_certificate_is_named_and_gets_nothing(chats, server, authority, start, provider, fault):
    issued = (trustme.CA(),) if fault == "authority" else (authority, "other.test")
    relay = start(Secured(server.port, *issued))
    chat = opened(chats, local(relay), provider)
    typing(chat)
    if provider == "openai":  # discovery finds it out
        assert chat.service.info().status.error.key == "models.untrusted"
    else:
        assert chat.send("Hello").error.key == "models.untrusted"
        assert [(call.status, call.input_tokens) for call in chat.now.calls] == [("rejected", 0)]
    assert not relay.received


def test_a_proxys_refusal_costs_nothing_and_keeps_its_password_out_of_the_log(
    chats, proxy, monkeypatch, caplog
):
    monkeypatch.setenv("HTTPS_PROXY", f"me:wrong-secret@127.0.0.1:{proxy.port}")
    monkeypatch.setattr("chatbot.billing.meter.BACK_OFF_SECONDS", 0)
    chat = opened(chats, f"https://{FAR}")
    assert chat.send("Hello").error.key == "models.unreachable"
    assert {call.status for call in chat.now.calls} == {"rejected"}
    assert "407" in caplog.text
    assert "wrong-secret" not in caplog.text


@pytest.mark.parametrize("way", ["secured", "proxy"])
def test_typing_opens_one_silent_connection_which_the_message_uses(chats, server, request, way):
    relay = request.getfixturevalue(way)
    chat = opened(chats, local(relay) if way == "secured" else f"https://{FAR}")
    typing(chat, "")
    assert relay.opened == 0
    for _ in range(5):
        typing(chat.other())
    until(lambda: relay.opened)
    assert (server.requests, server.asked, chat.now.calls) == ([], [], [])
    assert way == "proxy" or not relay.received
    assert answered(chat)
    assert relay.opened == 1


def test_only_the_sessions_own_server_is_reached(chats, server, secured, authority, start, tmp_path):
    other = start(Secured(server.port, authority))
    (file := tmp_path / "own.toml").write_text(
        f'[servers.other]\nbase_url = "{local(other)}/v1"\ndialect = "dashscope"'
    )
    chat = opened(chats, local(secured), catalogue=file)
    chat.do(Service.set_options, {"model": "qwen-max@other"})
    until(lambda: typing(chat) or other.opened)
    assert answered(chat)
    assert (secured.opened, other.opened) == (0, 1)


def test_a_draft_that_cannot_be_sent_opens_none(chats, secured):
    chat = opened(chats, local(secured), context_window_tokens=1000)
    typing(chat, "word " * 2000)
    assert answered(chat)
    secured.hang_up()
    typing(chat, "word " * 2000)
    assert secured.opened == 1


def test_a_plain_server_nearby_is_left_alone(chats, server, start):
    relay = start(Relay(server.port))
    typing(opened(chats, f"http://127.0.0.1:{relay.port}"))
    assert relay.opened == 0


def test_a_server_that_refuses_is_not_asked_at_every_key(chats, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.port}")
    chat = opened(chats, f"https://{FAR}")
    for _ in range(5):
        typing(chat)
    assert len(proxy.asked) == 1


def test_typing_does_not_keep_a_silent_connection_for_ever(chats, secured, monkeypatch):
    chat = opened(chats, local(secured))
    typing(chat)
    monkeypatch.setattr(compatible, "SILENT_SECONDS", 0)
    typing(chat)
    assert answered(chat)
    assert secured.opened == 2


@pytest.mark.parametrize("farewell", [False, True])
def test_a_ready_connection_that_the_server_ends_costs_no_failed_call(chats, server, secured, farewell):
    chat = opened(chats, local(secured))
    typing(chat)
    if farewell:
        server.script(Reply(status=408))
    else:
        until(lambda: secured.opened)
        secured.hang_up()
    assert answered(chat)
    assert [call.status for call in chat.now.calls] == ["done"]
