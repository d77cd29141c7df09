"""What images add to a prompt. This is Qwen3-VL's rule; other models differ, so the count is an estimate."""

from collections.abc import Iterable, Mapping
from typing import Any

PATCH = 32  # pixels on each side of one token
_FEWEST_PATCHES = 4
_MARKERS = 2  # one token opens an image and one closes it


def image_tokens(images: Iterable[Mapping[str, Any]] | None) -> int:
    return sum(
        max(_FEWEST_PATCHES, _patches(image["width"]) * _patches(image["height"])) + _MARKERS
        for image in images or ()
    )


def _patches(pixels: int) -> int:
    return max(1, round(pixels / PATCH))
