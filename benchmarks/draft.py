"""The server's time to count a draft."""

import asyncio
import time
from statistics import median, quantiles
from typing import Any

from benchmarks.apps import running
from benchmarks.clients import Tab, connected
from benchmarks.model import Order
from benchmarks.report import Run, Table
from benchmarks.texts import Writer

KEYSTROKE_SECONDS = 0.05
# By default a chat is compacted long before 90k tokens.
ROOMY: dict[str, Any] = {"min_new_token_count": 10**6, "trigger_ratio": 1, "max_reply_tokens": 2_000}


async def measure(run: Run) -> list[Table]:
    questions, turns = (4, 300) if run.quick else (12, 10_000)
    table = Table(
        "Draft count",
        f"A round trip to `/page/draft` on loopback, as each of {questions} questions about an earlier "
        f"message grows in five steps. For the 90k context, compaction is put off. The {turns:,} turns are "
        "compacted, which leaves them to recall, and the app is restarted. The first reply is timed then; "
        "drafts are timed while vectors are being made, and again once all are.",
    )
    writer = Writer()
    with running("ours", run.model, **ROOMY) as server:
        async with connected(server.url) as site:
            await (tab := Tab(site)).api("import_history", said := writer.history(385))
            await tab.send(Order(20))
            await _type(tab, [writer.question_about(said) for _ in range(questions)], table, "90k context")
    for language, writer in (("English", Writer()), ("Chinese", Writer(chinese=True))):
        if not run.wants(language):
            continue
        said, row = writer.history(turns), f"{turns:,} recallable turns, {language}"
        with running("ours", run.model, recall_by_meaning=True) as server:
            async with connected(server.url) as site:
                await (first := Tab(site)).api("import_history", said)
                await first.send(Order(20))
            server.kill()
            server.start()
            async with connected(server.url) as site:
                await Tab(site).send(Order(20))  # so that the app itself is warm
                tab, began = Tab(site, first.session_id, first.visitor), time.perf_counter()
                await tab.send(Order(20), writer.question_about(said))
                table.put(row, "first reply, s", time.perf_counter() - began)
                for name in (f"{row}, indexing", row):
                    await _type(tab, [writer.question_about(said) for _ in range(questions)], table, name)
                    await tab.indexed()
                    if name != row:
                        table.put(row, "indexed after, s", time.perf_counter() - began)
    return [table]


async def _type(tab: Tab, questions: list[str], table: Table, row: str) -> None:
    empty = (await tab.draft(""))["tokens"]
    times, added = [], []
    for question in questions:
        for step in range(1, 6):
            await asyncio.sleep(KEYSTROKE_SECONDS)
            began = time.perf_counter()
            counted = await tab.draft(question[: len(question) * step // 5])
            times.append((time.perf_counter() - began) * 1000)
            added.append(counted["tokens"] - empty)
    table.put(row, "median, ms", median(times))
    table.put(row, "p95, ms", quantiles(times, n=20)[-1])
    table.put(row, "context, tokens", empty)
    table.put(row, "added by draft and recall, tokens", round(median(added)))
    table.at_most(f"{row}: 20 ms at the median", median(times), 20)
