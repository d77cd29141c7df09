"""What the app finds out from an address alone."""

import random
from decimal import Decimal

import pytest

from chatbot.errors import ChatError
from chatbot.service import Service
from tests.support.apps import until
from tests.support.chats import words
from tests.support.engines import LmStudio, Plain, Vllm, absent, catalogue, open_chat, routed
from tests.support.providers import provider_with
from tests.support.standin import Reply


def listed(chat):
    return {choice.name: choice.as_json() for choice in chat.service.models()}


def test_a_plain_list_gives_the_model_and_nothing_is_assumed_free(chats):
    with Plain("text-embedding-3-small", "house-model", "whisper-1", "other") as server:
        chat = open_chat(chats, server)
        assert chat.send("Hi").error is None
    config = chat.now.config
    assert (server.requests[0].body["model"], list(listed(chat))) == ("house-model", ["house-model", "other"])
    assert (config.free, config.price, config.window_assumed, config.bills_after_stop) == (
        False,
        None,
        True,
        True,
    )


def test_a_list_gives_no_model_that_cannot_chat_and_no_price_in_another_unit(chats):
    others = {"id": "flux", "type": "image"}, {"id": "ocr", "capabilities": {"completion_chat": False}}
    with Plain(*others, routed("by-the-million", 0.1, 0.4)) as server:
        chat = open_chat(chats, server)
    assert [(choice.name, choice.price) for choice in chat.service.models()] == [("by-the-million", None)]


def test_a_list_that_was_refused_is_not_asked_for_at_every_turn(chats, monkeypatch):
    monkeypatch.setattr("chatbot.models.discovery.FRESH_SECONDS", 3600)
    with Plain("m", key="other") as server:
        chat = open_chat(chats, server, model="m")
        chat.send("Hi")
    assert len(server.asked) == 1


def test_an_address_without_its_path_works(chats):
    with Plain("house-model") as server:
        assert open_chat(chats, server, base_url=server.url.removesuffix("/v1")).send("Hi").error is None


def test_a_router_gives_windows_abilities_and_prices_and_the_default_is_its_cheapest(chats):
    rows = [
        routed("dear", "0.00006", "0.00012", architecture={"input_modalities": ["text", "image"]}),
        routed("auto", "-1", "-1"),
        routed("rationed:free", "0", "0"),
        routed("cheap", window=8_000, supported_parameters=["reasoning"]),
        routed("painter", architecture={"output_modalities": ["image"]}),
    ]
    with Plain(*rows) as server:
        chat = open_chat(chats, server)
        chat.send("Hi")
        config, call = chat.now.config, chat.now.calls[0]
        assert (config.model, config.window, config.can_use_tools, config.can_think) == (
            "cheap",
            8_000,
            False,
            True,
        )
        assert (call.cost, call.currency) == (
            Decimal(call.input_tokens + 2 * call.output_tokens) / 10**6,
            "USD",
        )
        assert config.price.caveats == ("reseller",)
        chat.do(Service.set_options, {"model": "dear"})
        assert chat.now.config.vision
    assert {path for path, _ in server.asked} == {"/v1/models"}
    models = listed(chat)
    assert models["dear"] == {
        "name": "dear",
        "window": 200_000,
        "input_price": 60,
        "output_price": 120,
        "currency": "USD",
    }
    assert (models["auto"]["input_price"], "painter" in models) == (None, False)


@pytest.mark.parametrize(("setting", "window"), [(None, 2048), (1024, 1024), (32_000, 2048)])
def test_the_owners_window_wins_but_never_exceeds_the_servers(chats, setting, window):
    with Vllm("gpt-4o", window=2048) as server:
        config = open_chat(chats, server, context_window_tokens=setting).now.config
    assert (config.window, config.window_assumed) == (window, False)
    assert (config.free, config.price, config.bills_after_stop) == (True, None, False)  # whatever its name


def test_the_owners_price_and_abilities_win(chats, tmp_path):
    own = '[models.m]\nvision = false\nprices.any = { currency = "CNY", input = 1, output = 2 }'
    with LmStudio("m", window=4096) as server:
        chat = open_chat(chats, server, catalogue=catalogue(tmp_path, own))
        chat.send("Hi")
    config = chat.now.config
    assert (config.free, config.price.currency, config.vision, config.window) == (False, "CNY", False, 4096)


def test_a_model_is_loaded_only_for_a_turn_and_its_window_is_known_before_the_prompt_goes(chats):
    with LmStudio("m", window=1024) as server:
        chat = open_chat(chats, server, memory="window")
        chat.fill([(words(100), "Fine.")] * 30)
        assert (server.loaded, chat.now.config.window_assumed, list(listed(chat))) == (False, True, ["m"])
        assert chat.send("Hi").error is None
    assert [record.status for record in server.requests] == [200]
    config = chat.now.config
    assert (config.window, config.free, config.vision, config.parallel) == (1024, True, True, False)


def test_a_slow_list_holds_up_no_page_but_a_long_prompt_waits_for_it(chats):
    with Vllm("m", window=1024) as server:
        server.open.clear()
        chat = chats(provider="openai", base_url=server.url, memory="window")
        chat.fill([(words(100), "Fine.")] * 30)
        assert chat.do(Service.draft, "Hi").tokens and chat.now.config.model == ""
        turn = chat.begin("Hi")
        until(lambda: server.asked)
        assert (chat.service.info().status.state, server.requests) == ("asking", [])
        server.open.set()
        assert turn.result(60).error is None
    assert [record.status for record in server.requests] == [200]


