"""Bringing an image to its size, as its processor would. Where the model's input has a fixed size, that wins."""

from typing import TYPE_CHECKING

import numpy as np

from ...model.constants import Array
from .processors import Processor, Size

if TYPE_CHECKING:
    from PIL.Image import Image

Sides = tuple[int, int]
"""The height and the width."""
USUAL = (224, 224)
WARPED_FROM = 384
"""From this size on, ConvNeXt stretches an image and does not crop it."""


def sized(image: "Image", processor: Processor, fixed: Sides | None, shorter: int | None) -> Array:
    """As [height, width, channels]. `shorter` is the user's length for the shorter side, before a crop.

    For SAM the result may be smaller than `canvas` says, since that pads only after normalizing.
    """
    size = _sides(processor.size)
    crop = _sides(processor.crop_size) if processor.do_center_crop else None
    if shorter:
        return _cropped(_resized(image, _with_shorter_side(image, shorter), processor), fixed or crop or size or USUAL)
    match processor.name:
        case "Donut":
            return _letterboxed(image, processor, fixed)
        case "Sam":
            return _resized(image, _within(image, canvas(processor, fixed) or USUAL), processor)
        case "Swin2SR":
            return _mirrored_to_a_multiple(image, processor, fixed)
    if processor.crop_pct and size and not (processor.name in ("ConvNext", "") and min(size) >= WARPED_FROM):
        final = fixed or crop or size
        side = int(min(size) * min(final) / min(crop or size) / processor.crop_pct)
        return _cropped(_resized(image, _with_shorter_side(image, side), processor), final)
    if crop:
        growth = min(fixed) / min(crop) if fixed else 1
        height, width = (round(side * growth) for side in _own_size(image, processor))
        return _cropped(_resized(image, (height, width), processor), fixed or crop)
    is_warped = processor.name == "ConvNext" or not processor.size
    return _resized(image, fixed or (size or USUAL if is_warped else _own_size(image, processor)), processor)


def canvas(processor: Processor, fixed: Sides | None) -> Sides | None:
    """The size that the normalized image is padded to, below and on the right."""
    return fixed or _sides(processor.pad_size) if processor.name == "Sam" else None


def _sides(size: Size) -> Sides | None:
    if isinstance(size, dict):
        size = [size.get("height") or 0, size.get("width") or 0] if size.get("height") else size.get("shortest_edge")
    return None if not size else (size, size) if isinstance(size, int) else (size[0], size[-1])


def _own_size(image: "Image", processor: Processor) -> Sides:
    size, sides = processor.size, _sides(processor.size)
    if not processor.do_resize or not sides:
        return image.height, image.width
    is_shorter_side = size.get("shortest_edge") if isinstance(size, dict) else not processor.default_to_square
    multiple = processor.ensure_multiple_of
    if is_shorter_side and not isinstance(size, list):
        longest = size.get("longest_edge") if isinstance(size, dict) else processor.max_size
        height, width = _with_shorter_side(image, sides[0], longest)
        return max(height // multiple, 1) * multiple, max(width // multiple, 1) * multiple
    scales = [sides[0] / image.height, sides[1] / image.width]
    if processor.keep_aspect_ratio:
        scales = [min(scales, key=lambda scale: abs(1 - scale))] * 2
    height, width = (
        max(round(side * scale / multiple), 1) for side, scale in zip(image.size[::-1], scales, strict=True)
    )
    return height * multiple, width * multiple


def _with_shorter_side(image: "Image", shorter: float, longest: int | None = None) -> Sides:
    short, long = sorted(image.size)
    if longest and shorter * long / short > longest:
        shorter = longest * short / long
    sides = max(round(shorter), 1), int(shorter * long / short + 1e-9)
    return sides if image.height <= image.width else sides[::-1]


def _within(image: "Image", frame: Sides) -> Sides:
    scale = min(frame[0] / image.height, frame[1] / image.width)
    return max(int(image.height * scale + 0.5), 1), max(int(image.width * scale + 0.5), 1)


def _resized(image: "Image", sides: Sides, processor: Processor) -> Array:
    return np.asarray(image.resize(sides[::-1], processor.resample)).reshape(*sides, -1)


def _cropped(pixels: Array, sides: Sides) -> Array:
    """About the centre. What is lacking is black."""
    lacking = [max(side - length, 0) for side, length in zip(sides, pixels.shape, strict=False)]
    pixels = np.pad(pixels, [*(((each + 1) // 2, each // 2) for each in lacking), (0, 0)])
    top, left = ((length - side) // 2 for side, length in zip(sides, pixels.shape, strict=False))
    return pixels[top : top + sides[0], left : left + sides[1]]


def _letterboxed(image: "Image", processor: Processor, fixed: Sides | None) -> Array:
    size = processor.size[::-1] if isinstance(processor.size, list) else processor.size  # Donut lists the width first.
    frame = fixed or _sides(size) or USUAL
    if processor.do_align_long_axis and (frame[1] - frame[0]) * (image.width - image.height) < 0:
        image = image.rotate(-90, expand=True)
    image = image.resize(_with_shorter_side(image, min(frame))[::-1], processor.resample)
    scale = min(frame[0] / image.height, frame[1] / image.width, 1)
    height, width = (max(int(side * scale + 1e-9), 1) for side in image.size[::-1])
    lacking = frame[0] - height, frame[1] - width
    return np.pad(
        _resized(image, (height, width), processor), [*((each // 2, (each + 1) // 2) for each in lacking), (0, 0)]
    )


def _mirrored_to_a_multiple(image: "Image", processor: Processor, fixed: Sides | None) -> Array:
    """A model that enlarges images must see their true detail, so one that is too large is cropped."""
    pixels = np.asarray(image).reshape(image.height, image.width, -1)
    divisor = processor.pad_size if isinstance(processor.pad_size, int) else processor.size_divisor or 1
    sides = fixed or [(side // divisor + 1) * divisor if processor.do_pad else side for side in pixels.shape[:2]]
    lacking = [(0, max(side - length, 0)) for side, length in zip(sides, pixels.shape, strict=False)]
    return np.pad(pixels, [*lacking, (0, 0)], "symmetric")[: sides[0], : sides[1]]
