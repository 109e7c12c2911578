"""Image files of any common format and mode as bytes, channels first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps

from lowbit_bench.errors import LowbitError

# Pillow opens more, but some of the rest (EPS) start other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".pbm", ".pgm", ".ppm", ".tif", ".tiff",
    ".webp",
)  # fmt: skip


def survey(files: Sequence[str]) -> tuple[Counter[tuple[int, int]], str]:
    """How often each (height, width) occurs, and the mode that holds all the images."""
    sizes: Counter[tuple[int, int]] = Counter()
    modes = set()
    for file in files:
        with opened(file) as image:
            sideways = (
                "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
            )
            sizes[image.size if sideways else image.size[::-1]] += 1
            modes.add(natural_mode(image))
    return sizes, "L" if modes == {"L"} else "RGB"


def decode(file: str, mode: str, size: tuple[int, int]) -> np.ndarray:
    with opened(file) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return to_array(image, mode, size)


def natural_mode(image: Image.Image) -> str:
    return "L" if image.mode in ("1", "L", "LA", "F") or image.mode.startswith("I") else "RGB"


def to_array(image: Image.Image, mode: str, size: tuple[int, int]) -> np.ndarray:
    """The image as a viewer shows it, stretched to `size` (height, width)."""
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() >= 2**16:
            raise ValueError("it has 32-bit pixels; load such data with lb.data.arrays")
        image = Image.fromarray((values >> 8).astype(np.uint8))
    if image.has_transparency_data:  # the colour under a transparent pixel is arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != mode:
        image = image.convert(mode)
    if image.size != size[::-1]:
        image = image.resize(size[::-1], Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


@contextmanager
def opened(file: str) -> Iterator[Image.Image]:
    try:
        with Image.open(file, formats=_FORMATS) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise LowbitError(f"{file} cannot be read as an image: {error}") from None
