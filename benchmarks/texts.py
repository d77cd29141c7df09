"""Seeded text that is as varied as prose: Qwen's own one-token words, drawn by Zipf's law."""

import random
import re
from functools import cache
from itertools import accumulate

from tests.support.standin_rules import vocabulary

PARAGRAPH_TOKENS = 50


@cache
def _words(chinese: bool) -> tuple[list[str], list[float]]:
    """A tokenizer numbers its words roughly from common to rare."""
    shape = re.compile("[一-鿿]{1,3}" if chinese else " [a-z]{2,}")
    decode = vocabulary().decode
    words = [word for number in range(256, 120_000) if shape.fullmatch(word := decode([number]))]
    return words, list(accumulate(1 / rank for rank in range(3, len(words) + 3)))


class Writer:
    def __init__(self, seed: int = 0, chinese: bool = False) -> None:
        self._random = random.Random(seed)
        self._words, self._weights = _words(chinese)

    def words(self, count: int) -> list[str]:
        return self._random.choices(self._words, cum_weights=self._weights, k=count)

    def line(self, tokens: int) -> str:
        return "".join(self.words(tokens)).strip()

    def prose(self, tokens: int) -> list[str]:
        """Paragraphs, a token to a chunk."""
        chunks = self.words(tokens)
        for index in range(PARAGRAPH_TOKENS, tokens - 1, PARAGRAPH_TOKENS):
            chunks[index] = ".\n\n"
        return chunks

    def code(self, tokens: int) -> list[str]:
        """Fenced blocks of forty lines with a sentence between them, about a token to a chunk."""
        chunks: list[str] = []
        while len(chunks) < tokens:
            chunks += [*self.words(12), ":\n\n", "```", "python", "\n"]
            for _ in range(10):
                name, first, second, call = self.words(4)
                chunks += ["def", name, "(", first.strip(), ",", second, "):\n"]
                chunks += ["   ", " if", first, " <", " ", "3", ":\n"]
                chunks += ["       ", " return", call, '("', second.strip(), '")\n']
                chunks += ["   ", " return", second, " ", " #", *self.words(4), "\n\n"]
            chunks += ["```", "\n\n"]
        return chunks

    def answer(self) -> str:
        """Four paragraphs of Markdown."""
        line = self.line
        return (
            f"**{line(3)}** {line(50)}.\n\n{line(25)} `{line(1)}` {line(25)}.\n\n"
            f"- {line(15)}\n- {line(15)}\n- {line(15)}\n\n{line(45)} *{line(2)}*."
        )

    def history(self, turns: int) -> list[dict[str, str]]:
        """Turns of about 240 tokens. The last answer ends in `end_mark(turns)`."""
        said = []
        for _ in range(turns):
            said.append({"role": "user", "content": f"{self.line(15)}?"})
            said.append({"role": "assistant", "content": self.answer()})
        if said:
            said[-1]["content"] += f" {end_mark(turns)}"
        return said

    def question_about(self, said: list[dict[str, str]]) -> str:
        """Shares a phrase with an earlier message, so that recall has something to find."""
        content = self._random.choice(said)["content"]
        start = self._random.randrange(max(1, len(content) - 40))
        phrase = " ".join(re.findall(r"\w+", content[start : start + 40]))
        return f"{self.line(6)} {phrase}?"


def end_mark(turns: int) -> str:
    return f"END{turns}Z"
