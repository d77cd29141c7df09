"""An image as it is sent: upright, opaque, scaled down, and with nothing but its pixels."""

import io
import math
from hashlib import sha256

from PIL import Image, ImageOps

from chatbot.files.readers.reading import DETAIL_PIXELS, MAX_PIXELS, Reading, Unreadable

LONGEST_SIDE = 4_096
SHORTEST_SIDE = 32  # servers refuse tiny images and thin strips, so these get a margin
MAX_PNG_BYTES = 1_000_000

Image.MAX_IMAGE_PIXELS = None  # `read` has a lower limit of its own


def read(data: bytes, detail: str) -> Reading:
    opened = Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "WEBP"))  # reads only the header
    if opened.width * opened.height > MAX_PIXELS:
        raise Unreadable("too_many_pixels")
    by_area = math.sqrt(DETAIL_PIXELS[detail] / (opened.width * opened.height))
    scale = min(1, by_area, LONGEST_SIDE / max(opened.size))
    size = max(1, int(opened.width * scale)), max(1, int(opened.height * scale))
    opened.draft(None, size)
    ImageOps.exif_transpose(opened, in_place=True)
    size = (max(size), min(size)) if opened.width > opened.height else (min(size), max(size))
    pixels = opened.point(lambda value: value / 257) if opened.mode.startswith("I") else opened  # 16 bits
    scaled = pixels.convert("RGBA").resize(size, Image.Resampling.LANCZOS)

    # A new image has none of the old one's metadata.
    canvas = Image.new("RGB", (max(size[0], SHORTEST_SIDE), max(size[1], SHORTEST_SIDE)), "white")
    canvas.paste(scaled, mask=scaled)
    sent = _saved(canvas, "PNG") if opened.format == "PNG" else b""  # keeps a screenshot's text sharp
    if not 0 < len(sent) <= MAX_PNG_BYTES:
        sent = _saved(canvas, "JPEG")
    image = {"key": sha256(sent).hexdigest()[:32], "width": canvas.width, "height": canvas.height}
    return Reading(notes={"image": image, "detail": detail}, data=sent)


def _saved(image: Image.Image, form: str) -> bytes:
    image.save(out := io.BytesIO(), form, quality=88)
    return out.getvalue()
