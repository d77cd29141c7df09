"""What an owner sets up beyond the defaults: a second server, prices, invites and an MCP server."""

import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from typing import Any

from benchmarks.apps import Server
from benchmarks.model import Model
from tests.support.apps import ROOT

SEES = "qwen3-seer@second"
PRICES = {"qwen-plus": (1, 2), "qwen-flash": (2, 8), SEES: (3, 9)}  # CNY for a million, in and out
TOOL_SERVER = "sums"


def settings_in(folder: Path, model: Model) -> dict[str, Any]:
    lines = ["[servers.second]", f'base_url = "{model.url}"']
    for name, (sent, got) in PRICES.items():
        lines += [
            f'[models."{name}"]',
            f'prices.any = {{ currency = "CNY", input = {sent}, output = {got} }}',
        ]
    lines += ["vision = true", "max_input = 128_000"]  # of the last
    (folder / "catalogue.toml").write_text("\n".join(lines))
    command = {"command": sys.executable, "args": [str(ROOT / "tests/support/mcp_server.py")]}
    tools = {"includeTools": ["add"], "autoApprove": ["add"]}
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {TOOL_SERVER: command | tools}}))
    return {"catalogue": folder / "catalogue.toml", "models": ",".join(PRICES), "mcp": folder / "mcp.json"}


def cost_of(row: dict[str, Any]) -> Decimal:
    sent, got = PRICES[row["model"]]
    return Decimal(sent * row["input_tokens"] + got * row["output_tokens"]) / 10**6


def tool_runs(folder: Path) -> int:
    """By the MCP server's own notes."""
    return (folder / "events").read_text().count("added") if (folder / "events").exists() else 0


def invite(server: Server, numbers: range, daily: str) -> dict[int, dict[str, str]]:
    """The headers of each invited visitor."""
    command = [*server.command, "invite", "--daily", daily, *(f"Guest {number}" for number in numbers)]
    lines = subprocess.check_output(command, cwd=server.folder, env=server.environment, text=True)
    return {
        n: {"X-Pass": line.partition("#")[2]} for n, line in zip(numbers, lines.splitlines(), strict=True)
    }
