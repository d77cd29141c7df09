"""The segments' vectors in memory, and their likeness to a question."""

import numpy as np
from numpy.typing import NDArray

from chatbot.memory.ranking import Scores

WIDTH = 384
PRIOR = 10  # with few segments, their mean is mostly their subject, and is taken out only in part
MOST_ROWS = 60_000  # 92 MB, some 20,000 turns; older segments are found by their words
STEP_ROWS = 5_000  # let go at a time


class Vectors:
    """A row for each of the newest segments, all zero until it is made. Not for two threads at once."""

    def __init__(self) -> None:
        self.share = 1.0  # of the rows that are made
        self._first = 0  # the segment in the first row
        self._rows = np.zeros((0, WIDTH), np.float32)
        self._made = np.zeros(0, bool)
        self._centre: tuple[Scores, Scores] | None = None

    @property
    def bytes(self) -> int:
        return self._rows.nbytes

    def missing(self) -> NDArray[np.intp]:
        return np.flatnonzero(~self._made) + self._first

    def made(self, end: int) -> NDArray[np.bool_]:
        """Which of the segments before `end` have theirs."""
        return np.pad(self._made, (self._first, 0))[:end]

    def covers(self, end: int) -> bool:
        """Whether all the segments before `end` have theirs."""
        return not self._first and bool(self._made[:end].all())

    def resize(self, segments: int) -> None:
        first = max(0, segments - MOST_ROWS + STEP_ROWS) // STEP_ROWS * STEP_ROWS
        rows = segments - first
        kept = min(rows, len(self._made)) if first == self._first else 0
        self._rows[kept : len(self._made)] = 0
        self._first, self._made = first, np.pad(self._made[:kept], (0, rows - kept))
        self._changed()

    def put(self, segments: list[int], vectors: NDArray[np.int8]) -> None:
        rows = np.array(segments, np.intp) - self._first
        held = rows >= 0
        self._reserve()
        self._rows[rows[held]] = unit(vectors.reshape(-1, WIDTH)[held])
        self._made[rows[held]] = True
        self._changed()

    def cosines(self, question: Scores, end: int) -> Scores | None:
        """For the segments before `end`, or None if none of them is made.

        All of one chat's vectors lean the same way, for its language and manner. Measured from their mean,
        what is left is each one's subject.
        """
        rows = max(0, end - self._first)
        made = self._made[:rows]
        if not made.any():
            return None
        mean, lengths = self._centre = self._centre or self._find_centre()
        question = unit(question - mean)
        # einsum keeps to one thread, where a product would wake all of BLAS's.
        cosines = (np.einsum("ij,j", self._rows[:rows], question) - mean @ question) / lengths[:rows]
        return np.pad(made * cosines, (self._first, 0))

    def _changed(self) -> None:
        self._centre, self.share = None, float(self._made.mean()) if len(self._made) else 1.0

    def _find_centre(self) -> tuple[Scores, Scores]:
        self._reserve()
        rows = self._rows[: len(self._made)]
        mean = rows.sum(0) / np.float32(self._made.sum() + PRIOR)
        along = np.einsum("ij,j", rows, mean)
        return mean, np.sqrt(1 - 2 * along + mean @ mean)

    def _reserve(self) -> None:
        if (short := len(self._made) - len(self._rows)) > 0:
            self._rows = np.pad(self._rows, ((0, short + len(self._made) // 16), (0, 0)))


def unit(vectors: NDArray[np.int8] | Scores) -> Scores:
    floats = vectors.astype(np.float32)
    return floats / np.maximum(np.linalg.norm(floats, axis=-1, keepdims=True), 1e-9)
