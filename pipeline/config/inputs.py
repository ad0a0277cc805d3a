"""All the files that the user's inputs comprise, whether or not a job reads them. No output may replace one."""

import mmap
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from onnxfit.conf.schema import Config
from onnxfit.stages.errors import BadInput

from . import data, fields
from .compose import Point
from .jobs import HUB, Job, models_named_in
from .sources import stamp_of

SIDE_FILES = [key for key, field in fields.FIELDS.items() if field.metadata.get("path") and "." in key]
SIDE_FILES.remove("data.save")
BINARY_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])")
"""An external tensor's location in protobuf's wire format, up to the varint that gives its length."""
TEXT_LOCATION = re.compile(rb'"location"\s*(?:value)?\s*:\s*"([^"]+)"')


@dataclass(frozen=True)
class Inputs:
    files: set[Path]
    models: list[str]
    """Those on this machine. Their weights files are inputs too, but only reading a model finds them."""


def find(
    points: Sequence[Point], jobs: Sequence[Job], named: Iterable[Path | None] = (), updates_rules: bool = False
) -> Inputs:
    """`named` are the files that the command is given apart from the config, such as a lock file."""
    # A model on the command line picks its entries of a zoo file, and the others get no job.
    zoo = [member.config for point in points for member in point.members]
    configs = [*(job.config for job in jobs), *zoo]
    models = [*(job.model for job in jobs), *models_named_in(zoo)]
    local_models = [model for model in dict.fromkeys(models) if not model.startswith(HUB)]

    files = {path for path in named if path}
    files.update(map(Path, local_models))
    files.update(path for point in points for path in point.config_files)
    files.update(_paths(configs, SIDE_FILES))
    functions = (fields.split_function(fields.value_of(each, key)) for each in configs for key in fields.FUNCTION_KEYS)
    files.update(path for path, _ in filter(None, functions))
    for path in _paths(configs, ["data.path"]):
        with suppress(OSError):  # The jobs that read it will report that.
            files.update(data.files_in(path))
    if any(map(data.has_data, configs)):
        files.update(path for model in local_models for path in data.settings_beside(model))
    if not updates_rules:
        files.update(path for folder in _paths(configs, ["analyze.rules"]) for path in folder.glob("*.json"))
    return Inputs(files, local_models)


def weights_of_unreadable(model: Path) -> set[Path]:
    """The weights files of a model that does not load, such as one that is cut short, found by searching its bytes."""
    try:
        stamp_of(model)  # It refuses a pipe, which would block.
        with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            locations = {location.decode(errors="replace").replace("\\", "/") for location in _locations(content)}
    except (BadInput, OSError, ValueError):  # An empty file cannot be mapped.
        return set()
    return {folder / location for folder in (model.parent, model.resolve().parent) for location in locations}


def _locations(content: mmap.mmap) -> Iterator[bytes]:
    for match in BINARY_LOCATION.finditer(content):
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(match[1]))
        yield content[match.end() : match.end() + length]
    yield from TEXT_LOCATION.findall(content)


def _paths(configs: Sequence[Config], keys: Sequence[str]) -> set[Path]:
    values = {fields.value_of(config, key) for config in configs for key in keys}
    return {Path(os.path.expanduser(value)) for value in values if value}  # noqa: PTH111 - that raises for ~stranger
