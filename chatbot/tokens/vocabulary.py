"""Text to a token count. A tokenizer only ever sees one short block, so no text is slow or makes it panic."""

import hashlib
import re
import threading
import unicodedata
from binascii import a2b_base64
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

BUNDLED = "qwen-151k"
QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# How a GGUF file's vocabulary splits text, by the name that the file gives. Most others are close to Qwen's.
GGUF_PATTERNS = {
    "smollm": r"\p{N}|'(?:s|t|re|ve|m|ll|d)| ?\p{L}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    **dict.fromkeys(
        ["llama-bpe", "gpt-4o", "deepseek-v3"], QWEN_PATTERN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
    ),
}
# The bundled file lacks the tags that Qwen 2.5 and 3 added; each is one token.
QWEN_SPECIALS = (
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
    *("<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"),
)

# No token runs on from a letter or digit into one of these, so a cut there leaves the count as it was.
WORD_END = re.compile(r'[^\W_](?=[ \t\r\n,.;"，。、；：！？])')
MIN_BLOCK = 256
MAX_BLOCK = 16_384  # a run with no word end is cut here, which can move the count by a token or two


def blocks(text: str) -> Iterator[str]:
    """Cut text up. More text only ever changes the last block, so a stream is cut just as the whole is."""
    start = 0
    while start < len(text):
        word_end = WORD_END.search(text, start + MIN_BLOCK, start + MAX_BLOCK)
        end = word_end.end() if word_end else start + MAX_BLOCK
        yield text[start:end]
        start = end


@dataclass(frozen=True)
class Vocabulary:
    name: str  # changes whenever its counts could
    measure: Callable[[str], int]

    def count(self, text: str) -> int:
        return sum(self.block(block, first=not index) for index, block in enumerate(blocks(text)))

    def block(self, block: str, first: bool) -> int:
        # SentencePiece marks the start of a text, so a later block is counted as following a word.
        return self.measure(block) if first else self.measure("a" + block) - self._word

    @cached_property
    def _word(self) -> int:
        return self.measure("a")


_loading = threading.Lock()


def bundled() -> Vocabulary:
    """Qwen's 151k vocabulary, which is always at hand and stands in for any other."""
    with _loading:
        return _bundled()


@cache
def _bundled() -> Vocabulary:
    # Found, not imported: the package itself is slow to load and is not needed.
    package = find_spec("dashscope")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("dashscope, which holds the Qwen vocabulary, is not installed")
    file = Path(package.origin).parent / "legacy_1x" / "tokenizers" / "qwen.tiktoken"
    return from_ranks(BUNDLED, file, QWEN_PATTERN, QWEN_SPECIALS)


def from_ranks(name: str, file: Path, pattern: str, specials: Sequence[str]) -> Vocabulary:
    """A Qwen vocabulary in tiktoken's file form."""
    import tiktoken

    with file.open("rb") as lines:
        ranks = {a2b_base64(token): int(rank) for token, rank in map(bytes.split, lines)}
    special_ids = {token: rank for rank, token in enumerate(specials, len(ranks))}
    encoding = tiktoken.Encoding(name, pat_str=pattern, mergeable_ranks=ranks, special_tokens=special_ids)
    ranks.clear()  # tiktoken has its own copy
    allowed = set(specials)

    def measure(text: str) -> int:
        text = unicodedata.normalize("NFC", text)
        return len(encoding.encode(text, allowed_special=allowed, disallowed_special=()))

    return Vocabulary(name, measure)


def from_openai(name: str) -> Vocabulary:
    """One of tiktoken's vocabularies, downloaded unless it is in tiktoken's cache."""
    import tiktoken
    from tiktoken_ext.openai_public import ENCODING_CONSTRUCTORS

    # get_encoding would hold one lock for every vocabulary through a download that has no time-out.
    definition = ENCODING_CONSTRUCTORS[name]()
    encoding = tiktoken.Encoding(**definition)
    definition["mergeable_ranks"].clear()
    return Vocabulary(name, lambda text: len(encoding.encode_ordinary(text)))


def from_gguf(metadata: dict[str, Any]) -> Vocabulary | None:
    """The byte-pair vocabulary in a GGUF file's metadata. None for another kind, such as SentencePiece."""
    import tiktoken

    merges = metadata.get("tokenizer.ggml.merges")
    if metadata.get("tokenizer.ggml.model") != "gpt2" or not merges:
        return None
    # Merges spell a printable byte as itself, and the others as the characters from U+0100 on.
    unprintable = [*range(33), *range(127, 161), 173]
    to_byte = {256 + index: byte for index, byte in enumerate(unprintable)} | {ord(" "): None}
    ranks = {bytes([byte]): byte for byte in range(256)}
    for merge in merges:
        ranks.setdefault(merge.translate(to_byte).encode("latin-1"), len(ranks))
    pattern = GGUF_PATTERNS.get(metadata.get("tokenizer.ggml.pre", ""), QWEN_PATTERN)
    name = hashlib.sha256("\n".join([pattern, *merges]).encode()).hexdigest()
    encoding = tiktoken.Encoding(name, pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    ranks.clear()
    return Vocabulary(name, lambda text: len(encoding.encode_ordinary(text)))


def from_tokenizer_file(file: Path) -> Vocabulary:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(file).compile()

    def measure(text: str) -> int:
        text = text.encode(errors="replace").decode()  # half of a surrogate pair would raise
        return len(tokenizer.encode(text, add_special_tokens=False, padding=None, truncation=None))

    with file.open("rb") as content:
        return Vocabulary(hashlib.file_digest(content, "sha256").hexdigest(), measure)
