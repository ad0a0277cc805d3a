"""The lock file: what a build read, chose and wrote, so that `rebuild` can do it again."""

import json
import os
import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from onnxfit.cache.blobs import Blob
from onnxfit.conf import migrations
from onnxfit.stages.errors import BadInput, one_line
from onnxfit.stages.model.records import BINARY, File
from onnxfit.stages.model.wire import THIS_FILE
from onnxfit.stages.quantize.records import FLOAT, SCHEMES, Calibration, Solving

from .fields import MACHINE_KEYS
from .jobs import HUB, SOLE_COMPONENT
from .masking import was_masked

LOCK_FORMAT = 3


@dataclass(frozen=True)
class Input:
    places: list[str]
    """Where the model was: relative to the lock and then absolute, or on the Hub."""
    digest: str
    data_files: dict[str, str]
    rewrite_rules: str | None = None
    rewrite_rules_places: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Product:
    digest: str
    """BLAKE3 of the file, as are the others."""
    data_files: dict[str, str]
    """Its weights file and its compiled binaries."""


@dataclass(frozen=True)
class LockedSolving:
    """Weights that were rounded with error feedback can be made again only from the same samples."""

    bits: Literal[4, 8]
    """Those of at most so many."""
    samples: list[str]
    """The digest of each, as it was fed to the model."""

    @classmethod
    def of(cls, solving: Solving) -> "LockedSolving | None":
        return cls(4 if solving.bits == 4 else 8, [each.digest for each in solving.samples]) if solving.bits else None


@dataclass(frozen=True)
class LockedQuantization:
    """What quantizing took from the data."""

    plan: dict[str, str]
    calibration: Calibration
    solving: LockedSolving | None = None


@dataclass(frozen=True)
class LockedComponent:
    capabilities: list[str]
    output: Product
    quantization: LockedQuantization | None = None
    context: Product | None = None

    @property
    def solving(self) -> LockedSolving | None:
        return self.quantization.solving if self.quantization else None

    @property
    def products(self) -> list[Product]:
        return [self.output, self.context] if self.context else [self.output]


@dataclass(frozen=True)
class Lock:
    """In the file, the fields of a sole component stand at the top level, in the place of `components`."""

    lock_version: int
    input: Input
    components: dict[str, LockedComponent]
    versions: dict[str, str]
    config: dict[str, Any]
    cache_peaks: dict[str, float] = field(default_factory=dict)
    """Of a decoder whose cache has 8 bits: the largest magnitude that each past holds."""
    other_inputs: dict[str, Input] = field(default_factory=dict)
    """Of a decoder with an encoder: that, and the decoder's first step if it has a file of its own."""

    def dumps(self) -> str:
        components = {
            name: {key: value for key, value in asdict(each).items() if value is not None}
            for name, each in self.components.items()
        }
        others = {name: asdict(each) for name, each in self.other_inputs.items()}
        tree = {
            "lock_version": self.lock_version,
            "input": asdict(self.input),
            **({"other_inputs": others} if others else {}),
            **components.get(SOLE_COMPONENT, {"components": components}),
            **({"cache_peaks": self.cache_peaks} if self.cache_peaks else {}),
            "versions": self.versions,
            "config": self.config,
        }
        return _with_numbers_on_one_line(json.dumps(tree, indent=2)) + "\n"


def _with_numbers_on_one_line(text: str) -> str:
    return re.sub(r"\[\n([-+.,e\d\s]+)\]", lambda numbers: f"[{' '.join(numbers[1].split())}]", text)


def read(path: Path) -> Lock:
    """A lock may be a stranger's, so it cannot name a cluster, a cache, code to run or the files to write."""
    try:
        lock = _parse(json.loads(path.read_text(encoding="utf-8-sig")), path)
        _validate(lock)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not a lock file: {one_line(error)}") from None
    config = {key: value for key, value in lock.config.items() if key.partition(".")[0] not in MACHINE_KEYS}
    _drop_data_keys(config)
    if not any(each.context for each in lock.components.values()):
        _drop_masked_options(config)
    return replace(lock, config=config)


def _parse(document: object, path: Path) -> Lock:
    tree = msgspec.convert(document, dict[str, Any])
    version = tree.get("lock_version")
    if isinstance(version, int) and version > LOCK_FORMAT:
        raise BadInput(f"{path}: lock_version {version} needs a newer onnxfit")
    tree = migrations.lock(tree)
    return msgspec.convert({"components": {SOLE_COMPONENT: tree}, **tree}, Lock)


def _validate(lock: Lock) -> None:
    if lock.lock_version < 1:
        raise ValueError(f"there is no lock_version {lock.lock_version}")
    for component in lock.components.values():
        for scheme in component.quantization.plan.values() if component.quantization else ():
            if scheme not in (FLOAT, *SCHEMES):
                raise ValueError(f"{scheme!r} is no scheme")
        for digest in component.solving.samples if component.solving else ():
            Blob(digest)
        for name in (name for product in component.products for name in product.data_files):
            if Path(name).name != name or not name.endswith((".data", BINARY)):
                raise ValueError(f"{name!r} is not the name of a data file")


def _drop_data_keys(config: dict[str, Any]) -> None:
    for key in ("loader", "save"):
        config.pop(f"data.{key}", None)
        if isinstance(config.get("data"), dict):
            config["data"] = {name: value for name, value in config["data"].items() if name != key}


def _drop_masked_options(config: dict[str, Any]) -> None:
    """Only compiling a context calls the provider, so no other rebuild has to be given its credentials again."""
    options = config["ep"].get("options") if isinstance(config.get("ep"), dict) else None
    if isinstance(options, dict):
        config["ep"]["options"] = {
            name: value for name, value in options.items() if not was_masked(f"ep.options.{name}", value)
        }


def describe_input(model: str, files: dict[str, File], lock_path: Path, rules: File | None = None) -> Input:
    data = {location: file.digest for location, file in files.items() if location != THIS_FILE}
    places = [model] if model.startswith(HUB) else _places(files[THIS_FILE].path, lock_path)
    described = Input(places, files[THIS_FILE].digest, data)
    if rules:
        return replace(described, rewrite_rules=rules.digest, rewrite_rules_places=_places(rules.path, lock_path))
    return described


def find(places: list[str], lock_path: Path) -> str | None:
    paths = (place if place.startswith(HUB) else str(lock_path.parent / place) for place in places)
    return next((path for path in paths if path.startswith(HUB) or os.path.isfile(path)), None)  # noqa: PTH113


def find_model(lock: Lock, lock_path: Path) -> str:
    if path := find(lock.input.places, lock_path):
        return path
    raise BadInput(f"the model is no longer at {' or '.join(lock.input.places)}; name it after the lock file")


def _places(path: Path, lock_path: Path) -> list[str]:
    absolute, folder = path.parent.resolve() / path.name, lock_path.parent.resolve()
    relative = [Path(os.path.relpath(absolute, folder)).as_posix()] if absolute.drive == folder.drive else []
    return [*relative, str(absolute)]
