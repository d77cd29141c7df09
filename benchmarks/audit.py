"""Holds the app's ledger and transcripts against what the stand-in and the soak's visitors saw."""

import re
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from benchmarks.clients import Caller, Site
from benchmarks.report import Table

MARK = re.compile(r"(ASK|FIRST|LAST)(\d+)Z")
INSTANT_SECONDS = 1  # a call that completes this close to a kill or a stop may never be read to its end

Row = dict[str, Any]

CHECKS = {
    "unbilled": "Completed calls that the ledger lacks or has wrong",
    "invented": "Billed rows with no completed call",
    "unrecorded": "Calls that broke off and have no row",
    "unsettled": "Rows still running",
    "total": "Totals that differ from the sum of their rows",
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
    stopped: dict[int, float] = field(default_factory=dict)
    errors: list[tuple[float, float, str]] = field(default_factory=list)  # (began, ended, what)
    done: Counter[str] = field(default_factory=Counter)
    killed: float = 0.0
    restarted: float = 0.0

    def at_the_kill(self, moment: float) -> bool:
        return abs(moment - self.killed) < INSTANT_SECONDS


async def audit(site: Site, diary: Diary, calls: list[Row], table: Table) -> None:
    faults: dict[str, list[object]] = {name: [] for name in CHECKS}
    unclaimed = defaultdict(list)
    for call in calls:
        unclaimed[call["tag"]].append(call)
    stored: Counter[tuple[str, int]] = Counter()
    for session_id, owner in diary.owners.items():
        caller = Caller(site, session_id)
        text = " ".join(message["content"] for message in await caller.api("history"))
        marks = [(kind, int(tag)) for kind, tag in MARK.findall(text)]
        stored.update(marks)
        faults["strayed"] += [tag for _, tag in marks if diary.visitors[tag] != owner]
        own = [call for kind, tag in marks if kind == "ASK" for call in unclaimed.pop(tag, [])]
        _balance(await caller.api("snapshot"), own, diary, faults)

    faults["lost"] += unclaimed  # the model was asked, and no transcript has the question
    faults["strayed"] += [tag for visitor, tag in diary.shown if diary.visitors[tag] != visitor]
    faults["lost"] += [tag for tag in diary.accepted if stored["ASK", tag] != 1]
    for tag, moment in diary.finished.items():
        if not stored["LAST", tag] and diary.at_the_kill(moment):
            diary.done["Replies that ended in the instant of the kill, stored in part"] += 1
        elif not stored["LAST", tag]:
            faults["short"].append(tag)
    faults["errors"] += [
        what for began, ended, what in diary.errors if ended < diary.killed or began > diary.restarted
    ]

    diary.done["Messages accepted"] = len(diary.accepted)
    diary.done["Summary calls"] = sum(call["summary"] for call in calls)
    for name, count in sorted(diary.done.items()):
        table.put(name, "count", count)
    table.at_least(
        "Completed calls that the ledger has exactly", diary.done["Completed calls billed exactly"], 1
    )
    for name, wording in CHECKS.items():
        table.at_most(wording, len(faults[name]), 0)
        if faults[name]:
            print(f"{wording}: {faults[name][:10]}", file=sys.stderr)


def _balance(snapshot: Row, calls: list[Row], diary: Diary, faults: dict[str, list[object]]) -> None:
    """Pair each of a session's calls with a ledger row of its own."""
    rows = list(snapshot["calls"])
    faults["unsettled"] += [row for row in rows if row["status"] == "running"]
    if snapshot["total_tokens"] != sum(row["input_tokens"] + row["output_tokens"] for row in rows):
        faults["total"].append(snapshot["total_tokens"])

    def take(**wanted: object) -> bool:
        found = next((row for row in rows if wanted.items() <= row.items()), None)
        if found:
            rows.remove(found)
        return found is not None

    stops = [diary.stopped[call["tag"]] for call in calls if call["tag"] in diary.stopped]
    for call in sorted(calls, key=lambda call: not call["completed"]):
        sent = {"counted_input": call["input_tokens"]}
        if not call["completed"]:
            if not take(**sent, source="counted"):
                faults["unrecorded"].append(call)
        elif take(source="billed", input_tokens=call["input_tokens"], output_tokens=call["output_tokens"]):
            diary.done["Completed calls billed exactly"] += 1
        elif diary.at_the_kill(call["ended"]) and take(**sent, status="cut"):
            diary.done["Completed in the instant of the kill, and counted as cut"] += 1
        elif any(abs(call["ended"] - at) < INSTANT_SECONDS for at in stops) and take(
            **sent, status="stopped"
        ):
            diary.done["Completed in the instant of a stop, and counted as stopped"] += 1
        else:
            faults["unbilled"].append({"call": call, "stops": stops, "rows": list(rows)})
    faults["invented"] += [row for row in rows if row["source"] == "billed"]
    diary.done.update(f"Rows of calls that never reached the stand-in: {row['status']}" for row in rows)
