"""The built-in model's files: fetched once, only those needed, and found again without a network."""

import errno
import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id
from tqdm import tqdm

from chatbot.errors import ChatError

log = logging.getLogger(__name__)

REQUIRED = ("config.json", "tokenizer.json")
INDEX = "model.safetensors.index.json"
OPTIONAL = ("tokenizer_config.json", "generation_config.json", "chat_template.jinja", INDEX)
REFUSED = (401, 403, 404, 410, 451)
DISK = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)
LISTING_SECONDS = 15

Progress = Callable[[int, int], None]  # bytes done, and bytes in all


def fetch(source: str, progress: Progress) -> Path:
    """The folder of a model, downloaded unless it is on disk."""
    return on_disk(source) or _download(source, progress)


def on_disk(source: str) -> Path | None:
    folder = Path(source).expanduser()
    if not folder.is_dir():
        try:
            validate_repo_id(source)
        except HFValidationError:
            raise ChatError("models.not_a_model", model=folder.name) from None
        config = try_to_load_from_cache(source, "config.json")
        return Path(config).parent if isinstance(config, str) and _complete(Path(config).parent) else None
    if not _complete(folder):
        raise ChatError("models.not_a_model", model=folder.name)
    return folder.resolve()


def hidden_bar(progress: Progress) -> type[tqdm]:
    """For the hub's `tqdm_class`: it draws nothing, and reports on one file. An unknown size is 0."""

    class Bar(tqdm):
        def __init__(self, **options: Any) -> None:
            super().__init__(disable=True, initial=options.get("initial", 0), total=options.get("total"))

        def update(self, n: float | None = 1) -> None:
            self.n += int(n or 0)
            progress(self.n, self.total or 0)

    return Bar


def _complete(folder: Path) -> bool:
    weights = ["model.safetensors"]
    if (folder / INDEX).is_file():
        weights = json.loads((folder / INDEX).read_bytes())["weight_map"].values()
    return all((folder / name).is_file() for name in {*REQUIRED, *weights})


def _download(name: str, progress: Progress) -> Path:
    try:
        return _download_files(name, progress)
    except ChatError:
        raise
    except Exception as error:
        log.warning("Could not download %s: %s: %s", name, type(error).__name__, error)
        # The hub's client wraps a refused file in an error about its cache.
        answer = error if isinstance(error, HfHubHTTPError) else error.__cause__
        if isinstance(answer, HfHubHTTPError) and answer.response.status_code in REFUSED:
            raise ChatError("models.hub_refused", model=name) from None
        entry = "disk" if getattr(error, "errno", None) in DISK else "hub_unreachable"
        raise ChatError(f"models.{entry}", model=name) from None


def _download_files(name: str, progress: Progress) -> Path:
    hub = HfApi()
    listing = hub.model_info(name, files_metadata=True, timeout=LISTING_SECONDS).siblings or []
    sizes = {file.rfilename: file.size or 0 for file in listing}
    weights = [f for f in sizes if f.startswith("model") and f.endswith(".safetensors") and "/" not in f]
    if not weights or not sizes.keys() >= set(REQUIRED):
        raise ChatError("models.not_a_model", model=name)
    # Weights come last, so a folder that has them has everything.
    files = [file for file in (*REQUIRED, *OPTIONAL, *weights) if file in sizes]
    for file in files:  # some mirrors list no sizes
        sizes[file] = sizes[file] or get_hf_file_metadata(hf_hub_url(name, file)).size or 0
    total, done = sum(sizes[file] for file in files), 0

    def show(count: int) -> None:
        count = min(count, total)
        bar.update(count - bar.n)
        progress(count, total)

    file_bar = hidden_bar(lambda count, _: show(done + count))
    # File by file: `snapshot_download` uses a thread pool, which Ctrl-C would have to wait for.
    with tqdm(desc=f"Downloading {name}", total=total, unit="B", unit_scale=True, mininterval=1) as bar:
        show(0)
        for file in files:
            path = hub.hf_hub_download(name, file, tqdm_class=file_bar)
            done += sizes[file]
            show(done)
    return Path(path).parent
