"""What a preprocessor_config.json for images means. A key that it lacks has its default in transformers."""

import json
import re
from typing import Any

import msgspec

from ...errors import BadInput, one_line
from ...model.records import File

Size = int | list[int] | dict[str, int | None] | None
BILINEAR, BICUBIC = 2, 3


class Processor(msgspec.Struct):
    name: str = ""
    """Of its class, without the usual ending."""
    do_resize: bool = True
    size: Size = None
    max_size: int | None = None
    default_to_square: bool = True
    """A size that is one number is that of both sides, and not of the shorter one."""
    resample: int = BILINEAR
    keep_aspect_ratio: bool = False
    ensure_multiple_of: int = 1
    do_center_crop: bool = False
    crop_size: Size = None
    crop_pct: float | None = None
    do_pad: bool = False
    pad_size: Size = None
    size_divisor: int | None = None
    do_thumbnail: bool = False
    do_align_long_axis: bool = False
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    rescale_offset: bool = False
    do_normalize: bool = True
    image_mean: float | list[float] = msgspec.field(default_factory=lambda: [0.485, 0.456, 0.406])
    image_std: float | list[float] = msgspec.field(default_factory=lambda: [0.229, 0.224, 0.225])
    include_top: bool = False
    do_flip_channel_order: bool = False


HALVES = {"image_mean": 0.5, "image_std": 0.5}
OF_CLIP = {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}
CROPPED = {"size": 224, "default_to_square": False, "do_center_crop": True, "crop_size": 224, "resample": BICUBIC}
OF_DETR = {"size": 800, "max_size": 1333, "default_to_square": False}
# fmt: off
CLASSES: dict[str, dict[str, Any]] = {
    "Beit": HALVES | {"size": 224, "crop_size": 224, "resample": BICUBIC},
    "Bit": OF_CLIP | CROPPED,
    "Blip": OF_CLIP | {"size": 384, "resample": BICUBIC},
    "ChineseCLIP": OF_CLIP | CROPPED,
    "CLIP": OF_CLIP | CROPPED,
    "ConditionalDetr": OF_DETR,
    "ConvNext": HALVES | {"size": 384, "default_to_square": False, "crop_pct": 0.875, "resample": BICUBIC},
    "DeformableDetr": OF_DETR,
    "DeiT": HALVES | CROPPED | {"size": 256, "default_to_square": True},
    "Detr": OF_DETR,
    "Donut": HALVES | {"size": [1920, 2560], "do_thumbnail": True, "do_pad": True},
    "DPT": HALVES | {"size": 384, "resample": BICUBIC},
    "EfficientNet": HALVES | {"size": 346, "crop_size": 289, "resample": BICUBIC, "include_top": True},
    "Levit": CROPPED | {"crop_pct": 0.875},
    "MobileNetV1": HALVES | CROPPED | {"size": 256, "resample": BILINEAR},
    "MobileNetV2": HALVES | CROPPED | {"size": 256, "resample": BILINEAR},
    "MobileViT": CROPPED | {"crop_size": 256, "do_flip_channel_order": True},
    "OwlViT": OF_CLIP | {"size": 768, "crop_size": 768, "resample": BICUBIC},
    "PoolFormer": CROPPED | {"crop_pct": 0.9},
    "RTDetr": {"size": 640, "do_normalize": False},
    "Sam": {"size": {"longest_edge": 1024}, "do_pad": True, "pad_size": 1024},
    "Segformer": {"size": 512},
    "Siglip": HALVES | {"size": 224, "resample": BICUBIC},
    "Swin2SR": {"do_resize": False, "do_pad": True, "size_divisor": 8},
    "ViT": HALVES | {"size": 224},
    "Yolos": OF_DETR | {"ensure_multiple_of": 16},
}
# fmt: on
NEVER_NORMALIZE = ("MobileViT", "Swin2SR")


def settings_in(config: File) -> tuple[str, dict[str, Any]]:
    """The class that a preprocessor_config.json names, and its keys. A null stands for the default."""
    try:
        given = msgspec.convert(json.loads(config.path.read_text(encoding="utf-8-sig")), dict[str, Any])
    except (ValueError, msgspec.ValidationError) as error:
        raise BadInput(f"{config.path}: not a preprocessor_config.json in UTF-8: {one_line(error)}") from None
    name = str(given.get("image_processor_type") or given.get("feature_extractor_type") or "")
    keys = {key: value for key, value in given.items() if value is not None}
    return re.sub("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", name), keys


def read(config: File | None, is_overruled: bool) -> Processor:
    """With `is_overruled`, the user has said how to normalize, so a class that is not known will do."""
    if config is None:
        return Processor()
    name, given = settings_in(config)
    if name and name not in CLASSES and not is_overruled:
        advice = "say how to normalize with data.mean and data.std, or use data.loader"
        raise BadInput(one_line(f"{config.path}: onnxfit does not know how {name} prepares images; {advice}"))
    if name in NEVER_NORMALIZE:
        given["do_normalize"] = False
    try:
        processor = msgspec.convert(CLASSES.get(name, {}) | given | {"name": name}, Processor)
    except msgspec.ValidationError as error:
        raise BadInput(f"{config.path}: not a preprocessor_config.json: {one_line(error)}") from None
    sizes = (number for each in (processor.size, processor.crop_size, processor.pad_size) for number in _numbers(each))
    is_odd = processor.ensure_multiple_of < 1 or (processor.crop_pct or 1) < 0.1
    if is_odd or processor.resample not in range(6) or not all(0 < number < 20_000 for number in sizes):
        raise BadInput(f"{config.path}: its size or its resample is out of range")
    return processor


def _numbers(size: Size) -> list[int]:
    listed = size.values() if isinstance(size, dict) else size if isinstance(size, list) else [size]
    return [each for each in listed if each is not None]
