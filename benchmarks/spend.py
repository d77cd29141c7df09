"""What a long chat costs beside sending the whole history each time, and how long a summary makes it wait."""

import time
import uuid
from collections.abc import Iterator
from decimal import Decimal
from statistics import mean

from benchmarks.memory_peers import Retriever, Summarising, tokens
from benchmarks.model import SUMMARY_TOKENS
from benchmarks.recall import VISITOR, indexed, serving
from benchmarks.report import Run, Table
from benchmarks.texts import Writer
from chatbot.models.catalogue import Catalogue
from chatbot.sessions.summaries import VERBATIM_CHOICES
from tests.support.chats import is_summary
from tests.support.standin import Reply, StandIn
from tests.support.standin_rules import count

TURNS = 500
QUESTION_TOKENS, ANSWER_TOKENS = 20, 230
LEAST_CACHED = 256
# The peer gets our sizes: a summary after 20,000 new tokens, 4,000 kept, and 2,000 for its retriever.
TRIGGER, KEPT, RECALLED = 24_000 + SUMMARY_TOKENS, 4_000, 2_000
SUMMARY_SECONDS = 10
SYSTEM = {"role": "system", "content": "You are a helpful assistant."}
SUMMARY = "".join(Writer(1).prose(SUMMARY_TOKENS)).strip()

Request = list[dict]


class Bill:
    """qwen-plus's first price tier. A run of whole messages that opened an earlier request costs a fifth."""

    def __init__(self) -> None:
        self.cost = Decimal(0)
        self.tokens = self.summaries = 0
        self._tier = Catalogue(None).price("qwen-plus", "beijing").tiers[0]
        self._seen: set[int] = set()

    def add(self, request: Request, answer: str) -> None:
        prefix = sent = cached = 0
        for message in request:
            prefix = hash((prefix, message["role"], message["content"]))
            sent += tokens(message["content"])
            cached = sent if prefix in self._seen and sent >= LEAST_CACHED else cached
            self._seen.add(prefix)
        self.tokens += sent + count(answer)
        self.summaries += answer == SUMMARY
        self.cost += (
            self._tier.input * (sent - Decimal("0.8") * cached) + self._tier.output * count(answer)
        ) / 10**6


def script(turns: int) -> Iterator[tuple[str, str]]:
    """Every fifth question quotes eight words of an earlier answer."""
    writer, answers = Writer(), []
    for turn in range(turns):
        question = f"{writer.line(QUESTION_TOKENS - 1)}?"
        if turn % 5 == 4:
            earlier = answers[turn * 7919 % 1009 * len(answers) // 1009]
            question = f"What did you say earlier about {' '.join(earlier.split()[20:28])}?"
        answers.append("".join(writer.prose(ANSWER_TOKENS)).strip())
        yield question, answers[-1]


async def ours(turns: int, verbatim: int | None) -> tuple[Bill, float]:
    """Also the mean of the tokens recalled."""
    bill, session_id = Bill(), str(uuid.uuid4())
    with StandIn() as server:
        async with serving(server.url, recall_by_meaning=True) as service:
            await service.set_options(session_id, VISITOR, {"verbatim_tokens": verbatim})
            for question, answer in script(turns):
                server.responder = lambda body, answer=answer: Reply(
                    chunks=[SUMMARY if is_summary(body) else answer]
                )
                async for state in await service.send(session_id, VISITOR, question):
                    if state.error:
                        raise state.error
                for record in server.requests:
                    bill.add(record.body["messages"], SUMMARY if is_summary(record.body) else answer)
                server.requests.clear()
                await indexed(service, session_id)
            calls = await service.ledger(session_id)
    return bill, mean(call.recalled_tokens for call in calls if call.purpose != "summary")


def langchain(turns: int, trigger: int, retrieving: bool) -> tuple[Bill, float]:
    bill, memory, retriever = Bill(), Summarising(trigger, KEPT, SUMMARY), Retriever(RECALLED)
    said: Request = []
    recalled = 0
    for question, answer in script(turns):
        asked = [*said, {"role": "user", "content": question}]
        said = memory.shorten(asked)
        for request in memory.model.requests:
            bill.add(request, SUMMARY)
            retriever.add(asked[: 1 - len(said)] if retrieving else [])
        memory.model.requests.clear()
        found = retriever.recall(question) if retrieving else ""
        recalled += count(found)
        bill.add([SYSTEM, *said[:-1], {"role": "user", "content": found + question}], answer)
        said.append({"role": "assistant", "content": answer})
    return bill, recalled / turns


async def money(turns: int) -> Table:
    table = Table(
        "Spend",
        f"One chat of {turns} turns of 250 tokens, one question in five about the past. A summary is "
        f"{SUMMARY_TOKENS} tokens. Every request is priced alike, with a prefix cache whose hits cost 20%.",
    )
    whole, _ = langchain(turns, 10**9, retrieving=False)

    def put(row: str, bill: Bill, recalled: float) -> None:
        table.put(row, "money, %", float(100 * bill.cost / whole.cost))
        table.put(row, "tokens, %", 100 * bill.tokens / whole.tokens)
        table.put(row, "summaries", bill.summaries)
        table.put(row, "recalled a turn", round(recalled))

    put("ours", *await ours(turns, None))
    for verbatim in VERBATIM_CHOICES[:2]:
        put(f"ours, {verbatim:,} verbatim", *await ours(turns, verbatim))
    put("LangChain middleware", *langchain(turns, TRIGGER, retrieving=False))
    put("With its retriever", *langchain(turns, TRIGGER, retrieving=True))
    table.at_most("At most 32% of the whole history's cost", table.get("ours", "money, %"), 32)
    return table


async def wait() -> Table:
    table = Table(
        "Wait for a summary",
        f"A summary is due, the prompt fits, and the model takes {SUMMARY_SECONDS} s to write it. "
        "Seconds until the reply is whole; for the middleware, until it lets the request go.",
    )
    said = Writer().history(110)
    slow = Reply(chunks=["A", " summary"], pace=SUMMARY_SECONDS)
    for row, due in (("No summary due", 10**6), ("Summary due", 20_000)):
        with StandIn() as server:
            server.responder = lambda body: slow if is_summary(body) else Reply(chunks=["Done."])
            async with serving(server.url, min_new_token_count=due, recall_by_meaning=False) as service:
                await service.import_session("wait", VISITOR, said)
                await service.preview("wait", "Go on.")
                began, waits = time.monotonic(), []
                async for state in await service.send("wait", VISITOR, "Go on."):
                    waits += [time.monotonic() - began] if state.answer else []
        table.put(row, "ours", waits[0])
        began = time.monotonic()
        Summarising(due, KEPT, SUMMARY, SUMMARY_SECONDS).shorten(said)
        table.put(row, "LangChain middleware", time.monotonic() - began)
    table.at_most("No wait added", table.get("Summary due"), table.get("No summary due"), plus=0.1)
    return table


async def measure(run: Run) -> list[Table]:
    return [await money(TURNS // 4 if run.quick else TURNS), await wait()]
