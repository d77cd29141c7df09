"""The sentence encoder: fetched from the hub once, converted to 8 bits, and run on the CPU by CTranslate2."""

import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock
from huggingface_hub import cached_assets_path, hf_hub_download
from numpy.typing import NDArray

from chatbot.models.download import hidden_bar

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
PIECES = "sentencepiece.bpe.model"
MAX_PIECES = 190  # a whole segment
SCALE = 127


class Encoder:
    """Safe to call from two threads at once, so a question does not wait behind a batch."""

    def __init__(self, folder: Path) -> None:
        from ctranslate2 import Encoder as Engine
        from sentencepiece import SentencePieceProcessor

        self._engine = Engine(str(folder), inter_threads=2, intra_threads=1)
        self._pieces = SentencePieceProcessor(str(folder / PIECES))

    def encode(self, texts: Sequence[str]) -> NDArray[np.int8]:
        """One vector for each text, at one byte a number. Only its direction means anything."""
        # One at a time: a padded batch is slower on a CPU, and the engine would keep its 300 MB of buffers.
        states = (self._engine.forward_batch([self._ids(text)]).last_hidden_state for text in texts)
        means = np.stack([np.asarray(state)[0].mean(0) for state in states])
        return np.rint(means * SCALE / np.abs(means).max(1, keepdims=True)).astype(np.int8)

    def _ids(self, text: str) -> list[int]:
        # XLM-R numbers SentencePiece's pieces one higher, after its own start (0), end (2) and unknown (3).
        pieces = self._pieces.encode(text.encode(errors="replace").decode())[:MAX_PIECES]
        return [0, *(piece + 1 if piece else 3 for piece in pieces), 2]


def load(progress: Callable[[float], None]) -> Encoder:
    """Blocks. `progress` is told what share has been downloaded. After the first time it needs no network."""
    home = cached_assets_path("metered-chat", MODEL)
    folder = home / "int8"
    with FileLock(home / "lock"):
        if not folder.is_dir():
            built = home / "unfinished"
            built.mkdir(exist_ok=True)
            shutil.copyfile(hf_hub_download(MODEL, PIECES), built / PIECES)
            bar = hidden_bar(lambda done, total: progress(done / total if total else 0.0))
            weights = hf_hub_download(MODEL, "model.safetensors", tqdm_class=bar)
            progress(1.0)
            # In a process of its own, which gives back the memory that converting takes.
            script = Path(__file__).with_name("encoder_conversion.py")
            subprocess.run([sys.executable, "-P", script, weights, built], check=True, capture_output=True)
            built.rename(folder)
    return Encoder(folder)