def test_a_host_that_the_owner_calls_an_engine_is_still_asked_for_its_window(chats, tmp_path):
    with LmStudio("m", window=1024) as server:
        own = catalogue(tmp_path, '[hosts."127.0.0.1"]\ndialect = "lmstudio"')
        chat = open_chat(chats, server, catalogue=own)
        chat.send(words(200))
    assert chat.now.config.window == 1024


def test_an_engine_that_is_recognised_late_has_its_model_loaded(chats):
    with LmStudio("m", window=1024) as server:
        server.facts = dict
        chat = open_chat(chats, server)
        chat.send(words(200))
        del server.facts
        chat.service._provider.main.refresh(force=True).result(30)
        chat.send(words(200))
    assert (server.loaded, chat.now.config.window) == (True, 1024)


def test_a_server_that_starts_later_is_found_by_the_next_message(chats):
    late = absent()
    chat = open_chat(chats, late)
    assert chat.service.info().status.error.key == chat.send("Hi").error.key == "models.unreachable"
    with late:
        assert chat.send("Hi").error is None


@pytest.mark.parametrize(("options", "key"), [({}, "servers.no_models"), ({"key": "k"}, "models.bad_key")])
def test_a_server_that_names_no_model_says_why(chats, options, key):
    with Plain(**options) as server:
        assert open_chat(chats, server).send("Hi").error.key == key


@pytest.mark.parametrize("seed", range(6))
def test_no_answer_of_any_shape_stops_a_named_model(chats, seed):
    chance = random.Random(seed)
    fields = [
        "data",
        "id",
        "models",
        "pricing",
        "prompt",
        "default_generation_settings",
        "n_ctx",
        "max_model_len",
    ]

    def junk(depth=3):
        leaf = chance.choice([None, True, -1, "m", "NaN", 1.5, [], {}])
        if not depth or chance.random() < 0.2:
            return leaf
        return chance.choice([[junk(depth - 1)], {name: junk(depth - 1) for name in fields}])

    paths = ("/v1/models", "/props", "/api/ps", "/api/show", "/api/v1/models", "/tokenize")
    with Plain() as server:
        server.facts = lambda: dict.fromkeys(paths, lambda _: junk())
        assert open_chat(chats, server, model="m").send("Hi").error is None


def test_counts_by_the_server_equal_the_bill(chats):
    with Vllm("m", window=16_000) as server:
        chat = open_chat(chats, server, tools=True)
        server.script(Reply(tool_calls=[("calculate", '{"expression": "1+1"}')]))
        for text in ("一加一等于几？", "Thanks 🙂"):
            predicted = chat.preview(text).tokens
            first = len(chat.now.calls)
            chat.send(text)
            assert chat.now.calls[first].input_tokens == predicted
        assert [call.counted_input for call in chat.now.calls] == [r.input_tokens for r in server.requests]
        assert chat.now.config.exact


def test_a_draft_does_not_wait_for_the_servers_count(chats):
    with Vllm("m", window=8_000) as server:
        chat = open_chat(chats, server)
        server.open.clear()
        assert not chat.do(Service.draft, "你好").exact
        server.open.set()
        draft = until(lambda: (draft := chat.do(Service.draft, "你好")).exact and draft)
        assert draft.tokens == chat.send("你好").spent.input_tokens


def test_a_server_that_stops_counting_leaves_estimates(chats):
    with Vllm("m", window=8_000) as server:
        chat = open_chat(chats, server)
        server.facts = dict
        assert chat.preview("Hello").tokens and not chat.now.config.exact


def test_only_an_address_that_the_owner_gave_is_asked():
    for settings in ({"provider": "openai", "api_key": "k", "model": "m"}, {"dashscope_api_key": "k"}):
        assert provider_with(**settings).refresh() is None


@pytest.mark.parametrize(
    ("host", "region", "currency", "price"),
    [
        ("dashscope.aliyuncs.com", "beijing", "CNY", "0.8"),
        ("dashscope-intl.aliyuncs.com", "singapore", "USD", "0.4"),
        ("dashscope-us.aliyuncs.com", "virginia", "USD", "0.115"),
        ("space.ap-southeast-1.maas.aliyuncs.com", "singapore", "USD", "0.4"),
    ],
)
def test_a_dashscope_address_gives_the_region_and_takes_either_key(host, region, currency, price):
    server = provider_with(base_url=f"https://{host}/compatible-mode/v1", api_key="k")
    assert server.refresh() is None  # nothing here may connect
    listed = server.profile("qwen-plus").price
    assert (server.endpoint.key, server.region, server.names) == ("k", region, ("qwen-plus",))
    assert (listed.currency, listed.tiers[0].input) == (currency, Decimal(price))
    assert "qwen3.7-plus" in server.found()


def test_a_guess_at_tool_schemas_is_not_called_exact(chats, tmp_path):
    own = catalogue(tmp_path, '[models.m]\nvocabulary = "qwen-151k"\ntemplate = "openai"')
    chat = chats(model="m", catalogue=own)
    assert chat.do(Service.draft, "Hi").exact
    chat.do(Service.set_options, {"tools": True})
    assert not chat.do(Service.draft, "Hi").exact


def test_an_unlisted_model_cannot_be_chosen(chats):
    with Plain("a", "b") as server, pytest.raises(ChatError, match="model"):
        open_chat(chats, server).do(Service.set_options, {"model": "c"})


def test_a_free_server_is_shown_with_no_default_token_budget(chats):
    with Vllm("m", window=1024) as server:
        chat = open_chat(chats, server, public=True)
        chat.send("Hi")
    assert (chat.now.left, chat.service.info().limits.visitor_daily_tokens) == (None, None)
