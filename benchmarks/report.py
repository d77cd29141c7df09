"""What a measure is given and what it gives back."""

import sys
from dataclasses import dataclass, field
from typing import Any

from benchmarks.apps import RELEASE
from benchmarks.model import Model


@dataclass
class Run:
    model: Model
    apps: list[str]
    quick: bool = False
    n: list[int] | None = None
    minutes: float | None = None
    only: str = ""
    brief: bool = False

    def wants(self, case: object) -> bool:
        return not self.only or str(case) in self.only.split(",")


@dataclass
class Target:
    wording: str
    value: float | None
    limit: float | None
    met: bool | None  # None when this run lacks one of the two figures


@dataclass
class Table:
    title: str
    method: str
    rows: dict[str, dict[str, Any]] = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)

    def put(self, row: str, column: str, value: object) -> None:
        self.rows.setdefault(row, {})[column] = value
        print(f"  {row} | {column}: {_shown(value)}", file=sys.stderr, flush=True)

    def get(self, row: str, column: str = "ours") -> Any:
        return self.rows.get(row, {}).get(column)

    def best_peer(self, row: str) -> float | None:
        cells = self.rows.get(row, {}).items()
        return min((value for app, value in cells if app not in ("ours", RELEASE)), default=None)

    def at_most(self, wording: str, value: Any, base: Any, times: float = 1, plus: float = 0) -> None:
        limit = None if base is None else base * times + plus
        self.targets.append(Target(wording, value, limit, None if None in (value, limit) else value <= limit))

    def at_least(self, wording: str, value: Any, base: Any, times: float = 1) -> None:
        limit = None if base is None else base * times
        self.targets.append(Target(wording, value, limit, None if None in (value, limit) else value >= limit))

    def markdown(self) -> str:
        columns = list(dict.fromkeys(column for row in self.rows.values() for column in row))
        figures = [[name, *map(row.get, columns)] for name, row in self.rows.items()]
        verdicts = {True: "met", False: "**missed**", None: "not compared"}
        targets = [[each.wording, each.value, each.limit, verdicts[each.met]] for each in self.targets]
        parts = [f"## {self.title}", self.method, _grid(["", *columns], figures)]
        return "\n\n".join([*parts, _grid(["Target", "Ours", "Limit", ""], targets)]).strip()


def _grid(head: list[str], rows: list[list[Any]]) -> str:
    lines = [head, ["---"] * len(head), *rows] if rows else []
    return "\n".join(f"| {' | '.join(map(_shown, line))} |" for line in lines)


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
