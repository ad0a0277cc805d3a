"""The schema as a flat table of keys: from values by key to a checked `Config`, and back."""

import dataclasses
import difflib
import functools
import json
import operator
import os
import typing
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from onnxfit.conf import backends
from onnxfit.conf.schema import METRICS, Config
from onnxfit.stages.errors import BadInput

from . import masking

CONFIG_FORMAT = 1
PREFILL_WITH_AN_ENCODER = 16
"""Its prompt is only the start tokens."""
GROUPS = {"ep": "name", "optim": "preset", "quantize": "scheme", "executor": "name"}
"""Each with the key that records the choice."""


MACHINE_KEYS = ("cache", "executor", "output")
"""They cannot change a result, so the files that we write for others to use leave them out."""
FUNCTION_KEYS = ("verify.metric", "data.loader")
"""They may name a function of the user's."""
TAKE_CREDENTIALS = ("cache.remote", "executor.address", "ep.options.")
WANTED: dict[object, str] = {bool: "true or false", int: "a whole number", float: "a number"}
WANTED |= {
    list[str]: "a list of names",
    list[float]: "a list of numbers",
    list[int]: "a list of whole numbers",
    bool | typing.Literal["auto"]: "true, false or auto",
}


def _fields(kind: type = Config, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field[Any]]]:
    for field in dataclasses.fields(kind):
        if isinstance(field.type, type) and dataclasses.is_dataclass(field.type):
            yield from _fields(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field


FIELDS = dict(_fields())
MAPPINGS = [key for key, field in FIELDS.items() if typing.get_origin(field.type) is dict]
"""The keys that have names of the user's below them, such as `shapes.batch`."""
OURS = {key.partition(".")[0] for key in FIELDS}
"""The names that a key can begin with."""


def is_text(key: str) -> bool:
    """Its value stays as it was typed, even if that looks like a number."""
    return (
        mapping_of(key) == "ep.options"
        or key in FUNCTION_KEYS
        or bool(key in FIELDS and FIELDS[key].metadata.get("path"))
    )


def typed_config(values: Mapping[str, Any]) -> Config:
    config = Config()
    for key, value in values.items():
        if key.startswith(TAKE_CREDENTIALS) and masking.was_masked(key, value):
            raise BadInput(f"{key}={value}: onnxfit saves no credentials; give the real value on the command line")
        if mapping := mapping_of(key):
            entries, name = value_of(config, mapping), key.removeprefix(f"{mapping}.")
            entries |= {} if value is None else {name: _entry(key, value, FIELDS[mapping])}
        elif key in FIELDS:
            section, _, name = key.rpartition(".")
            setattr(value_of(config, section) if section else config, name, _typed(key, value))
        else:
            raise BadInput(f"{key}: no such key; {nearest(key, [*FIELDS, *GROUPS])}")
    config.ep.name = backends.canonical(config.ep.name)
    if config.ep.name not in (names := ["auto", "all", *backends.BACKENDS]):
        raise BadInput(f"ep.name={config.ep.name}: no such provider; {nearest(config.ep.name, names)}")
    if "verify.min_snr_db" in values and "verify.metric" not in values:
        config.verify.metric = "snr"
    if ":" not in config.verify.metric:
        config.verify.metric = config.verify.metric.lower()
    if config.decoder.cache_length and "decoder.prefill" not in values:
        usual = PREFILL_WITH_AN_ENCODER if config.decoder.encoder else config.decoder.prefill
        config.decoder.prefill = usual if usual < config.decoder.cache_length else config.decoder.cache_length // 2
    _validate_metric_and_data(config)
    _validate_components(config)
    if config.cache.push and not config.cache.remote:
        raise BadInput("cache.push=true needs a cache.remote to write to")
    if config.quantize.percentile > 100:
        raise BadInput(f"quantize.percentile={config.quantize.percentile:g}: it must be from 50 to 100")
    try:
        config.optim.selection()
    except ValueError as error:
        raise BadInput(str(error)) from None
    return config


def _validate_metric_and_data(config: Config) -> None:
    if config.verify.metric not in METRICS and not split_function(config.verify.metric):
        choices = nearest(config.verify.metric, [*METRICS, "FILE.py:FUNCTION"])
        raise BadInput(f"verify.metric={config.verify.metric}: no such metric; {choices}")
    if config.verify.metric == "text" and not config.decoder.cache_length:
        raise BadInput("verify.metric=text judges what a decoder generates, so it needs a decoder.cache_length")
    if config.data.loader and not split_function(config.data.loader):
        raise BadInput(f"data.loader={config.data.loader}: it must be FILE.py:FUNCTION")
    if config.data.loader and config.data.path:
        raise BadInput("data.loader takes the place of --data; give only one of them")
    if (config.data.labels or config.data.columns) and not (config.data.path or config.data.loader):
        raise BadInput("data.labels and data.columns are about the data, so they need --data")


def _validate_components(config: Config) -> None:
    decoder = config.decoder
    if decoder.encoder and not decoder.cache_length:
        raise BadInput("decoder.encoder needs a decoder.cache_length: the most tokens that a text may have")
    if decoder.start_tokens and not decoder.encoder:
        raise BadInput("decoder.start_tokens is for a decoder with a decoder.encoder")
    if decoder.cache_length and (config.buckets or config.cut.at):
        raise BadInput("a decoder with a decoder.cache_length takes neither buckets nor a cut")
    if config.cut.side != "after" and not config.cut.at:
        raise BadInput("cut.side needs cut.at, the tensors at which to cut")
    if len({len(sizes) for sizes in config.buckets.values()}) > 1:
        raise BadInput("the lists of buckets differ in length; each bucket takes one size from every list")
    for name in sorted(config.buckets.keys() & config.shapes.keys()):
        raise BadInput(f"{name} is in both shapes and buckets; keep one of them")


def split_function(text: str | None) -> tuple[Path, str] | None:
    """The file and the name in FILE.py:FUNCTION."""
    file, _, name = (text or "").rpartition(":")
    return (Path(os.path.expanduser(file)), name) if file.endswith(".py") and name.isidentifier() else None  # noqa: PTH111


def mapping_of(key: str) -> str | None:
    return next((mapping for mapping in MAPPINGS if key.startswith(f"{mapping}.")), None)


def _entry(key: str, value: Any, field: dataclasses.Field[Any]) -> Any:
    try:
        return msgspec.convert(value, field.metadata["entry"])
    except msgspec.ValidationError:
        raise BadInput(f"{key}: {field.metadata['expected']}") from None


def _typed(key: str, value: Any) -> Any:
    field = FIELDS[key]
    kind = getattr(field.type, "__args__", [field.type])[0]
    if kind == list[str] and value is not None:  # One name needs no brackets, and a name may look like a number.
        value = [
            each if isinstance(each, list | dict) else str(each)
            for each in (value if isinstance(value, list) else [value])
        ]
    try:
        value = msgspec.convert(
            str(value) if kind is str and type(value) in (int, float) else value, field.type, strict=False
        )
    except msgspec.ValidationError:
        wanted = WANTED.get(field.type) or WANTED.get(kind, "text")
        raise BadInput(f"{key}={as_text(masking.masked(key, value))[:80]}: it must be {wanted}") from None
    if value is not None and (choices := field.metadata.get("choices")) and (value := value.lower()) not in choices:
        raise BadInput(f"{key}={masking.masked(key, value)}: no such choice; {nearest(value, choices)}")
    if value is not None and (least := field.metadata.get("least")) is not None and not least <= value < 1e9:
        raise BadInput(f"{key}={value}: it must be at least {least:g}, and below a billion")
    return value


def value_of(config: Config, key: str) -> Any:
    return operator.attrgetter(key)(config)


def document(config: Config, complete: bool = True) -> dict[str, Any]:
    """What a config file for `-c` holds. Unless `complete`, only what differs from the defaults."""
    tree: dict[str, Any] = {"config_version": CONFIG_FORMAT}
    for key, field in FIELDS.items():
        *sections, name = key.split(".")
        says_which_metric = key == "verify.metric" and config.verify.min_snr_db != FIELDS["verify.min_snr_db"].default
        if complete or says_which_metric or value_of(config, key) not in (field.default, {}):
            functools.reduce(lambda outer, section: outer.setdefault(section, {}), sections, tree)[name] = value_of(
                config, key
            )
    return tree


def portable(config: Config, complete: bool = True) -> dict[str, Any]:
    """The document for a file that others will use, with its credentials masked."""
    tree = document(config, complete)
    return {key: masking.masked(key, value) for key, value in tree.items() if key not in MACHINE_KEYS}


def nearest(word: str, options: Iterable[str]) -> str:
    options = list(options)
    close = difflib.get_close_matches(word, options, 1, cutoff=0.6 if len(options) <= 12 else 0.0)
    return f"did you mean {close[0]}?" if close else f"the choices are {', '.join(options)}"


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)
