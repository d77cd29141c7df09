"""Where vocabularies come from. `on_disk` never touches the network; `fetch` may, and may stall."""

import hashlib
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from chatbot.tokens.vocabulary import BUNDLED, Vocabulary, bundled, from_openai, from_tokenizer_file

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
OPENAI_URL = "https://openaipublic.blob.core.windows.net/encodings/{}.tiktoken"
OPENAI_DIGESTS = {
    "cl100k_base": "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
    "o200k_base": "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
}
TOKENIZER, CONFIG, TEMPLATE = "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"


class LoadedVocabulary(NamedTuple):
    vocabulary: Vocabulary
    folder: Path | None = None  # where its chat template would be


def is_source(source: str) -> bool:
    return source == BUNDLED or is_remote(source) or _is_folder(source)


def is_remote(source: str) -> bool:
    return source in OPENAI_DIGESTS or (bool(HUB_NAME.fullmatch(source)) and not _is_folder(source))


def on_disk(source: str) -> LoadedVocabulary | None:
    """None when it has to be fetched."""
    if source == BUNDLED:
        return LoadedVocabulary(bundled())
    if source in OPENAI_DIGESTS:
        return LoadedVocabulary(from_openai(source)) if _in_tiktoken_cache(source) else None
    if not is_remote(source):
        return in_folder(Path(source).expanduser())

    from huggingface_hub import try_to_load_from_cache

    tokenizer = try_to_load_from_cache(source, TOKENIZER)
    if isinstance(tokenizer, str) and try_to_load_from_cache(source, CONFIG) is not None:
        return in_folder(Path(tokenizer).parent)
    return None


def fetch(source: str) -> LoadedVocabulary:
    if source in OPENAI_DIGESTS:
        return LoadedVocabulary(from_openai(source))

    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    # The tokenizer comes last, so that finding it on disk means that nothing else is missing.
    for optional in (CONFIG, TEMPLATE):
        with suppress(EntryNotFoundError):  # a mirror may refuse a missing file, where the hub says 404
            hf_hub_download(source, optional)
    return in_folder(Path(hf_hub_download(source, TOKENIZER)).parent)


def in_folder(folder: Path) -> LoadedVocabulary:
    return LoadedVocabulary(from_tokenizer_file(folder / TOKENIZER), folder)


def _is_folder(source: str) -> bool:
    return (Path(source).expanduser() / TOKENIZER).is_file()


def _in_tiktoken_cache(name: str) -> bool:
    """tiktoken has no offline mode: it downloads whatever is missing from its cache, or damaged there."""
    default = os.environ.get("DATA_GYM_CACHE_DIR", os.path.join(tempfile.gettempdir(), "data-gym-cache"))
    folder = os.environ.get("TIKTOKEN_CACHE_DIR", default)
    file = Path(folder, hashlib.sha1(OPENAI_URL.format(name).encode()).hexdigest())
    return file.is_file() and hashlib.sha256(file.read_bytes()).hexdigest() == OPENAI_DIGESTS[name]
