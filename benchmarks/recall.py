"""Evidence recall: the share of the messages that a question needs whose text is in the request.

    python -m benchmarks.recall path/to/locomo.json

Each conversation is imported as a session, and each question goes through the real prompt builder. No model
answers, so no summary helps. Without a path, only the model-written Chinese set is measured.
"""

import argparse
import asyncio
import json
import re
import tempfile
import tomllib
import uuid
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from chatbot.records import Message, Visitor
from chatbot.service import Service
from chatbot.settings import load_settings
from tests.support.standin import StandIn

REPLY_TOKENS = 512
DEVELOPED_ON = 2  # the ranking was chosen on LoCoMo's first two conversations
NO_ANSWER = 5  # LoCoMo's category for questions that the conversation does not answer


@dataclass
class Conversation:
    messages: list[Message]
    questions: list[tuple[str, list[str]]]  # each with the full text of its evidence


def locomo(path: Path, names: bool) -> list[Conversation]:
    """The first speaker is the user. Questions name the speakers, so a message may open with its speaker."""
    conversations = []
    for sample in json.loads(path.read_text(encoding="utf-8")):
        talk = sample["conversation"]
        lines = [line for key, part in talk.items() if re.fullmatch(r"session_\d+", key) for line in part]
        messages = [
            Message(
                "user" if line["speaker"] == talk["speaker_a"] else "assistant",
                f"{line['speaker']}: {line['text']}" if names else line["text"],
            )
            for line in lines
        ]
        texts = {line["dia_id"]: line["text"].strip() for line in lines}
        questions = []
        for entry in sample["qa"]:
            labels = re.findall(r"D\d+:\d+", " ".join(entry["evidence"]))
            evidence = [texts[label] for label in labels if label in texts]
            if evidence and entry["category"] != NO_ANSWER:
                questions.append((entry["question"], evidence))
        conversations.append(Conversation(messages, questions))
    return conversations


def chinese() -> list[Conversation]:
    """All parts as one session, asked each part's questions in turn."""
    source = Path(__file__).parent / "data" / "recall-zh.toml"
    parts = tomllib.loads(source.read_text(encoding="utf-8"))["conversations"]
    lines = [line for part in parts for line in part["messages"].splitlines()]

    def quoted(words: str) -> str:
        (line,) = (line for line in lines if words in line)
        return line

    return [
        Conversation(
            [Message("assistant" if n % 2 else "user", line) for n, line in enumerate(lines)],
            [(question, [*map(quoted, quotes)]) for question, *quotes in part["questions"]],
        )
        for part in parts
    ]


async def measure(conversations: list[Conversation], window: int, **settings: object) -> list[list[float]]:
    """Each question's evidence recall, by conversation."""
    with tempfile.TemporaryDirectory() as folder:
        service = Service(
            load_settings(
                provider="dashscope",
                dashscope_api_key="x",
                database_url=f"sqlite:///{folder}/bench.db",
                context_window_tokens=window,
                max_reply_tokens=REPLY_TOKENS,
                **settings,
            )
        )
        try:
            return [await ask(service, conversation, window) for conversation in conversations]
        finally:
            await service.close()


async def ask(service: Service, conversation: Conversation, window: int) -> list[float]:
    session_id = str(uuid.uuid4())
    await service.import_session(
        session_id,
        Visitor("bench"),
        [{"role": message.role, "content": message.content} for message in conversation.messages],
    )
    shares = []
    for question, evidence in conversation.questions:
        prompt = await service.preview(session_id, question)
        if prompt.tokens + REPLY_TOKENS > window:
            raise RuntimeError(f"A prompt of {prompt.tokens} tokens does not fit the window.")
        request = "\n".join(message["content"] for message in prompt.messages)
        shares.append(mean(text in request for text in evidence))
    return shares


def percent(results: list[list[float]]) -> str:
    return f"{mean(share for shares in results for share in shares):.1%}" if results else "-"


async def report(path: Path | None, base_url: str) -> None:
    # The Chinese set is a quarter as long as a LoCoMo conversation, so it also runs in a quarter of the room.
    sets = [("Chinese", chinese(), 1, 4512, 2000), ("Chinese", chinese(), 1, 1512, 500)]
    if path:
        sets[:0] = [
            ("LoCoMo", locomo(path, names=True), DEVELOPED_ON, 4512, 2000),
            ("LoCoMo, no names", locomo(path, names=False), DEVELOPED_ON, 4512, 2000),
        ]
    print("| Set | Questions | Window | Memory | Latest turns only | With recall | Developed on | Held out |")
    print("|---" * 8 + "|")
    for name, conversations, seen, window, budget in sets:
        for memory in ("summary", "window"):
            latest, recalled = [
                await measure(conversations, window, base_url=base_url, memory=memory, recall_tokens=tokens)
                for tokens in (0, budget)
            ]
            figures = map(percent, (latest, recalled, recalled[:seen], recalled[seen:]))
            cells = (name, sum(map(len, recalled)), window, memory, *figures)
            print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure evidence recall.")
    parser.add_argument("locomo", nargs="?", type=Path, help="LoCoMo's conversations, as JSON")
    path = parser.parse_args().locomo
    with StandIn() as server:
        asyncio.run(report(path, server.url))


if __name__ == "__main__":
    main()
