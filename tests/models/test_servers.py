"""Several servers at once, connecting one, and a default model that has gone."""

import os
import stat
from dataclasses import replace
from datetime import date, timedelta

import pytest

from chatbot.errors import ChatError, SetupError
from chatbot.models import servers
from chatbot.service import Service
from tests.support.chats import words
from tests.support.engines import Plain, Vllm, absent, catalogue, routed
from tests.support.standin import DEFAULT_TEXT, Reply

KEYLESS = {"provider": None, "dashscope_api_key": None, "base_url": None}
GONE = Reply(status=404, code="model_not_found", message="Model not exist.")


@pytest.fixture
def other(monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "other-key")
    with Plain(routed("big"), routed("small@q4", window=1024), key="other-key") as server:
        yield server


def names(chat):
    chat.chats.wait(chat.service.refresh_models(30))
    return [choice.name for choice in chat.service.models()]


def keys(server):
    asked = [key for _, key in getattr(server, "asked", ())]
    return {*asked, *(record.headers.get("Authorization") for record in server.requests)}


def test_a_session_moves_between_servers_and_each_gets_only_its_own_key(chats, server, other, tmp_path):
    with Vllm("own", window=4096) as home:
        chat = chats(catalogue=catalogue(tmp_path, other=other, home=home))
        moves = ["qwen-plus", "small@q4@other", "own@home"]
        for name in moves:
            chat.do(Service.set_options, {"model": name})
            assert chat.send(f"To {name}").error is None
        assert names(chat) == ["qwen-plus", "own@home", "big@other", "small@q4@other"]
    assert (keys(server), keys(other), keys(home)) == ({"Bearer sk-test-key"}, {"Bearer other-key"}, {None})
    assert (other.requests[0].body["model"], len(home.requests[0].body["messages"])) == ("small@q4", 6)
    assert [(call.model, call.currency) for call in chat.now.calls] == list(
        zip(moves, ["CNY", "USD", None], strict=True)
    )
    assert [message.notes["model"] for message in chat.history[1::2]] == moves


@pytest.mark.slow
def test_a_server_that_is_down_or_slow_or_keyless_affects_no_other(chats, server, other, tmp_path):
    other.open.clear()
    with Plain("m", key="unset") as keyless:
        chat = chats(catalogue=catalogue(tmp_path, other=other, down=absent(), keyless=keyless))
        assert chat.send("Hi").error is None
        for name, key in (("m@down", "models.unreachable"), ("m@keyless", "servers.no_key")):
            chat.do(Service.set_options, {"model": name})
            assert chat.send("Hi").error.key == key  # and the dearer default does not step in
    other.open.set()
    assert (len(server.requests), keyless.asked) == (1, [])


def test_in_public_only_listed_models_are_offered(chats, other, tmp_path):
    given = {"catalogue": catalogue(tmp_path, other=other), "models": "small@q4@other"}
    private = chats(**given)
    private.do(Service.set_options, {"model": "big@other"})
    chat = private.on(chats(public=True, **given))
    assert (names(chat), chat.now.config.model) == (["qwen-plus", "small@q4@other"], "qwen-plus")
    with pytest.raises(ChatError, match="model"):
        chat.do(Service.set_options, {"model": "big@other"})
    assert chats.wait(chat.service.price_on_models(chat.id, "Hi", None, ["big@other"])) == {}


def test_the_default_may_be_on_a_named_server(chats, other, tmp_path):
    chat = chats(**KEYLESS, catalogue=catalogue(tmp_path, other=other), model="big@other")
    chat.service.set_reachable(True)
    assert (chat.send("Hi").answer, names(chat)) == (DEFAULT_TEXT, ["big@other"])
    assert chat.service.info().limits.daily_tokens
    with pytest.raises(SetupError, match=r"CHATBOT_MODEL: .*\[servers.typo\]"):
        chats(**KEYLESS, model="big@typo")


def test_a_message_is_priced_on_each_model_as_its_draft_would_be(chats, other, tmp_path):
    chat = chats(catalogue=catalogue(tmp_path, other=other))
    text = words(2000)
    costs = chats.wait(chat.service.price_on_models(chat.id, text, None, names(chat)))
    assert [(cost.exact, cost.fits) for _, cost in sorted(costs.items())] == [
        (False, True),
        (True, True),
        (False, False),
    ]
    for name in ("qwen-plus", "big@other"):
        chat.do(Service.choose_model, name)
        assert chat.do(Service.draft, text).cost == costs[name].cost


def test_choosing_a_smaller_model_lets_go_of_a_window_that_it_lacks(chats, other, tmp_path):
    chat = chats(catalogue=catalogue(tmp_path, other=other))
    chat.do(Service.set_options, {"context_window_tokens": 50_000, "max_reply_tokens": 100})
    names(chat)
    chat.do(Service.choose_model, "small@q4@other")
    assert chat.now.session.options == {"model": "small@q4@other", "max_reply_tokens": 100}


