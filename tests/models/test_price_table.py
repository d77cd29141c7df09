"""The shipped table, and the script that refreshes it."""

import json
import subprocess
import sys
import zipfile
from datetime import date
from importlib.resources import files
from pathlib import Path
from typing import get_args

import pytest

from chatbot.locales import entries
from chatbot.models.catalogue import Catalogue
from chatbot.models.catalogue_file import DashScopeRegion, Entry
from chatbot.models.prices import Caveat

SCRIPT = Path(__file__).parents[2] / "scripts/refresh_prices.py"
CATALOGUE = Catalogue()


def test_every_shipped_row_is_sound():
    table = json.loads(files("chatbot.models").joinpath("prices.json").read_bytes())
    assert date.fromisoformat(table["dated"]).isoformat() == CATALOGUE.prices_dated
    for name in table["models"]:
        assert CATALOGUE.price(name, "singapore"), name
    makers = {row.get("maker") for row in table["models"].values()}
    assert makers >= {"openai", "anthropic", "gemini", "deepseek", "moonshot", "zai"}


@pytest.mark.parametrize("region", get_args(DashScopeRegion))
def test_every_model_on_offer_has_a_price_and_limits(region):
    names = CATALOGUE.offered(region)
    assert CATALOGUE.current_model in names
    assert all(CATALOGUE.price(name, region) and CATALOGUE.spec(name).max_input for name in names)


def test_every_caveat_has_a_sentence():
    assert entries("prices").keys() == set(get_args(Caveat))


def test_the_script_takes_tiers_caches_and_dates_and_no_price_that_is_a_guess(tmp_path):
    def row(provider, into, **more):
        rates = {"input_cost_per_token": into, "output_cost_per_token": 4e-6}
        return {"litellm_provider": provider, "mode": "chat", **rates, **more}

    tier = {"input_cost_per_token": 1e-7, "output_cost_per_token": 2e-7}
    source = {
        "claude-x": row(
            "anthropic",
            1.1000000000000001e-6,
            cache_read_input_token_cost=1e-7,
            cache_creation_input_token_cost=1.25e-6,
            input_cost_per_token_above_200k_tokens=2e-6,
            output_cost_per_token_above_200k_tokens=8e-6,
            max_input_tokens=1000,
            supports_vision=True,
            deprecation_date="2030-01-01",
            successor_model="claude-y",
        ),
        "dashscope/qwen-a": row("dashscope", 1e-6),
        "qwen_ai_platform/qwen-a": row("qwen_ai_platform", 1e-6),
        "qwen_ai_platform/qwen-b": row(
            "qwen_ai_platform", None, tiered_pricing=[tier | {"range": [0, 9.0]}, tier | {"range": [9, 99]}]
        ),
        "zai/glm-unpriced": row("zai", 0),
        "gpt-9-audio": row("openai", 1e-6),
        "resold/gpt-9": row("resold", 1e-6),
    }
    wheel, output = tmp_path / "litellm-9.9-py3-none-any.whl", tmp_path / "prices.json"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("litellm/model_prices_and_context_window_backup.json", json.dumps(source))
    subprocess.run([sys.executable, SCRIPT, wheel, "--output", output], check=True)

    table = json.loads(output.read_text())
    assert (table["source"], list(table["models"])) == ("litellm 9.9", ["claude-x", "qwen-a", "qwen-b"])
    claude, a, b = (Entry.model_validate(each) for each in table["models"].values())
    assert table["models"]["claude-x"]["prices"]["any"]["tiers"] == [
        {"up_to": 200_000, "input": 1.1, "output": 4, "cached": 0.1, "written": 1.25},
        {"input": 2, "output": 8},
    ]
    assert (claude.max_input, claude.vision, claude.successor) == (1000, True, "claude-y")
    assert claude.retires == {"any": date(2030, 1, 1)}
    assert list(a.prices) == ["international"]
    assert [tier.up_to for tier in b.prices["global"].tiers] == [9, None]
