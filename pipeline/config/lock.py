"""The lock file: what a build read, chose and wrote, so that `rebuild` can do it again."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from onnxfit.stages.errors import BadInput, one_line
from onnxfit.stages.model.records import BINARY, File
from onnxfit.stages.model.wire import THIS_FILE
from onnxfit.stages.quantize.records import FLOAT, SCHEMES, Calibration

from .fields import MACHINE_KEYS
from .jobs import HUB
from .masking import was_masked

LOCK_FORMAT = 2
"""A lock of one float model with no context still says 1, since it has nothing that format 1 lacks."""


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
class Recipe:
    """All that quantizing took from the data."""

    plan: dict[str, str]
    calibration: Calibration


@dataclass(frozen=True)
class Made:
    """One model of a build."""

    capabilities: list[str]
    output: Product
    quantization: Recipe | None = None
    context: Product | None = None


@dataclass(frozen=True)
class Lock:
    lock_version: int
    input: Input
    capabilities: list[str]
    output: Product
    versions: dict[str, str]
    config: dict[str, Any]
    quantization: Recipe | None = None
    context: Product | None = None
    prefill: Made | None = None
    """Of a decoder. The other fields are then of the decode model."""

    @classmethod
    def of(cls, read: Input, made: Sequence[Made], versions: dict[str, str], config: dict[str, Any]) -> "Lock":
        *first, last = made
        more = (last.quantization, last.context, first[0] if first else None)
        version = LOCK_FORMAT if any(more) or any(n.endswith(BINARY) for n in last.output.data_files) else 1
        return cls(version, read, last.capabilities, last.output, versions, config, *more)

    @property
    def made(self) -> list[Made]:
        return [*filter(None, [self.prefill]), Made(self.capabilities, self.output, self.quantization, self.context)]

    def dumps(self) -> str:
        """With each tensor's ranges on one line."""
        text = json.dumps({key: value for key, value in asdict(self).items() if value is not None}, indent=2)
        return re.sub(r"\[\n([-+.,e\d\s]+)\]", lambda found: f"[{' '.join(found[1].split())}]", text) + "\n"


def read(path: Path) -> Lock:
    try:
        tree = json.loads(path.read_text(encoding="utf-8-sig"))
        if isinstance(tree, dict) and isinstance(version := tree.get("lock_version"), int) and version > LOCK_FORMAT:
            raise BadInput(f"{path}: lock_version {version} needs a newer onnxfit")
        lock = msgspec.convert(tree, Lock)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not a lock file: {one_line(error)}") from None
    if lock.lock_version < 1:
        raise BadInput(f"{path}: not a lock file: there is no lock_version {lock.lock_version}")
    plans = [each.quantization.plan for each in lock.made if each.quantization]
    if odd := sorted({scheme for plan in plans for scheme in plan.values()} - {FLOAT, *SCHEMES}):
        raise BadInput(f"{path}: not a lock file: {odd[0]!r} is no scheme")
    # A lock may be a stranger's, and only the user names a cluster, a cache or the files to write.
    names = [name for each in lock.made for file in (each.output, each.context) if file for name in file.data_files]
    if odd := [name for name in names if Path(name).name != name or not name.endswith((".data", BINARY))]:
        raise BadInput(f"{path}: not a lock file: {odd[0]!r} is not the name of a data file")
    config = {key: value for key, value in lock.config.items() if key.partition(".")[0] not in MACHINE_KEYS}
    if not lock.context:
        _drop_masked_options(config)
    return replace(lock, config=config)


def _drop_masked_options(config: dict[str, Any]) -> None:
    """Only compiling a context calls the provider, so no other rebuild has to be given its credentials again."""
    options = config["ep"].get("options") if isinstance(config.get("ep"), dict) else None
    if isinstance(options, dict):
        config["ep"]["options"] = {
            name: value for name, value in options.items() if not was_masked(f"ep.options.{name}", value)
        }


def describe_input(model: str, files: dict[str, File], lock_path: Path, rules: File | None) -> Input:
    data = {location: file.digest for location, file in files.items() if location != THIS_FILE}
    places = [model] if model.startswith(HUB) else _places(files[THIS_FILE].path, lock_path)
    found = Input(places, files[THIS_FILE].digest, data)
    if rules:
        return replace(found, rewrite_rules=rules.digest, rewrite_rules_places=_places(rules.path, lock_path))
    return found


def find(places: list[str], lock_path: Path) -> str | None:
    paths = (place if place.startswith(HUB) else str(lock_path.parent / place) for place in places)
    return next((path for path in paths if path.startswith(HUB) or os.path.isfile(path)), None)  # noqa: PTH113


def find_model(lock: Lock, lock_path: Path) -> str:
    if found := find(lock.input.places, lock_path):
        return found
    raise BadInput(f"the model is no longer at {' or '.join(lock.input.places)}; name it after the lock file")


def _places(path: Path, lock_path: Path) -> list[str]:
    absolute, folder = path.parent.resolve() / path.name, lock_path.parent.resolve()
    relative = [Path(os.path.relpath(absolute, folder)).as_posix()] if absolute.drive == folder.drive else []
    return [*relative, str(absolute)]
