"""Holds the app's ledger and transcripts against what the stand-in and the soak's visitors saw."""

import json
import re
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from benchmarks.clients import Caller, Site
from benchmarks.features import cost_of
from benchmarks.report import Table

MARK = re.compile(r"(ASK|FIRST|LAST)(\d+)Z")

Row = dict[str, Any]

CHECKS = {
    "unbilled": "Completed calls that the ledger lacks or has wrong",
    "invented": "Billed rows with no completed call",
    "unrecorded": "Calls that broke off and have no row",
    "unsettled": "Rows still running",
    "total": "Totals that differ from the sum of their rows",
    "priced": "Billed rows whose cost is not their tokens' price",
    "overspent": "Invited visitors who spent more than their budget",
    "sums": "Tool results that are not their own call's",
    "files": "Accepted files that are lost",
    "lost": "Accepted messages lost or doubled",
    "short": "Replies read to the end but not stored whole",
    "strayed": "Messages shown to, or stored for, the wrong visitor",
    "errors": "Errors with no injected cause",
}


@dataclass
class Diary:
    """What the visitors did and saw. A message is known by its order's tag."""

    visitors: dict[int, int] = field(default_factory=dict)  # by tag
    owners: dict[str, int] = field(default_factory=dict)  # by session
    accepted: set[int] = field(default_factory=set)
    shown: set[tuple[int, int]] = field(default_factory=set)  # (visitor, tag)
    finished: dict[int, float] = field(default_factory=dict)  # when the last word came
    stops: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))  # by session
    quiet: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))  # nothing was running
    files: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    budgets: dict[int, Decimal] = field(default_factory=dict)  # by visitor, where it is meant to run out
    tool_runs: int = 0
    gaps: list[float] = field(default_factory=list)  # between an overtaken call's end and what overtook it
    errors: list[tuple[float, float, str]] = field(default_factory=list)  # (began, ended, what)
    done: Counter[str] = field(default_factory=Counter)
    killed: float = 0.0
    restarted: float = 0.0

    def overtook(self, event: float, session_id: str, began: float) -> bool:
        """Whether a stop or the kill can have met work that began then: the session was never idle between.

        The stand-in may finish a reply that the app has yet to read, by however long a busy machine lags.
        """
        return not any(min(event, began) < moment < max(event, began) for moment in self.quiet[session_id])


async def audit(
    site: Site, diary: Diary, passes: dict[int, dict[str, str]], calls: list[Row], table: Table
) -> None:
    faults: dict[str, list[object]] = {name: [] for name in CHECKS}
    unclaimed = defaultdict(list)
    for call in calls:
        unclaimed[call["tag"]].append(call)
    stored: Counter[tuple[str, int]] = Counter()
    spent: dict[int, Decimal] = defaultdict(Decimal)
    sessions = {}
    for session_id, owner in diary.owners.items():
        caller = Caller(site, session_id)
        caller.headers = passes.get(owner, {})
        text = " ".join(message["content"] for message in await caller.api("history"))
        marks = [(kind, int(tag)) for kind, tag in MARK.findall(text)]
        stored.update(marks)
        sessions |= {tag: session_id for _, tag in marks}
        faults["strayed"] += [tag for _, tag in marks if diary.visitors[tag] != owner]
        own = [call for kind, tag in marks if kind == "ASK" for call in unclaimed.pop(tag, [])]
        _balance(session_id, snapshot := await caller.api("snapshot"), own, diary, faults)
        spent[owner] += sum(Decimal(row["cost"] or 0) for row in snapshot["calls"])
        if names := diary.files[session_id]:
            exported = json.dumps(await caller.api("export"))
            faults["files"] += [name for name in names if name not in exported]

    faults["overspent"] += [(who, spent[who]) for who, budget in diary.budgets.items() if spent[who] > budget]
    faults["lost"] += unclaimed  # the model was asked, and no transcript has the question
    faults["strayed"] += [tag for visitor, tag in diary.shown if diary.visitors[tag] != visitor]
    faults["lost"] += [tag for tag in diary.accepted if stored["ASK", tag] != 1]
    for tag, moment in diary.finished.items():
        if not stored["LAST", tag] and diary.overtook(diary.killed, sessions.get(tag, ""), moment):
            diary.done["Replies whose end the kill overtook, stored in part"] += 1
        elif not stored["LAST", tag]:
            faults["short"].append(tag)
    results = [call for call in calls if call["tool_result"] is not None]
    faults["sums"] += [call for call in results if call["tool_result"] != str(call["tag"] + 1)]
    faults["errors"] += [
        what for began, ended, what in diary.errors if ended < diary.killed or began > diary.restarted
    ]

    diary.done["Messages accepted"] = len(diary.accepted)
    for name, count in sorted(diary.done.items()):
        table.put(name, "count", count)
    if diary.gaps:
        table.put("Longest from such a call's end to its stop or the kill, s", "count", max(diary.gaps))
    exercised = {
        "Completed calls that the ledger has exactly": diary.done["Completed calls billed exactly"],
        "Summary calls": sum(call["summary"] for call in calls),
        "Calls with recalled text": sum(call["recalled"] for call in calls),
        "Calls with an image": sum(call["image"] for call in calls),
        "Calls with a tool's result": len(results),
        "Sends refused by an invite's budget": diary.done["Sends refused by an invite's budget"],
    }
    for wording, count in exercised.items():
        table.at_least(wording, count, 1)
    table.at_most("No tool ran unasked or twice", diary.tool_runs, sum(call["wants_tool"] for call in calls))
    for name, wording in CHECKS.items():
        table.at_most(wording, len(faults[name]), 0)
        if faults[name]:
            print(f"{wording}: {faults[name][:10]}", file=sys.stderr)


