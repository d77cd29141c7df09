"""Looking a model up, and the owner's file over the shipped one."""

import json
from datetime import date
from decimal import Decimal

import pytest

from chatbot.errors import SetupError
from chatbot.models.catalogue import Catalogue

OWN = """
prices_dated = 2027-02-01

[models.qwen-plus] # 折扣价
max_output = 1000
prices.beijing = { currency = "cny", input = 0.1, output = 1 }

[models."My-Model"]
max_input = 32_000
tools = false
prices.any = { currency = "USD", input = 0.27, output = 1.1 }
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "own.toml").write_bytes(text.encode(encoding))
        return Catalogue(tmp_path / "own.toml")

    return load


@pytest.mark.parametrize(
    "name", ["qwen-max", "qwen-max-latest", "qwen-max-2025-01-25", "qwen-max-0919", "Qwen-Max"]
)
def test_snapshots_share_their_models_entry(name):
    spec = Catalogue().spec(name)
    assert (spec.name, spec.known, spec.max_input, spec.max_output) == (name, True, 30_720, 8192)


@pytest.mark.parametrize("name", ["llama3:8b", "", "我的模型", "qwen-max-longcontext"])
def test_an_unknown_name_works(name):
    spec = Catalogue().spec(name)
    assert (spec.known, spec.max_input, spec.tools, spec.thinking) == (False, None, True, False)


@pytest.mark.parametrize(
    ("name", "vocabulary", "form"),
    [
        ("qwen-flash", "qwen-151k", "chatml"),
        ("qwen3:8b", "qwen-151k", "chatml"),
        ("qwen3.7-plus", "Qwen/Qwen3.5-0.8B", "chatml-xml"),
        ("qwen4-max", "Qwen/Qwen3.5-0.8B", "chatml-xml"),
        ("Qwen/Qwen3.5-9B", "Qwen/Qwen3.5-9B", "chatml-xml"),
        ("gpt-3.5-turbo-0125", "cl100k_base", "openai"),
        ("gpt-4-turbo", "cl100k_base", "openai"),
        ("gpt-4.1-mini", "o200k_base", "openai"),
        ("gpt-5.4", "o200k_base", "openai"),
        ("o3-mini", "o200k_base", "openai"),
    ],
)
def test_families_give_a_vocabulary_and_a_template(name, vocabulary, form):
    spec = Catalogue().spec(name)
    assert (spec.vocabulary, spec.template.form) == (vocabulary, form)


@pytest.mark.parametrize(
    ("name", "able"),
    [
        ("Qwen/Qwen3-0.6B", True),
        ("/models/Qwen3-0.6B/", True),
        ("HuggingFaceTB/SmolLM2-360M-Instruct", False),
        ("C:\\models\\SmolLM2-135M-Instruct", False),
    ],
)
def test_built_in_models_are_known_by_name_or_folder(name, able):
    spec = Catalogue().spec(name)
    assert (spec.tools, spec.thinking) == (able, able)


def test_the_model_named_in_errors_is_listed_and_priced():
    catalogue = Catalogue()
    assert catalogue.price(catalogue.current_model, "beijing")


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_the_owners_file_is_merged_per_model(load, encoding, newline):
    catalogue = load(OWN.replace("\n", newline), encoding)
    plus = catalogue.spec("qwen-plus-latest")
    assert (plus.max_input, plus.max_output, plus.thinking) == (997_952, 1000, True)
    assert catalogue.price("qwen-plus", "beijing").cost(10**6, 0) == Decimal("0.1")
    assert catalogue.price("qwen-plus", "singapore") == Catalogue().price("qwen-plus", "singapore")
    assert catalogue.price("qwen-plus", None) is None
    assert catalogue.price("my-model", None).cost(1000, 1000) == Decimal("0.00137")
    assert (catalogue.spec("my-model").known, catalogue.spec("my-model").tools) == (True, False)
    assert catalogue.prices_dated == "2027-02-01"


def test_the_owners_price_for_any_server_beats_a_list_price(load):
    catalogue = load('models.qwen-plus.prices.any = { currency = "USD", input = 0, output = 0 }')
    assert (
        catalogue.price("qwen-plus", "beijing").cost(5, 5)
        == catalogue.price("qwen-plus", None).cost(5, 5)
        == 0
    )


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[models.a]\nmax_input = 0", "models.a.max_input"),
        ("[models.a]\nmax_input = true", "models.a.max_input"),
        ("[models.a]\nwindow = 5", "models.a.window: no such field"),
        ("[models.qwen3.7-plus]\nmax_input = 5", "in quotes"),
        ("[models.a]\ntemplate = 'x'", "models.a.template: must be one of qwen"),
        ("[models.a]\n[models.A]", "differ only in capitals"),
        ("[model.a]", "model: no such field"),
        ("models.a.prices.paris = { currency = 'USD', input = 1, output = 1 }", "models.a.prices.paris"),
        ("models.a.prices.any = { currency = 'EUR', input = 1, output = 1 }", "models.a.prices.any.currency"),
        ("models.a.prices.any = { currency = 'USD', input = -1, output = 1 }", "input"),
        ("models.a.prices.any = { currency = 'USD', input = nan, output = 1 }", "input"),
        ("models.a.prices.any = { currency = 'USD', input = 1 }", "output"),
        ("models.a.prices.any = { currency = 'USD', tiers = [] }", "rising up_to"),
        ("models.a.prices.any = { currency = 'USD', up_to = 9, input = 1, output = 1 }", "rising up_to"),
        ("[servers.a]", "servers.a.base_url"),
        ("[servers.a]\nbase_url = 'localhost:8080'", "servers.a.base_url: must be an http"),
        ("[servers.a]\nbase_url = 'http://h'\nkey_env = 'sk-secret'", "not the key itself"),
        ("[servers.a]\nbase_url = 'http://h'\ndialect = 'x'", "servers.a.dialect: must be one of dashscope"),
        ("[servers.'a@b']\nbase_url = 'http://h'", "letters, digits"),
        ("models.a.dialect.omit = ['max_tokens']", "models.a.dialect.omit"),
        ("models.a.dialect.thinking_off.max_tokens = 9", "reply limit"),
        ("\n[models.a\n", "line 2"),
    ],
)
def test_a_fault_names_the_setting_and_the_entry(load, text, named):
    with pytest.raises(SetupError, match=r"^CHATBOT_CATALOGUE: [^\n]*$") as fault:
        load(text)
    assert named in str(fault.value)


def test_a_model_on_a_named_server_may_have_an_entry_of_its_own(load):
    catalogue = load("""
        servers.work = { base_url = "https://llm.test/v1", key_env = "WORK_KEY" }
        [models."gpt-4o@work"]
        prices.any = { currency = "CNY", input = 1, output = 1 }
        dialect = { system_role = "user", with_tools.top_p = 0.5 }
    """)
    assert catalogue.servers["work"].key_env == "WORK_KEY"
    assert [catalogue.price(name, None).currency for name in ("gpt-4o@work", "gpt-4o")] == ["CNY", "USD"]
    assert catalogue.spec("gpt-4o@work").max_input == 128_000
    dialect = catalogue.dialect("gpt-4o@work", "https://llm.test/v1", "openai")
    assert (dialect.system_role, dialect.limit_field) == ("user", "max_completion_tokens")
    assert json.dumps(dialect.with_tools) == '{"top_p": 0.5}'


def test_retirement_goes_by_region():
    spec = Catalogue().spec("qwen-plus")
    assert [spec.retires(region) for region in ("virginia", "beijing", None)] == [
        date(2027, 3, 1),
        None,
        None,
    ]
    assert (spec.vision, spec.successor, Catalogue().spec(spec.successor).vision) == (
        False,
        "qwen3.7-plus",
        True,
    )


def test_a_file_that_cannot_be_read_is_named(load, tmp_path):
    with pytest.raises(SetupError, match=r"CHATBOT_CATALOGUE: cannot read .*absent\.toml"):
        Catalogue(tmp_path / "absent.toml")
    with pytest.raises(SetupError, match=r"CHATBOT_CATALOGUE: save .* as UTF-8"):
        load(OWN, "utf-16")
