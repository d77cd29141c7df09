"""Old chats in and a long chat out, through the page's routes: time, and the server's peak memory."""

import json
import random
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import httpx

from benchmarks.apps import Server, running
from benchmarks.report import Run, Table
from tests.support.old_chats import gpt_line

MESSAGES = 60  # in each old chat
WORDS = "the model 回答 keeps 中文 a long history of every budget and its 价格 🙂".split()  # noqa: SIM905


async def measure(run: Run) -> list[Table]:
    chats, long = (100, 10_000) if run.quick else (2_000, 200_000)
    table = Table(
        "Import and export",
        f"{chats:,} chats of {MESSAGES} messages in ChatGPT's form, then a list of {long:,} messages, "
        "on a private app with SQLite. Memory is the server's highest resident size during each step.",
    )
    with running("ours", run.model) as server, tempfile.TemporaryFile() as file:
        headers = {"X-Session": str(uuid.uuid4()), "X-Visitor": str(uuid.uuid4())}
        with httpx.Client(base_url=server.url, headers=headers, timeout=900, trust_env=False) as http:

            def import_(row: str) -> dict[str, str]:
                file.seek(0)
                with _measured(table, row, server):
                    lines = http.post("/page/import", content=file).raise_for_status().text.splitlines()
                table.put(row, "MB of JSON", file.tell() / 1e6)
                return json.loads(lines[-1])

            def export(row: str, form: str, session: str) -> None:
                asked = {"json": {"form": form}, "headers": {"X-Session": session}}
                with _measured(table, row, server), http.stream("POST", "/page/export", **asked) as response:
                    size = sum(map(len, response.raise_for_status().iter_bytes()))
                table.put(row, "MB of JSON", size / 1e6)

            _write_old_chats(file, chats)
            assert import_("Import old chats")["said"] == f"Chats imported: {chats:,}."
            assert import_("Import them again")["said"] == f"Chats that were here already: {chats:,}."
            export("Export all", "all", headers["X-Session"])
            file.seek(0)
            file.truncate()
            said = [{"role": ("user", "assistant")[n % 2], "content": f"{n:<170}"} for n in range(long)]
            file.write(json.dumps(said).encode())
            export("Export a long chat", "json", import_("Import a long chat")["session"])
    table.at_most("Old chats import within a minute", table.get("Import old chats", "Seconds"), 60)
    table.at_most("And within 1 GB", table.get("Import old chats", "Peak MB"), 1_000)
    return [table]


def _write_old_chats(file: IO[bytes], count: int) -> None:
    rng = random.Random(1)
    for number in range(count):
        texts = [" ".join(rng.choices(WORDS, k=260)) for _ in range(MESSAGES)]
        file.write(b"," if number else b"[")
        file.write(json.dumps(gpt_line(f"Chat {number}", *texts), ensure_ascii=False).encode())
    file.write(b"]")


@contextmanager
def _measured(table: Table, row: str, server: Server) -> Iterator[None]:
    sizes, done = [server.megabytes], threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            sizes.append(server.megabytes)

    threading.Thread(target=watch, daemon=True).start()
    began = time.monotonic()
    try:
        yield
    finally:
        done.set()
    table.put(row, "Seconds", time.monotonic() - began)
    table.put(row, "MB before", sizes[0])
    table.put(row, "Peak MB", max(sizes))
