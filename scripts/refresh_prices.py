"""Rewrites chatbot/models/prices.json from the table that litellm ships.

    python scripts/refresh_prices.py [WHEEL]

Without a wheel it downloads the newest with pip. litellm is never installed or imported.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import zipfile
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

Row = dict[str, Any]

TARGET = Path(__file__).resolve().parents[1] / "chatbot/models/prices.json"
SOURCE = "litellm/model_prices_and_context_window_backup.json"
# Each of litellm's providers: the market that it prices, and the names to take.
# A model's limits come from the first provider that lists it, so the makers lead.
PROVIDERS = {
    "openai": ("any", r"gpt-\d|o\d"),
    "anthropic": ("any", r"claude-"),
    "gemini": ("any", r"gemini-(\d|(flash|pro).*-latest)"),
    "deepseek": ("any", r"deepseek-"),
    "moonshot": ("any", r"kimi-"),
    "zai": ("any", r"glm-"),
    "dashscope": ("international", r""),
    "qwen_ai_platform": ("global", r""),
}
NOT_FOR_CHAT = re.compile(r"audio|search|tts|computer-use|customtools|cyber|rosalind|-law$")
RATES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cached": "cache_read_input_token_cost",
    "written": "cache_creation_input_token_cost",
    "thinking": "output_cost_per_reasoning_token",
}
ABOVE = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")


def build(source: dict[str, Row]) -> dict[str, Row]:
    models: dict[str, Row] = {}
    for provider, (market, wanted) in PROVIDERS.items():
        for key, row in source.items():
            name = key.removeprefix(f"{provider}/").lower()
            listed = (row.get("litellm_provider"), row.get("mode")) == (provider, "chat")
            if not listed or not re.match(wanted, name) or NOT_FOR_CHAT.search(name):
                continue
            if not (price := _price(row)):
                continue
            entry = models.setdefault(name, _facts(row, provider if market == "any" else None))
            # Where litellm lacks Alibaba's mainland price it repeats Singapore's, which is no evidence.
            if market != "global" or _headline(price) != _headline(entry["prices"].get("international")):
                entry["prices"][market] = price
            if day := row.get("deprecation_date"):
                entry.setdefault("retires", {})[market] = day
            if successor := row.get("successor_model"):
                entry.setdefault("successor", successor.removeprefix(f"{provider}/"))
    return dict(sorted(models.items()))


def _facts(row: Row, maker: str | None) -> Row:
    facts = {
        "max_input": row.get("max_input_tokens") and int(row["max_input_tokens"]),
        "max_output": row.get("max_output_tokens") and int(row["max_output_tokens"]),
        "vision": bool(row.get("supports_vision")),
        "thinking": bool(row.get("supports_reasoning")),
        "maker": maker,
        "dialect": _dialect(row, maker) or None,
        "prices": {},
    }
    return {name: value for name, value in facts.items() if value is not None}


def _dialect(row: Row, maker: str | None) -> Row:
    dialect: Row = {}
    reasons = row.get("supports_reasoning")
    if row.get("supports_sampling_params") is False:
        dialect["omit"] = ["temperature"]
    if reasons and maker in ("openai", "gemini"):
        efforts = (each for each in ("none", "minimal") if row.get(f"supports_{each}_reasoning_effort"))
        least = next(efforts, "low")
        dialect["thinking_off"] = {"reasoning_effort": least}
        dialect["thinking_on"] = {"reasoning_effort": "medium"}
        if least != "none":
            dialect["thinks"] = True
            if maker == "openai":
                dialect["omit"] = ["temperature"]
    elif row.get("thinking_always_on") or row.get("thinking_on_by_default"):
        dialect["thinks"] = True
    return dialect


def _price(row: Row) -> Row | None:
    if "tiered_pricing" in row:
        tiers = [{"up_to": int(tier["range"][1]), **_rates(tier)} for tier in row["tiered_pricing"]]
        del tiers[-1]["up_to"]
    else:
        tiers = [_rates(row)]
        for above in sorted(filter(None, map(ABOVE.fullmatch, row)), key=lambda found: int(found[2])):
            higher = _rates(row, above[1])
            tiers.append({"output": tiers[-1].get("output")} | higher)
            tiers[-2] = {"up_to": int(above[2]) * 1000, **tiers[-2]}
    # The source also writes 0 for a price that it does not know.
    if not all(tier.get("input") and tier.get("output") for tier in tiers):
        return None
    return {"currency": "USD", "tiers": tiers} | ({"caveats": ["peak"]} if "off_peak_pricing" in row else {})


def _rates(row: Row, suffix: str = "") -> Row:
    """Per million tokens. Six digits drop the noise of the source's floats."""
    rates = {name: row.get(field + suffix) for name, field in RATES.items()}
    if rates["thinking"] == rates["output"]:
        del rates["thinking"]
    return {name: float(f"{Decimal(rate) * 10**6:.6g}") for name, rate in rates.items() if rate}


def _headline(price: Row | None) -> list[tuple[float, float]]:
    return [(tier["input"], tier["output"]) for tier in price["tiers"]] if price else []


def refresh(wheel: Path, target: Path) -> int:
    with zipfile.ZipFile(wheel) as archive:
        models = build(json.loads(archive.read(SOURCE)))
    head = {"dated": date.today().isoformat(), "source": " ".join(wheel.name.split("-")[:2])}
    # A line for each model, so that a diff shows what changed.
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in models.items())
    target.write_text(f'{json.dumps(head)[:-1]}, "models": {{\n{lines}\n}}}}\n', encoding="utf-8")
    return len(models)


def main() -> None:
    parser = argparse.ArgumentParser(description="Refresh the shipped price table.")
    parser.add_argument("wheel", nargs="?", type=Path, help="a litellm wheel; default: download the newest")
    parser.add_argument("--output", type=Path, default=TARGET)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not options.wheel:
            download = ["download", "--no-deps", "--only-binary=:all:", "--dest", folder, "litellm"]
            subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        count = refresh(options.wheel or next(Path(folder).glob("*.whl")), options.output)
    print(f"Wrote {count} models to {options.output}")


if __name__ == "__main__":
    main()
