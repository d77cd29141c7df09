"""Evidence recall: the share of the messages that a question needs whose text is in the request.

    python -m benchmarks.recall path/to/locomo.json

Each conversation is imported as a session, and each question goes through the real prompt builder. No model
answers, so no summary helps. Without a path, only the model-written Chinese sets are measured.
"""

import argparse
import asyncio
import tempfile
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean

from benchmarks import recall_sets as sets
from benchmarks.memory_peers import Retriever, Summarising, tokens
from chatbot.records import Visitor
from chatbot.service import Service
from chatbot.settings import load_settings
from tests.support.standin import StandIn

REPLY_TOKENS = 512
VISITOR = Visitor("bench")

Ask = Callable[[str], Awaitable[tuple[str, int]]]  # gives a question's request, and the tokens recalled


@dataclass
class Case:
    name: str
    conversations: list[sets.Conversation]
    window: int
    budget: int


@asynccontextmanager
async def serving(base_url: str, **settings: object) -> AsyncIterator[Service]:
    with tempfile.TemporaryDirectory() as folder:
        given = {"provider": "dashscope", "dashscope_api_key": "x", "base_url": base_url}
        service = Service(load_settings(**given, database_url=f"sqlite:///{folder}/bench.db", **settings))
        try:
            yield service
        finally:
            await service.close()


async def indexed(service: Service, session_id: str) -> None:
    while (status := (await service.snapshot(session_id, VISITOR)).recall).indexing:  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    if status.state == "unavailable":
        raise RuntimeError("The encoder could not be loaded.")


@asynccontextmanager
async def ours(case: Case, messages: list[dict], base_url: str, **settings: object) -> AsyncIterator[Ask]:
    sizes = {"context_window_tokens": case.window, "max_reply_tokens": REPLY_TOKENS}
    async with serving(base_url, **sizes | {"recall_tokens": case.budget} | settings) as service:
        session_id = str(uuid.uuid4())
        await service.import_session(session_id, VISITOR, messages)
        await indexed(service, session_id)

        async def ask(question: str) -> tuple[str, int]:
            prompt = await service.preview(session_id, question)
            if prompt.tokens + REPLY_TOKENS > case.window:
                raise RuntimeError(f"A prompt of {prompt.tokens} tokens does not fit the window.")
            return "\n".join(message["content"] for message in prompt.messages), prompt.parts["recalled"]

        yield ask


@asynccontextmanager
async def langchain(case: Case, messages: list[dict], retrieving: bool) -> AsyncIterator[Ask]:
    """The middleware keeps the latest messages that fit. The retriever searches those that it dropped."""
    budget = case.budget if retrieving else 0
    room = case.window - REPLY_TOKENS - budget - 50  # for the system prompt and the question
    said = [{"role": message["role"], "content": message["content"]} for message in messages]
    kept = Summarising(room, room, "-").shorten(said)[1:]
    retriever = Retriever(budget)
    retriever.add(said[: -len(kept)] if retrieving else [])

    async def ask(question: str) -> tuple[str, int]:
        found = retriever.recall(question) if retrieving else ""
        return "\n".join([*(message["content"] for message in kept), found]), tokens(found) if found else 0

    yield ask


async def score(case: Case, memory: Callable) -> str:
    """Of all the questions, and of the held-out ones: evidence recall, or else the tokens recalled."""
    figures: list[tuple[float, bool]] = []
    for conversation in case.conversations:
        async with memory(case, conversation.messages) as ask:
            for question in conversation.questions:
                request, recalled = await ask(question.text)
                found = [text in request for text in question.evidence]
                figures.append((mean(found) if found else recalled, question.held_out))
    form = ".1%" if case.conversations[0].questions[0].evidence else ",.0f"
    held_out = [figure for figure, held in figures if held]
    return f"{mean(figure for figure, _ in figures):{form}}" + (
        f" ({mean(held_out):{form}})" if held_out else ""
    )


def cases(path: Path | None) -> list[Case]:
    # The Chinese set is a quarter as long as a LoCoMo conversation, so it also runs in a quarter of the room.
    chinese = sets.chinese()
    listed = [
        Case("Chinese", [chinese], 1512, 500),
        Case("Chinese, other words", [sets.reworded(chinese, "zh")], 1512, 500),
        Case("Chinese, unrelated: tokens", [sets.unrelated(chinese, "zh")], 4512, 2000),
    ]
    if path:
        locomo = sets.locomo(path)
        listed += [
            Case("LoCoMo", locomo, 4512, 2000),
            Case("English, other words", [sets.reworded(locomo[0], "en")], 4512, 2000),
            Case("English, unrelated: tokens", [sets.unrelated(each, "en") for each in locomo], 4512, 2000),
        ]
    return listed


async def report(path: Path | None, base_url: str) -> None:
    memories = {
        "Ours": partial(ours, base_url=base_url, recall_by_meaning=True),
        "Ours, words alone": partial(ours, base_url=base_url, recall_by_meaning=False),
        "LangChain middleware": partial(langchain, retrieving=False),
        "With its retriever": partial(langchain, retrieving=True),
    }
    print("In brackets: the held-out questions.\n")
    print("| Set | Questions | Window, recall budget |", " | ".join(memories), "|")
    print("|---" * (3 + len(memories)) + "|")
    for case in cases(path):
        asked = sum(len(each.questions) for each in case.conversations)
        figures = [await score(case, memory) for memory in memories.values()]
        print(
            f"| {case.name} | {asked} | {case.window:,}, {case.budget:,} |",
            " | ".join(figures),
            "|",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure evidence recall.")
    parser.add_argument("locomo", nargs="?", type=Path, help="LoCoMo's conversations, as JSON")
    path = parser.parse_args().locomo
    with StandIn() as server:
        asyncio.run(report(path, server.url))


if __name__ == "__main__":
    main()
