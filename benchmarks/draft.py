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
    questions = 4 if run.quick else 12
    table = Table(
        "Draft count",
        f"A round trip to `/page/draft` on loopback, as each of {questions} questions about an earlier "
        "message grows in five steps. The first count is of the empty box, as in the page. For the 90k "
        "context, compaction is put off; the 10,000 turns are compacted first, which leaves them to "
        "recall.",
    )
    cases = [
        ("90k-token context", Writer(), 385, ROOMY),
        ("10,000 recallable turns", Writer(), 10_000, {}),
        ("10,000 recallable turns, Chinese", Writer(chinese=True), 10_000, {}),
    ]
    for row, writer, turns, settings in cases[: 2 if run.quick else None]:
        said = writer.history(turns)
        with running("ours", run.model, **settings) as server:
            async with connected(server.url) as site:
                tab = Tab(site)
                await tab.api("import_history", said)
                if not settings:
                    await tab.api("compact")
                await tab.send(Order(20))
                empty = (await tab.draft(""))["tokens"]
                times, added = [], []
                for question in (writer.question_about(said) for _ in range(questions)):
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
    return [table]
