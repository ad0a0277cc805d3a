"""Images, resized and normalized as Hugging Face's image processors do it."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np
import onnx_ir as ir

from ...errors import BadInput, one_line
from ...model.constants import Array
from ...model.reading import required_inputs
from ...model.records import File
from ...runtime.values import Sample
from ..records import ImageSettings
from ..running import numpy_type
from .shapes import batches, fixed_sizes, shown

MAX_PIXELS = 100_000_000
Size = int | list[int] | dict[str, int | None] | None


class Preprocessor(msgspec.Struct):
    """The part of a preprocessor_config.json that counts here. The defaults are for ImageNet."""

    size: Size = None
    crop_size: Size = None
    do_center_crop: bool | None = False
    crop_pct: float | None = None
    resample: int = 2
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    do_normalize: bool = True
    image_mean: float | list[float] = msgspec.field(default_factory=lambda: [0.485, 0.456, 0.406])
    image_std: float | list[float] = msgspec.field(default_factory=lambda: [0.229, 0.224, 0.225])


def samples(
    files: Sequence[File], graph: ir.Graph, config: File | None, given: ImageSettings, notes: list[str]
) -> Iterator[Sample]:
    (value, *others), how = required_inputs(graph) or [ir.val("")], _read(config)
    if others or len(sizes := fixed_sizes(value)) not in (3, 4) or value.dtype is None:
        odd = next(
            (each for each in required_inputs(graph) if len(fixed_sizes(each)) not in (3, 4)), [value, *others][-1]
        )
        raise BadInput(f"images give a model's only input, of rank 3 or 4; its input {odd.name!r} needs an .npz file")
    is_last = sizes[-1] in (1, 3) and sizes[-3] not in (1, 3)
    channels, height, width = (sizes[-1], *sizes[-3:-1]) if is_last else sizes[-3:]
    if channels not in (None, 1, 3) or not (value.dtype.is_floating_point() or value.dtype == ir.DataType.UINT8):
        raise BadInput(
            f"the input {value.name!r} is {shown(value)}, and an image is 1 or 3 channels of floats or bytes"
        )
    own = _pair(how.crop_size if how.do_center_crop else None) or _pair(how.size) or (224, 224)
    size = (height or own[0], width or own[1])
    given = replace(given, resize=given.resize or _shorter_side(how, size))
    mean, std = _statistics(how, given, channels or 3)
    if not (config or given.mean or given.std) and value.dtype != ir.DataType.UINT8:
        notes.append("Images are normalized as for ImageNet; data.preprocessor, data.mean and data.std change that.")
    for batch in batches(files, (sizes[0] or 1) if len(sizes) == 4 else 1):
        pixels = np.stack([_pixels(file, size, channels or 3, given.resize, how.resample) for file in batch])
        if value.dtype != ir.DataType.UINT8:
            pixels = (pixels * (how.rescale_factor if how.do_rescale else 1) - mean) / std
        pixels = (pixels if is_last else pixels.transpose(0, 3, 1, 2)).astype(numpy_type(value.dtype))
        yield {str(value.name): pixels if len(sizes) == 4 else pixels[0]}


def _read(config: File | None) -> Preprocessor:
    if config is None:
        return Preprocessor()
    try:
        how = msgspec.json.decode(config.path.read_text(encoding="utf-8-sig"), type=Preprocessor)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"{config.path}: not a preprocessor_config.json in UTF-8: {one_line(error)}") from None
    if how.resample not in range(6) or min(_pair(how.size) or (1,)) < 1:
        raise BadInput(f"{config.path}: its size or its resample is out of range")
    return how


def _pair(size: Size) -> tuple[int, int] | None:
    if isinstance(size, dict):
        size = [size.get("height") or 0, size.get("width") or 0] if "height" in size else size.get("shortest_edge")
    return None if not size else (size, size) if isinstance(size, int) else (size[0], size[-1])


def _shorter_side(how: Preprocessor, size: tuple[int, int]) -> int | None:
    """What an image's shorter side is scaled to before its centre is cropped. None if it is stretched to fit."""
    if how.crop_pct and min(size) < 384:
        return int(min(size) / how.crop_pct)
    return min(_pair(how.size) or size) if how.do_center_crop else None


def _statistics(how: Preprocessor, given: ImageSettings, channels: int) -> tuple[Array, Array]:
    usual = (how.image_mean, how.image_std) if how.do_normalize else (0, 1)
    found = []
    for name, own, numbers in zip(("mean", "std"), (given.mean, given.std), usual, strict=True):
        found.append(np.ravel(own or (np.mean(numbers) if channels == 1 else numbers)))
        if (
            found[-1].size not in (1, channels)
            or not np.isfinite(found[-1]).all()
            or (name == "std" and 0 in found[-1])
        ):
            raise BadInput(f"data.{name}: the images need {channels} finite numbers or 1, and no deviation of 0")
    return found[0], found[1]


def _pixels(file: File, size: tuple[int, int], channels: int, shorter: int | None, resample: int) -> Array:
    """As [height, width, channels], from 0 to 255."""
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file.path) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels, which is the limit")
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I"):  # Sixteen bits, which `convert` would clip.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert("L" if channels == 1 else "RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise BadInput(f"{file.path}: not a readable image: {one_line(error)}") from None
    box = (0.0, 0.0, float(image.width), float(image.height))
    if shorter:
        height, width = (
            min(side * min(image.size) / shorter, most) for side, most in zip(size, image.size[::-1], strict=True)
        )
        box = (
            (image.width - width) / 2,
            (image.height - height) / 2,
            (image.width + width) / 2,
            (image.height + height) / 2,
        )
    return np.asarray(image.resize(size[::-1], Image.Resampling(resample), box)).reshape(*size, channels)
