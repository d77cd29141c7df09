"""What a long chat spends, beside sending the whole history each time."""

from benchmarks.apps import running
from benchmarks.clients import Caller, connected
from benchmarks.model import SUMMARY_TOKENS, Order
from benchmarks.report import Run, Table
from benchmarks.texts import Writer
from chatbot.settings import Settings
from tests.support.standin_rules import count, count_input

TURNS = 500
ANSWER_TOKENS = 215  # with its marks and its question, a turn is 250


async def measure(run: Run) -> list[Table]:
    table = Table(
        "Spend",
        f"One chat of {TURNS} turns with default settings, as the stand-in bills it. A summary is "
        f"{SUMMARY_TOKENS} tokens. Every question shares a phrase with an earlier message, so recall is "
        "near its most costly. No discount for cached input is taken on either side.",
    )
    writer = Writer()
    said = [{"role": "system", "content": Settings.model_fields["system_prompt"].default}]
    whole = 0
    with running("ours", run.model) as server:
        async with connected(server.url) as site:
            caller = Caller(site)
            for _ in range(TURNS):
                question = Order(ANSWER_TOKENS).ask(writer.question_about(said))
                frame = await caller.api("chat", question)
                said.append({"role": "user", "content": question})
                whole += count_input(said) + count(frame["answer"])
                said.append({"role": "assistant", "content": frame["answer"]})
    calls = run.model.calls()
    billed = sum(call["input_tokens"] + call["output_tokens"] for call in calls)
    summaries = [call for call in calls if call["summary"]]
    figures = {
        "Tokens a turn": round(sum(count(message["content"]) for message in said[1:]) / TURNS),
        "Summaries": len(summaries),
        "Turns with recall": sum(call["recalled"] for call in calls),
        "Tokens for summaries": sum(call["input_tokens"] + call["output_tokens"] for call in summaries),
        "Tokens billed in all": billed,
        "The app's own total": frame["total_tokens"],
        "Tokens with the whole history each time": whole,
    }
    for row, value in figures.items():
        table.put(row, "ours", value)
    table.at_most("At most a third of sending the whole history", billed / whole, 1 / 3)
    return [table]
