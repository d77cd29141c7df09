"""What images add to a prompt. This is Qwen3-VL's rule; other models differ, so the count is an estimate."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

PATCH = 32  # pixels on each side of one token
_FEWEST_PATCHES = 4
_MARKERS = 2  # one token opens an image and one closes it
CEILING = 10_000  # for one image under another rule; 16 by 16 pixels to a token would give 8,200
_FOLLOWS_RULE = re.compile(r"qwen-?3", re.IGNORECASE)


def image_tokens(images: Iterable[Mapping[str, Any]] | None) -> int:
    return sum(
        max(_FEWEST_PATCHES, _patches(image["width"]) * _patches(image["height"])) + _MARKERS
        for image in images or ()
    )


def image_margin(model: str, count: int) -> int:
    """What to reserve beyond their count, for images that no bill has measured."""
    return 0 if _FOLLOWS_RULE.search(model) else count * CEILING


def _patches(pixels: int) -> int:
    return max(1, round(pixels / PATCH))
