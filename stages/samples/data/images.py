"""Images, resized and normalized as Hugging Face's image processors do it."""

import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import onnx_ir as ir

from ...errors import BadInput, one_line
from ...model.constants import Array
from ...model.records import File
from ..records import DataFile, DataSettings
from ..running import numpy_type
from . import geometry, processors
from .processors import Processor
from .reading import Example, Reading, example_of, fixed_sizes, shown

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 100_000_000
MAX_ASPECT_RATIO = 200


def examples(files: Sequence[DataFile], reading: Reading) -> Iterator[Example]:
    settings = reading.settings
    value, masks = _inputs(reading)
    sizes = fixed_sizes(value)
    is_last = has_channels_last(value)
    channels, height, width = (sizes[-1], *sizes[-3:-1]) if is_last else sizes[-3:]
    if channels not in (None, 1, 3) or not value.dtype or not (value.dtype.is_floating_point() or _is_bytes(value)):
        raise BadInput(
            f"the input {value.name!r} is {shown(value)}, and an image is 1 or 3 channels of floats or bytes"
        )
    processor = processors.read(settings.preprocessor, is_overruled=bool(settings.mean and settings.std))
    mean, std = _statistics(processor, settings, channels or 3)
    if not (settings.preprocessor or settings.mean or settings.std or _is_bytes(value)):
        reading.notes.append(
            "Images are normalized as for ImageNet; data.preprocessor, data.mean and data.std change that."
        )
    fixed = (height, width) if height and width else None

    def prepared(file: File, sides: geometry.Sides | None) -> Array:
        image = _opened(file, channels or 3)
        pixels = geometry.sized(image, processor, sides, settings.resize)
        if not sides and (height or width):
            return prepared(file, (height or pixels.shape[0], width or pixels.shape[1]))
        if not _is_bytes(value):
            pixels = _normalized(pixels, processor, mean, std)
        frame = geometry.canvas(processor, sides) or pixels.shape[:2]
        pixels = np.pad(pixels, [(0, frame[0] - pixels.shape[0]), (0, frame[1] - pixels.shape[1]), (0, 0)])
        return pixels[..., ::-1] if processor.do_flip_channel_order else pixels

    for batch in reading.batches_of(files, (sizes[0] or 1) if len(sizes) == 4 else 1):
        first = prepared(batch[0].file, fixed)
        pixels = np.stack([first, *(prepared(each.file, first.shape[:2]) for each in batch[1:])])
        sample = {str(mask.name): _all_used(mask, pixels.shape[:3]) for mask in masks}
        pixels = (pixels if is_last else pixels.transpose(0, 3, 1, 2)).astype(numpy_type(value.dtype))
        yield example_of({str(value.name): pixels if len(sizes) == 4 else pixels[0]} | sample, batch)


def has_channels_last(image: ir.Value) -> bool:
    sizes = fixed_sizes(image)
    return sizes[-1] in (1, 3) and sizes[-3] not in (1, 3)


def affine_map(settings: DataSettings, channels: int) -> tuple[Array, Array]:
    """The scale and the offset that normalize a byte, for each channel in the model's order."""
    processor = processors.read(settings.preprocessor, is_overruled=bool(settings.mean and settings.std))
    bytes_0_and_1 = np.outer([0, 1], np.ones(channels))
    levels = _normalized(bytes_0_and_1, processor, *_statistics(processor, settings, channels))
    at_0, at_1 = levels[:, ::-1] if processor.do_flip_channel_order else levels
    return at_1 - at_0, at_0


def _inputs(reading: Reading) -> tuple[ir.Value, list[ir.Value]]:
    """The one for the image, and a detector's mask of the pixels that are in use."""
    masks = [each for each in reading.inputs if each.name == "pixel_mask" and len(fixed_sizes(each)) == 3]
    others = [each for each in reading.inputs if each not in masks] or [ir.val("")]
    odd = next((each for each in others if len(fixed_sizes(each)) not in (3, 4)), others[-1] if others[1:] else None)
    if odd is not None:
        raise BadInput(f"images give a model's only input, of rank 3 or 4; its input {odd.name!r} needs an .npz file")
    return others[0], masks


def _is_bytes(value: ir.Value) -> bool:
    return value.dtype == ir.DataType.UINT8


def _all_used(mask: ir.Value, shape: tuple[int, ...]) -> Array:
    sizes = [size or length for size, length in zip(fixed_sizes(mask), shape, strict=True)]
    return np.ones(sizes, numpy_type(mask.dtype or 0))


def _normalized(pixels: Array, processor: Processor, mean: Array, std: Array) -> Array:
    scaled = pixels * processor.rescale_factor - processor.rescale_offset if processor.do_rescale else pixels
    normalized = (scaled - mean) / std
    return np.asarray(normalized / np.ravel(processor.image_std) if processor.include_top else normalized)


def _statistics(processor: Processor, settings: DataSettings, channels: int) -> tuple[Array, Array]:
    def checked(name: str, given: Sequence[float] | None, usual: float | list[float]) -> Array:
        numbers = np.ravel(given or (np.mean(usual) if channels == 1 else usual))
        if numbers.size not in (1, channels) or not np.isfinite(numbers).all() or (name == "std" and 0 in numbers):
            raise BadInput(f"data.{name}: the images need {channels} finite numbers or 1, and no deviation of 0")
        return numbers

    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    return checked("mean", settings.mean, mean), checked("std", settings.std, std)


def _opened(file: File, channels: int) -> "Image":
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file.path) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels, which is the limit")
            if max(opened.size) > MAX_ASPECT_RATIO * min(opened.size):
                raise ValueError(f"one side is more than {MAX_ASPECT_RATIO} times the other, which is the limit")
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith(("I", "F")):  # `convert` would clip them.
                image = Image.fromarray(_in_bytes(np.asarray(image), image.mode))
            return image.convert("L" if channels == 1 else "RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise BadInput(f"{file.path}: not a readable image: {one_line(error)}") from None


def _in_bytes(pixels: Array, mode: str) -> Array:
    """Floats and 32-bit integers have no range of their own, so white is the first usual value that holds them all."""
    whites = (
        [2**16 - 1] if mode.startswith("I;16") else [1, 255, 2**16 - 1] if mode == "F" else [255, 2**16 - 1, 2**31 - 1]
    )
    white = next((each for each in whites if 0 <= pixels.min() <= pixels.max() <= each), None)
    if white is None:
        raise ValueError(f"its values run from {pixels.min():g} to {pixels.max():g}, which is no usual range of light")
    return np.asarray(np.rint(pixels * (255 / white)), np.uint8)
