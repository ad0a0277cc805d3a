"""The lock file: what a build read, chose and wrote, so that `rebuild` can do it again."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec

from onnxfit.stages.errors import BadInput, one_line
from onnxfit.stages.model.records import File
from onnxfit.stages.model.wire import THIS_FILE
from onnxfit.stages.runtime import installed

from .catalog import LIBRARIES
from .execution.cached import code_digest
from .jobs import HUB
from .sources import Source

LOCK_FORMAT = 1
SUFFIX = ".lock.json"


@dataclass(frozen=True)
class Input:
    places: list[str]
    """Where the model was: relative to the lock and then absolute, or on the Hub."""
    digest: str
    data_files: dict[str, str]
    rewrite_rules: str | None = None


@dataclass(frozen=True)
class Product:
    digest: str
    """BLAKE3 of the file, as are the others."""
    data_files: dict[str, str]


@dataclass(frozen=True)
class Lock:
    lock_version: int
    input: Input
    capabilities: list[str]
    output: Product
    versions: dict[str, str]
    config: dict[str, Any]

    def dumps(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"


def path_for(out: Path) -> Path:
    return out.with_name(out.name + SUFFIX)


def read(path: Path) -> Lock:
    try:
        tree = json.loads(path.read_text(encoding="utf-8-sig"))
        if isinstance(tree, dict) and isinstance(version := tree.get("lock_version"), int) and version > LOCK_FORMAT:
            raise BadInput(f"{path}: lock_version {version} needs a newer onnxfit")
        return msgspec.convert(tree, Lock)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not a lock file: {one_line(error)}") from None


def describe_input(model: str, source: Source, lock_path: Path, rules: File | None) -> Input:
    absolute = source.path.absolute()
    shares_drive = absolute.drive == lock_path.absolute().drive
    relative = [Path(os.path.relpath(absolute, lock_path.parent.resolve())).as_posix()] if shares_drive else []
    data = {location: file.digest for location, file in source.files.items() if location != THIS_FILE}
    places = [model] if model.startswith(HUB) else [*relative, str(absolute)]
    return Input(places, source.files[THIS_FILE].digest, data, rules.digest if rules else None)


def find_model(lock: Lock, lock_path: Path) -> str:
    for place in lock.input.places:
        if place.startswith(HUB):
            return place
        if (path := lock_path.parent / place).exists():
            return str(path)
    raise BadInput(f"the model is no longer at {' or '.join(lock.input.places)}; name it after the lock file")


def versions() -> dict[str, str]:
    return {**installed.versions(["onnxfit", *LIBRARIES]), "onnxfit's stages": code_digest()[:16]}
