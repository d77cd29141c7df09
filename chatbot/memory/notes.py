"""What a reply keeps of its prompt, for the chat to show: the turns left out, and the passages recalled."""

import re

from chatbot.memory.passages import Recalled
from chatbot.memory.prompt import Prompt
from chatbot.memory.terms import SPACED_WORD, UNSPACED, is_character
from chatbot.records import JsonObject

Span = tuple[int, int]


def prompt_notes(prompt: Prompt, with_passages: bool) -> JsonObject:
    notes: JsonObject = {"left_out": prompt.left_out} if prompt.left_out else {}
    if (recalled := prompt.recalled) and with_passages:
        passages = [
            [each.origin.file or each.origin.turn, each.text, each.origin.id, each.origin.day, spans]
            for each, spans in zip(recalled.passages, _matches(recalled), strict=True)
        ]
        notes["recalled"] = {"tokens": prompt.parts["recalled"], "passages": passages}
    return notes


def _matches(recalled: Recalled) -> list[list[Span]]:
    """For each passage, the words that matched; or the best segment, if it was its meaning that did."""
    from chatbot.memory.index import KeywordIndex

    words = sorted({word for passage in recalled.passages for word in SPACED_WORD.findall(passage.text)})
    index = KeywordIndex()  # so that "camp" marks "camping", as it found it
    index.add(words)
    found = {
        words[row] for term in recalled.terms if not UNSPACED.match(term) for row in index.rows_with(term)
    }
    pairs = [term for term in recalled.terms if UNSPACED.match(term) and not is_character(term)]

    def spans(text: str) -> list[Span]:
        hits = [word.span() for word in SPACED_WORD.finditer(text) if word[0] in found]
        hits += [hit.span() for pair in pairs for hit in re.finditer(pair, text)]
        if not hits and (best := recalled.best.strip()) and (start := text.find(best)) >= 0:
            hits = [(start, start + len(best))]
        joined: list[Span] = []
        for start, end in sorted(hits):
            if joined and start <= joined[-1][1]:
                start = joined.pop()[0]
            joined.append((start, end))
        return joined

    return [spans(passage.text) for passage in recalled.passages]