def test_a_default_that_has_gone_is_replaced_only_when_asked(chats, server):
    server.responder = lambda body: GONE if body["model"] == "qwen-plus" else Reply(DEFAULT_TEXT)
    chat = chats()
    assert chat.now.config.notice is None and chat.send("Hi").error
    notice = chat.now.config.notice
    assert (notice.gone, notice.successor, notice.rates) == (
        True,
        "qwen3.7-plus",
        {"input": "¥2", "output": "¥8"},
    )
    assert {record.body["model"] for record in server.requests} == {"qwen-plus"}
    chat.do(Service.choose_model, notice.successor)
    assert chat.on(chats()).send("Hi").answer == DEFAULT_TEXT
    for settings in ({"model": "qwen-plus"}, {"public": True}):
        unoffered = chats(**settings)
        assert unoffered.send("Hi").error
        assert unoffered.now.config.notice == replace(notice, successor=None, price=None)


@pytest.mark.parametrize(("days", "warned"), [(30, True), (400, False)])
def test_a_retirement_is_warned_of_when_it_is_near(chats, tmp_path, days, warned):
    day = date.today() + timedelta(days)
    chat = chats(catalogue=catalogue(tmp_path, f"[models.qwen-plus]\nretires.any = {day}"))
    assert (bool(chat.now.config.notice), chat.service.models()[0].retires) == (warned, day)


def test_a_session_is_not_moved_to_the_default_on_the_day_that_its_model_retires(chats, tmp_path):
    host = '[hosts."127.0.0.1"]\ndialect = "dashscope"\nregion = "beijing"\n'
    chat = chats(catalogue=catalogue(tmp_path, host))
    chat.do(Service.choose_model, "qwen-flash")
    later = chats(catalogue=catalogue(tmp_path, f"{host}[models.qwen-flash]\nretires.any = 2020-01-01"))
    config = chat.on(later).now.config
    assert "qwen-flash" not in names(later)
    assert (config.model, config.notice.successor) == ("qwen-flash", "qwen3.7-flash")


def connect(chat, address, key="", model=""):
    return chat.chats.wait(chat.service.connect(address, key, model))


def test_a_connected_server_answers_at_once_and_after_a_restart(chats, other, tmp_path):
    chat = chats(**KEYLESS)
    assert connect(chat, f" {other.url}/chat/completions ", "other-key\n") == "big@local"
    assert chat.send("Hi").answer == DEFAULT_TEXT
    assert os.name == "nt" or stat.S_IMODE((tmp_path / "servers.json").stat().st_mode) == 0o600
    other.rows.insert(0, routed("cheaper", "0.0000001", "0.0000001"))
    later = chats(**KEYLESS)
    assert (later.send("Hi").answer, later.now.config.model) == (DEFAULT_TEXT, "big@local")
    assert "other-key" not in repr([later.service.connections(), later.service.info(), later.now])
    chat.service.set_reachable(True)
    assert chat.service.info().limits.daily_tokens  # it is no longer the free built-in model
    chats.wait(later.service.disconnect("local"))
    assert later.now.config.built_in and "other-key" not in (tmp_path / "servers.json").read_text()


def test_a_connection_does_not_displace_the_owners_default(chats, other):
    chat = chats()
    connect(chat, other.url, "other-key", "small@q4")
    assert names(chat) == ["qwen-plus", "small@q4@local", "big@local"]


def test_a_region_leads_to_its_own_address(chats, server, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "chatbot.sessions.connecting.dashscope_url", lambda region: asked.append(region) or server.url
    )
    assert connect(chats(**KEYLESS), "singapore", "sk-new") == "qwen-plus@local"
    assert (asked, keys(server)) == (["singapore"], {"Bearer sk-new"})
    assert servers.dashscope_url("singapore") == "https://dashscope-intl.aliyuncs.com/compatible-mode/v1"


def test_a_failed_test_changes_nothing(chats, other, tmp_path):
    chat = chats(**KEYLESS)
    connect(chat, other.url, "other-key")
    saved = (tmp_path / "servers.json").read_bytes()
    with Plain() as empty:
        for address, key, error in [
            (other.url, "wrong", "models.bad_key"),
            (other.url, "密钥", "servers.bad_key"),
            (empty.url, "", "servers.name_a_model"),
            ("localhost:11434", "", "servers.bad_address"),
            ("http://127.0.0.1:port", "", "servers.bad_address"),
            (other.url.replace("//", "//me:secret@"), "", "servers.key_in_address"),
        ]:
            with pytest.raises(ChatError) as refusal:
                connect(chat, address, key)
            assert refusal.value.key == error
    assert (chat.send("Hi").answer, (tmp_path / "servers.json").read_bytes()) == (DEFAULT_TEXT, saved)


def test_nothing_is_connected_or_shown_once_others_can_reach_the_app(chats, other):
    chat = chats(public=False)
    connect(chat, other.url, "other-key")
    chat.service.set_reachable(True)
    for change in (chat.service.connect(other.url, "other-key"), chat.service.disconnect("local")):
        with pytest.raises(ChatError, match="nobody else"):
            chats.wait(change)
    assert chat.service.connections() == {}
