"""Options as people type them, carried over, saved as presets, and locked by the owner."""

import json
from decimal import Decimal

import pytest

from chatbot.errors import ChatError, OverBudgetError
from chatbot.service import Service
from tests.support.chats import words

CHOSEN = {"model": "qwen-flash", "system_prompt": "Be brief.", "token_cap": 20}


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        *[
            ("token_cap", typed, 1000)
            for typed in ("1,000", "1k", " 1 000 ", "１０００", "1，000", "0.1万", "1e3")
        ],
        *[("cost_cap", typed, Decimal("0.5")) for typed in ("0,5", ".5", "¥0.50", "0.5元", "0。5")],
        ("temperature", "0,7", 0.7),
    ],
)
def test_numbers_are_read_as_typed(chats, name, typed, meant):
    chat = chats()
    chat.do(Service.set_options, {name: typed})
    assert getattr(chat.now.config, name) == meant


@pytest.mark.parametrize("change", [{"token_cap": "1.000"}, {"token_cap": "1,5"}, {"cost_cap": "$1"}])
def test_a_number_that_could_be_misread_is_refused(chats, change):
    chat = chats()
    with pytest.raises(ChatError, match="cap"):
        chat.do(Service.set_options, change)
    assert chat.now.session.options == {}


def test_a_cost_cap_never_changes_its_currency_with_the_model(chats, tmp_path):
    (tmp_path / "own.toml").write_text(
        '[models.dear]\nprices.any = { currency = "USD", input = 1, output = 1 }'
    )
    chat = chats(models="dear", catalogue=tmp_path / "own.toml")
    chat.do(Service.set_options, {"cost_cap": 5})
    with pytest.raises(ChatError, match="in CNY, but this model is priced in USD"):
        chat.do(Service.set_options, {"model": "dear"})
    chat.do(Service.set_options, {"model": "dear", "cost_cap": "$0.70"})
    assert chat.now.config.cost_cap == Decimal("0.7")


def test_a_new_chat_keeps_the_model_the_prompt_and_the_cap_until_they_are_reset(chats, server):
    old = chats(models="qwen-flash")
    old.send("Hello")
    old.do(Service.set_options, CHOSEN)
    new = old.other(old.do(Service.new_session))
    assert (new.id != old.id, new.said, new.now.session.options) == (True, [], CHOSEN)
    with pytest.raises(OverBudgetError):
        new.send("one two three four five six seven eight nine ten")
    assert new.do(Service.new_session) == new.id
    new.do(Service.reset_options)
    new.send("Hello")
    assert server.requests[-1].body["model"] == "qwen-plus"
    assert old.now.session.options == CHOSEN


def test_presets_belong_to_their_visitor_and_replace_every_option(chats, database_url):
    chat = chats(models="qwen-flash", database_url=database_url)
    chat.do(Service.set_options, CHOSEN)
    chat.do(Service.save_preset, " 省钱  <b>")
    other = chat.other()
    other.do(Service.set_options, {"temperature": 1})
    other.do(Service.use_preset, "省钱 <b>")
    assert other.now.session.options == CHOSEN
    with pytest.raises(ChatError, match="preset"):
        chats(database_url=database_url).do(Service.use_preset, "省钱 <b>")
    chats.wait(chat.service.delete_preset(chat.visitor, "省钱 <b>"))
    assert chats.wait(chat.service.list_presets(chat.visitor)) == {}


def test_a_locked_option_cannot_be_set_imported_or_kept(chats, server):
    before = chats(models="qwen-flash")
    before.send("Hello")
    before.do(Service.set_options, CHOSEN | {"token_cap": None})
    chat = before.on(chats(models="qwen-flash", locked="model, system_prompt"))
    with pytest.raises(ChatError, match="locked the option model"):
        chat.do(Service.set_options, {"model": "qwen-flash"})
    imported = chat.other()
    imported.do(Service.import_session, before.read(Service.export_document))
    for each in (chat, imported):
        each.send("Hello")
        body = server.requests[-1].body
        assert (body["model"], body["messages"][0]["content"]) == (
            "qwen-plus",
            "You are a helpful assistant.",
        )


def test_a_hidden_system_prompt_is_sent_but_never_shown(chats, server):
    chat = chats(system_prompt="SECRET recipe", hide_system_prompt=True)
    chat.send("Hello")
    assert server.requests[0].body["messages"][0]["content"] == "SECRET recipe"
    shown = chat.preview("More")
    body = chat.do(Service.exact_request, "More")
    assert "SECRET" not in json.dumps([shown.messages, body, chat.read(Service.export_document)])
    chat.send("More")
    assert shown.tokens == server.requests[-1].input_tokens


def test_in_public_the_owners_reply_limit_is_a_ceiling(chats, server):
    private = chats(max_reply_tokens=500)
    private.do(Service.set_options, {"max_reply_tokens": 29_961})
    chat = private.on(chats(max_reply_tokens=500, public=True))
    chat.send("Hello")
    assert server.requests[0].body["max_tokens"] == 500
    with pytest.raises(ChatError, match="at most 500"):
        chat.other().do(Service.set_options, {"max_reply_tokens": 501})


@pytest.mark.parametrize("public", [False, True])
def test_a_session_whose_model_is_withdrawn_waits_for_another_choice(chats, server, public):
    before = chats(models="qwen-flash")
    before.fill([(words(3000), "Noted.")] * 4)
    before.do(Service.set_options, {"model": "qwen-flash"})
    chat = before.on(chats(public=public))
    chat.do(Service.set_options, {"temperature": 1})
    for each in (chat, chat.other(chat.do(Service.new_session))):
        assert each.do(Service.draft, "Hello").refusal.key == "options.model_withdrawn"
        with pytest.raises(ChatError, match="qwen-flash, is no longer offered"):
            each.send("Hello")
    assert chat.compact().error.key == "options.model_withdrawn"
    assert (len(chat.said), server.requests) == (8, [])
    chat.do(Service.choose_model, "qwen-plus")
    assert chat.send("Hello").error is None


def test_a_session_that_chose_no_model_here_follows_the_default(chats, server):
    before = chats(model="qwen-flash")
    before.send("Hello")
    chat = before.on(chats(model="qwen-max"))
    imported = chat.other()
    export = before.read(Service.export_document) | {"options": {"model": "qwen-flash"}}
    imported.do(Service.import_session, export)
    for each in (chat, imported):
        each.send("Again")
    assert [record.body["model"] for record in server.requests] == ["qwen-flash", "qwen-max", "qwen-max"]
