"""List prices by region, tier, cache and thinking, and how a cost is shown."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chatbot.models.catalogue import Catalogue
from chatbot.models.prices import format_cost

CATALOGUE = Catalogue()


@pytest.mark.parametrize(
    ("model", "region", "usage", "cost", "currency"),
    [
        ("qwen-plus", "beijing", (1000, 500), "0.0018", "CNY"),
        ("qwen-plus", "beijing", (1000, 500, 0, True), "0.0048", "CNY"),
        ("qwen-plus", "beijing", (1000, 0, 600), "0.000416", "CNY"),
        ("qwen-plus", "beijing", (1000, 0, 5000), "0.00016", "CNY"),
        ("qwen-plus", "beijing", (128_000, 1000), "0.1044", "CNY"),
        ("qwen-plus", "beijing", (128_001, 1000), "0.3272024", "CNY"),
        ("qwen-plus", "beijing", (300_000, 1000, 0, True), "1.504", "CNY"),
        ("qwen-plus-2025-07-28", "singapore", (1000, 500), "0.001", "USD"),
        ("qwen-max", "singapore", (1000, 500, 0, True), "0.0048", "USD"),
        ("qwen3.8-flash", "beijing", (1000, 0, 1000), "0.0001", "CNY"),
        ("qwen-plus", "virginia", (1000, 1000), "0.000402", "USD"),
        ("qwen-plus-us", "virginia", (1000, 1000), "0.0016", "USD"),
        ("qwen3.8-max", "beijing", (1000, 1000), "0.048", "CNY"),
        ("gpt-5.6", None, (1000, 0, 200, False, 700), "0.004975", "USD"),
        ("gpt-5.6", None, (1000, 0, 200, False, 5000), "0.0051", "USD"),
        ("anthropic/claude-haiku-4-5-20251001", None, (1000, 1000), "0.006", "USD"),
        ("gpt-4o", None, (1000, 500), "0.0075", "USD"),
    ],
)
def test_cost(model, region, usage, cost, currency):
    price = CATALOGUE.price(model, region)
    assert (price.cost(*usage), price.currency) == (Decimal(cost), currency)


@pytest.mark.parametrize(
    ("model", "url", "region", "currency", "caveats"),
    [
        ("qwen3.6-plus", "https://dashscope.aliyuncs.com/compatible-mode/v1", "beijing", "CNY", ()),
        ("qwen3-vl-plus", "https://ws-1.cn-beijing.maas.aliyuncs.com/v1", "beijing", "USD", ("currency",)),
        ("qwen-plus", "https://DashScope-Intl.aliyuncs.com/api/v1", "singapore", "USD", ()),
        ("qwen-plus", "https://ws-1.ap-southeast-1.maas.aliyuncs.com", "singapore", "USD", ()),
        ("qwen-plus", "https://dashscope-us.aliyuncs.com:443/v1", "virginia", "USD", ()),
        ("qwen-plus", "https://ws-1.eu-central-1.maas.aliyuncs.com", "frankfurt", "USD", ("region",)),
        ("gpt-4o", "https://api.openai.com/v1", None, "USD", ()),
        ("gpt-4o", "https://dashscope.aliyuncs.com.gateway.test/v1", None, "USD", ("maker",)),
        ("kimi-k3", "https://api.moonshot.cn/v1", None, "USD", ("currency",)),
        ("deepseek-v4-pro", "https://api.deepseek.com", None, "USD", ("peak",)),
    ],
)
def test_the_address_gives_the_region_and_what_to_say_of_the_price(model, url, region, currency, caveats):
    price = CATALOGUE.price(model, CATALOGUE.host(url).region, url)
    assert (CATALOGUE.host(url).region, price.currency, price.caveats) == (region, currency, caveats)


def test_the_tier_goes_by_input_size():
    price = CATALOGUE.price("qwen-plus", "beijing")
    assert [price.tier(size) for size in (0, 128_000, 128_001, 256_000, 256_001, 10**7)] == [0, 0, 1, 1, 2, 2]
    assert price.output_rate(200_000, True) == Decimal("0.000024")


@pytest.mark.parametrize(
    ("model", "region"),
    [("qwen-plus", None), ("mystery", "beijing"), ("Qwen/Qwen3-0.6B", None)],
)
def test_an_unknown_price_is_none(model, region):
    assert CATALOGUE.price(model, region) is None


@pytest.mark.parametrize(
    ("cost", "currency", "shown"),
    [
        ("0.0515", "CNY", "¥0.052"),
        ("0.01", "CNY", "¥0.010"),
        ("0.0000125", "USD", "$0.000013"),
        ("6E-9", "USD", "$0.0000000060"),
        ("1234.565", "CNY", "¥1,234.57"),
        ("-0.25", "USD", "-$0.250"),
        ("0.000", "CNY", "¥0"),
    ],
)
def test_format(cost, currency, shown):
    assert format_cost(Decimal(cost), currency) == shown


@given(st.integers(1, 10**9), st.integers(0, 15))
def test_a_shown_cost_is_within_a_twentieth_of_the_real_one(digits, places):
    cost = Decimal(digits).scaleb(-places)
    assert abs(Decimal(format_cost(cost, "USD")[1:].replace(",", "")) - cost) <= cost / 20
