"""A job is one model at one sweep point."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from onnxfit.conf.schema import Config
from onnxfit.stages.errors import BadInput

from .compose import Point

SUFFIXES = (".onnx", ".onnxtxt", ".textproto")
HUB = "hf://"


@dataclass(frozen=True)
class Job:
    model: str
    point: Point
    name: str = ""
    """The model's name within the batch: its path below the folder that it was found in, without the suffix."""
    out: Path | None = None
    among_others: bool = False
    """Other models get the same keys, so a pin that this one has no use for is no mistake."""
    is_runner_up: bool = False
    """It is a point of a sweep whose best point is another."""
    place: int = field(default=0, compare=False)

    @property
    def config(self) -> Config:
        return self.point.config

    def with_config(self, config: Config) -> "Job":
        return replace(self, point=replace(self.point, config=config))


def plan(
    models: Sequence[str],
    points: Sequence[Point],
    out: Path | None = None,
    writes: bool = False,
    is_sweep: bool = False,
) -> list[Job]:
    """Model by model, so that the points of one model run together and share its tasks."""
    listings = {tuple(models or _named(point.config)): None for point in points}
    found = {given: list(dict.fromkeys(_find(given))) for given in listings}
    everything = list(dict.fromkeys(entry for entries in found.values() for entry in entries))
    if not everything:
        raise BadInput("no model given; name a file, a folder or hf://owner/repo/file")
    members = {given: set(entries) for given, entries in found.items()}
    pairs = [
        (e, n) for e in everything for n, p in enumerate(points) if e in members[tuple(models or _named(p.config))]
    ]
    is_batch = is_sweep or len(pairs) > 1 or any(Path(model).is_dir() for given in listings for model in given)
    if is_batch and out and out.is_file():
        raise BadInput(f"{out}: with several jobs, -o names a folder")

    names, taken = {}, Counter[str]()
    for entry in everything:
        taken[entry[1].casefold()] += 1
        names[entry] = entry[1] if taken[entry[1].casefold()] == 1 else f"{entry[1]}~{taken[entry[1].casefold()]}"
    jobs = []
    for place, (entry, number) in enumerate(pairs):
        file = f"{names[entry]}{f'.{number}' if len(points) > 1 else ''}.fit.onnx"
        if out is None:
            path = Path(file) if writes and not is_batch else None
        else:
            path = out / file if is_batch or out.is_dir() else out
        jobs.append(Job(entry[0], points[number], names[entry], path, len(everything) > 1, place=place))
    return jobs


def visible_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """In it and below. Hidden files are other tools' business, such as the ._NAME.onnx that macOS leaves."""
    paths = (path for path in sorted(folder.rglob("*")) if path.suffix.lower() in suffixes and not path.is_dir())
    return [path for path in paths if not any(part.startswith(".") for part in path.relative_to(folder).parts)]


def _named(config: Config) -> list[str]:
    return [str(model) for model in (config.model if isinstance(config.model, list) else filter(None, [config.model]))]


def _find(models: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each model, and a name for it."""
    for model in models:
        if model.startswith(HUB):
            _, repo, file = (*model.removeprefix(HUB).split("/", 2), "", "")[:3]
            stem = PurePosixPath(file).stem
            yield model, PurePosixPath(repo).name if stem == "model" else stem
        elif (folder := Path(os.path.expanduser(model))).is_dir():  # noqa: PTH111 - that one raises for ~stranger
            if not (paths := visible_files(folder, SUFFIXES)):
                raise BadInput(f"{model}: no {', '.join(SUFFIXES)} file in this folder")
            yield from ((str(path), path.relative_to(folder).with_suffix("").as_posix()) for path in paths)
        else:
            yield str(folder), folder.stem
