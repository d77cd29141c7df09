"""The conversations and questions that recall is measured on."""

import json
import re
import tomllib
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

DATA = Path(__file__).parent / "data"
NO_ANSWER = 5  # LoCoMo's category for questions that the conversation does not answer
CHINESE_START = datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp()
MESSAGES_A_DAY = 20
DEVELOPED_ON = 2  # of LoCoMo's conversations; and the first of the Chinese set's


@dataclass
class Question:
    text: str
    evidence: list[str]  # the full text of each message that it needs
    held_out: bool


@dataclass
class Conversation:
    messages: list[dict]  # as they are imported
    questions: list[Question]


def locomo(path: Path) -> list[Conversation]:
    """The first speaker is the user. Questions name the speakers, so each message opens with its speaker."""
    conversations = []
    for sample in json.loads(path.read_text(encoding="utf-8")):
        talk = sample["conversation"]
        lines = [
            (line, datetime.strptime(talk[f"{key}_date_time"], "%I:%M %p on %d %B, %Y"))
            for key, part in talk.items()
            if re.fullmatch(r"session_\d+", key)
            for line in part
        ]
        messages = [
            {
                "role": "user" if line["speaker"] == talk["speaker_a"] else "assistant",
                "content": f"{line['speaker']}: {line['text']}",
                "timestamp": moment.replace(tzinfo=UTC).timestamp(),
            }
            for line, moment in lines
        ]
        texts = {line["dia_id"]: line["text"].strip() for line, _ in lines}
        questions = []
        for entry in sample["qa"]:
            labels = re.findall(r"D\d+:\d+", " ".join(entry["evidence"]))
            evidence = [texts[label] for label in labels if label in texts]
            if evidence and entry["category"] != NO_ANSWER:
                questions.append(Question(entry["question"], evidence, len(conversations) >= DEVELOPED_ON))
        conversations.append(Conversation(messages, questions))
    return conversations


def chinese() -> Conversation:
    """All parts as one session. It has no dates, so it is given some."""
    parts = _read("recall-zh.toml")["conversations"]
    lines = [line for part in parts for line in part["messages"].splitlines()]
    messages = [
        {
            "role": "assistant" if n % 2 else "user",
            "content": line,
            "timestamp": CHINESE_START + n // MESSAGES_A_DAY * 86_400,
        }
        for n, line in enumerate(lines)
    ]

    def quoted(words: str) -> str:
        (line,) = (line for line in lines if words in line)
        return line

    questions = [
        Question(question, [*map(quoted, quotes)], held_out=number > 0)
        for number, part in enumerate(parts)
        for question, *quotes in part["questions"]
    ]
    return Conversation(messages, questions)


def reworded(host: Conversation, language: str) -> Conversation:
    """The facts are spread over the first half of the conversation."""
    messages, questions = list(host.messages), []
    facts = _read("reworded.toml")[language]
    for number, (fact, question) in enumerate(facts):
        place = number * len(messages) // (2 * len(facts))
        messages.insert(place, messages[place] | {"role": "user", "content": fact})
        questions.append(Question(question, [fact], held_out=number % 2 == 1))
    return Conversation(messages, questions)


def unrelated(host: Conversation, language: str) -> Conversation:
    asked = enumerate(_read("unrelated.toml")[language])
    return Conversation(host.messages, [Question(text, [], held_out=n % 2 == 1) for n, text in asked])


def _read(name: str) -> dict:
    return tomllib.loads((DATA / name).read_text(encoding="utf-8"))
