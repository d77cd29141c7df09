"""How long a draft takes where the server counts: `python -m benchmarks.server_draft URL`."""

import argparse
import asyncio
import statistics
import tempfile
import time
import uuid

from chatbot.records import Visitor
from chatbot.service import Service
from chatbot.settings import load_settings

TYPED = "Which river is the longest, and how long is it? 中国最长的河流是哪一条？它有多长？"


async def measure(url: str, turns: int, folder: str) -> None:
    service = Service(
        load_settings(provider="openai", base_url=url, database_url=f"sqlite:///{folder}/chat.db")
    )
    session, visitor = str(uuid.uuid4()), Visitor.of("benchmark")
    try:
        await service.refresh_models(60)
        roles = ["user", "assistant"] * turns
        said = [{"role": role, "content": f"{number} {TYPED}"} for number, role in enumerate(roles)]
        await service.import_session(session, visitor, said)
        await service.preview(session, "Hello")
        times, exact = [], 0
        for length in range(1, len(TYPED) + 1):
            began = time.perf_counter()
            draft = await service.draft(session, visitor, TYPED[:length])
            times.append((time.perf_counter() - began) * 1000)
            exact += draft.exact
            await asyncio.sleep(0.12)  # as the page does between keys
    finally:
        await service.close()
    print(f"{draft.tokens:,} tokens: median {statistics.median(times):.1f} ms, most {max(times):.1f} ms")
    print(f"{exact} of {len(times)} drafts were exact at once")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="of llama.cpp or vLLM")
    parser.add_argument("--turns", type=int, default=30)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(options.url, options.turns, folder))


if __name__ == "__main__":
    main()
