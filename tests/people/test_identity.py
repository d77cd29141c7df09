"""What the store keeps of addresses and passes, on each database."""

import time
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from chatbot.errors import ChatError
from chatbot.people import identity, secrets
from chatbot.people.caller import Caller
from chatbot.records import Visitor
from chatbot.server.access_policy import AccessPolicy
from chatbot.settings import load_settings
from tests.support.apps import new_id, until
from tests.support.databases import rows

ADDRESS = "198.51.100.7"


def identified(chat, *shown):
    return chat.chats.wait(chat.service.identify(shown, ADDRESS, {}))


def test_an_address_digest_is_keyed_shared_by_replicas_and_gone_with_its_day(
    chats, database_url, monkeypatch
):
    here, there = (chats(database_url=database_url, public=True) for _ in range(2))
    for chat in (here, there):
        chats.wait(chat.service.load_access())
    digest = identified(here).address
    assert digest == identified(there).address != Visitor.of("", ADDRESS).address
    here.other(visitor=identified(here).visitor(new_id())).send("Hello")
    assert rows(database_url, "SELECT address FROM sessions") == [(digest,)]

    class Tomorrow(datetime):
        @classmethod
        def now(cls, zone=None):
            return datetime.now(zone) + timedelta(days=1)

    later = time.time() + 86_400 + 3_600
    monkeypatch.setattr(identity, "datetime", Tomorrow)
    monkeypatch.setattr(time, "time", lambda: later)
    chats(database_url=database_url, public=True)  # tidies as it starts
    tables = ("sessions", "calls", "meters", "leases", "refusals")
    until(lambda: not any(digest in str(rows(database_url, f"SELECT * FROM {name}")) for name in tables))
    chats.wait(here.service.load_access())
    assert identified(here).address not in ("", digest)


def test_a_link_to_another_device_expires(chats, database_url, monkeypatch):
    chat = chats(database_url=database_url)
    device = chats.wait(
        chat.service.follow_link(chats.wait(chat.service.carry_link(Caller(), chat.visitor.id)))
    )
    assert identified(chat, device).visitor(new_id()).id == chat.visitor.id
    monkeypatch.setitem(secrets.SECONDS, "carry", -1)
    with pytest.raises(ChatError, match="expired"):
        chats.wait(chat.service.follow_link(chats.wait(chat.service.carry_link(Caller(), chat.visitor.id))))


def test_an_invite_cannot_renew_itself_on_a_replica_that_has_not_heard_it_was_replaced(chats, database_url):
    here, there = (chats(database_url=database_url) for _ in range(2))
    [link] = chats.wait(here.service.invite(["Ada"]))
    caller = identified(there, link.secret)
    assert replace(caller, link="") == Caller("", link.visitor_id, name="Ada")
    chats.wait(here.service.reissue(["Ada"]))
    with pytest.raises(ChatError, match="no longer works"):
        chats.wait(there.service.carry_link(caller, link.visitor_id))


def test_a_known_session_id_neither_spends_an_invites_budget_nor_escapes_it(chats, server):
    stranger = chats(public=True)
    links = chats.wait(stranger.service.invite(["Ada", "Bo"]))
    ada, bo = (stranger.other(visitor=identified(stranger, link.secret).visitor("")) for link in links)
    for chat in (stranger, ada):
        chat.send("Hello")
    for caller, owner in ((stranger, ada), (bo, ada), (ada, stranger)):
        with pytest.raises(ChatError, match="someone else's"):
            caller.other(owner.id).send("Again")
    assert len(server.requests) == 2 and len(ada.said) == 2


def test_an_invite_lends_no_other_visitor_its_freedom_from_an_address(chats):
    chat = chats(public=True)
    [link] = chats.wait(chat.service.invite(["Ada"]))
    device = chats.wait(chat.service.follow_link(chats.wait(chat.service.carry_link(Caller(), "another"))))
    for shown in ((link.secret, device), (device, link.secret)):
        assert identified(chat, *shown) == identified(chat, shown[0])


@pytest.mark.parametrize("auth", [("bo", "pw"), ["bo", "pw"], [["bo", "pw"]], (("al", "x"), ("bo", "pw"))])
def test_a_scripts_accounts_come_in_any_form_that_gradio_takes(chats, auth):
    entry = AccessPolicy(load_settings(), chats().service, auth)
    assert chats.wait(entry.sign_in("guest", "bo", "pw", ADDRESS))
    with pytest.raises(ChatError):
        chats.wait(entry.sign_in("guest", "b", "o", ADDRESS))
