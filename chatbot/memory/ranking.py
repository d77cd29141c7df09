"""How well each segment matches a question, and how much the best match is worth recalling."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log

import numpy as np
from numpy.typing import NDArray

from chatbot.memory.index import KeywordIndex
from chatbot.memory.terms import UNSPACED, is_character

Scores = NDArray[np.float32]

LENGTH_EFFECT = 0.3  # BM25's b
WORDS = 0.55  # their greatest share of a score; meaning has the rest
# An answer often shares no word with the question, but stands next to a segment that does.
# A match lends a share of its score to segments on either side, halved for each stretch of text between.
NEIGHBOURS = 4
SHARE = 0.3
HALVING_BULK = 200
FAINTEST = 0.02  # of the best score; less is not recalled
ENDS_ASKING = 0.8  # a segment that ends in a question looks like one, and tells less
# The evidence at which recall starts, and at which it is worth the whole budget.
BY_WORDS = 0.25, 0.75
BY_BOTH = 0.37, 0.62
OWN_WORDS = 1.5  # a question about the user is mostly answered by the user's own messages
NAMED_MONTH = 3  # and one that names a month, by what was said in it


@dataclass(frozen=True, slots=True)
class WordMatch:
    scores: Scores
    coverage: float  # the most of the question's terms that one segment holds, weighted by rarity
    known: float  # the share of its words that occur at all; of two pairs of characters, one is a word


def match_words(
    index: KeywordIndex, terms: Sequence[str], sizes: Scores, allowed: NDArray[np.bool_]
) -> WordMatch:
    """BM25 over the allowed segments. They are short, so a term counts once in each."""
    held = np.zeros(len(index), np.float32)
    end = len(allowed)
    whole = 0.0
    for term in terms:
        rows = index.rows_with(term)
        # The 20 stands for text not seen, so that in a short chat a word is not common for occurring once.
        rarity = log(1 + (len(index) + 20 - len(rows)) / (len(rows) + 1))
        held[rows] += rarity
        # Most pairs of Chinese characters straddle two words, so one that occurs nowhere says little.
        whole += rarity if len(rows) or is_character(term) or not UNSPACED.match(term) else rarity / 3
    held = held[:end] * allowed
    coverage = float(held.max()) / whole if whole else 0.0
    length = 1 - LENGTH_EFFECT + LENGTH_EFFECT * sizes[:end] / sizes.mean()
    words = [term for term in terms if not is_character(term)]
    known = sum(1 + bool(UNSPACED.match(word)) for word in words if len(index.rows_with(word)))
    return WordMatch(held / (1 + 1.2 * length), coverage, min(1, known / max(1, len(words))))


def blend(words: WordMatch, meaning: Scores | None, has_vector: NDArray[np.bool_]) -> Scores:
    """Squared, so that one strong match outweighs a crowd of weak ones."""
    by_words = _relative(words.scores)
    if meaning is None:
        return by_words**2
    # Words stand in for a missing vector, or whatever has one would outrank an exact match that has none.
    by_meaning = np.where(has_vector, _relative(meaning), by_words * words.coverage)
    share = WORDS if words.known else WORDS / 3  # single characters also match by chance
    return share * by_words**2 + (1 - share) * by_meaning**2


def with_neighbours(scores: Scores, sizes: Scores) -> Scores:
    half_fade = np.exp2(sizes[: len(scores)] / (-2 * HALVING_BULK))
    total = scores.copy()
    for way in (1, -1):
        lent, fade, into = SHARE * scores[::way], half_fade[::way], total[::way]
        for step in range(1, NEIGHBOURS + 1):
            lent = lent[:-1] * fade[step:]  # measured to a segment's middle
            into[step:] += lent
            lent = lent * fade[step:]
    return total


def strength(words: WordMatch, cosine: float | None, looks_back: bool) -> float:
    """Below 0, nothing is worth recalling; at 0, the best passage; from 1, the whole budget."""
    if cosine is None:
        evidence, (least, full) = words.coverage + 0.4 * words.known + 0.35 * looks_back, BY_WORDS
    else:
        evidence, (least, full) = cosine + 0.4 * words.coverage + 0.15 * looks_back, BY_BOTH
    # A short fact asked for in other words can rank first on very little.
    return max(evidence - least, 0 if looks_back else -1) / (full - least)


def _relative(scores: Scores) -> Scores:
    return (scores / max(float(scores.max()), 1e-9)).clip(0).astype(np.float32)