def _balance(
    session_id: str, snapshot: Row, calls: list[Row], diary: Diary, faults: dict[str, list[object]]
) -> None:
    """Pair each of a session's calls with a ledger row of its own."""
    rows = list(snapshot["calls"])
    faults["unsettled"] += [row for row in rows if row["status"] == "running"]
    faults["priced"] += [r for r in rows if r["source"] == "billed" and Decimal(r["cost"]) != cost_of(r)]
    if snapshot["total_tokens"] != sum(row["input_tokens"] + row["output_tokens"] for row in rows):
        faults["total"].append(snapshot["total_tokens"])

    def take(call: Row, billed: bool = False, **wanted: object) -> bool:
        """Of the rows that fit, the nearest in its count, which is an estimate for images and tools."""
        fitting = [
            row
            for row in rows
            if wanted.items() <= row.items()
            and (row["source"] == "billed", row["purpose"] == "summary") == (billed, call["summary"])
            and row["model"].partition("@")[0] == call["model"]
        ]
        if fitting:
            rows.remove(min(fitting, key=lambda row: abs(row["counted_input"] - call["input_tokens"])))
        return bool(fitting)

    def overtaken(call: Row, events: list[float], status: str) -> bool:
        events = [event for event in events if diary.overtook(event, session_id, call["started"])]
        if found := bool(events) and take(call, status=status):
            diary.done[f"Completed, but counted as {status}: the app had not read the end"] += 1
            diary.gaps.append(min(abs(call["ended"] - event) for event in events))
        return found

    unpaired = []
    for call in calls:
        tokens = {name: call[name] for name in ("input_tokens", "output_tokens")}
        if call["completed"] and take(call, billed=True, **tokens):
            diary.done["Completed calls billed exactly"] += 1
        else:
            unpaired.append(call)
    stops = diary.stops[session_id]
    for call in sorted(unpaired, key=lambda call: not call["completed"]):
        if not call["completed"]:
            if not take(call):
                faults["unrecorded"].append(call)
        elif not (overtaken(call, [diary.killed], "cut") or overtaken(call, stops, "stopped")):
            faults["unbilled"].append({"call": call, "stops": stops, "rows": list(rows)})
    faults["invented"] += [row for row in rows if row["source"] == "billed"]
    diary.done.update(f"Rows of calls that never reached the stand-in: {row['status']}" for row in rows)
