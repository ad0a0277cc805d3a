"""A job is one model at one sweep point."""

import functools
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from onnxfit.conf.schema import Config
from onnxfit.stages.errors import BadInput, one_line

from ..credentials import mask_urls
from .compose import Point

if TYPE_CHECKING:
    from huggingface_hub import HfUri

SUFFIXES = (".onnx", ".onnxtxt", ".textproto")
HUB = "hf://"
SOLE_COMPONENT = "model"
PREFILL, DECODE = "prefill", "decode"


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

    @property
    def component_names(self) -> tuple[str, ...]:
        """The models that it makes."""
        return (PREFILL, DECODE) if self.config.decoder.cache_length else (SOLE_COMPONENT,)

    @property
    def paths(self) -> list[Path]:
        """All that it may write, but for binaries, which are named after their content."""
        if self.out is None:
            return []
        models = [component_path(self.out, name) for name in self.component_names]
        if self.config.save.context:
            models += [context_path(each) for each in models]
        return [*models, *(Path(f"{each}.data") for each in models), lock_path(self.out)]

    def for_component(self, name: str) -> "Job":
        """The same job, with that component's own name and output path."""
        if name == SOLE_COMPONENT:
            return self
        return replace(self, name=f"{self.name}.{name}", out=self.out and component_path(self.out, name))

    def with_config(self, config: Config) -> "Job":
        return replace(self, point=replace(self.point, config=config))


def component_path(out: Path, name: str) -> Path:
    return out if name == SOLE_COMPONENT else out.with_stem(f"{out.stem}.{name}")


def context_path(out: Path) -> Path:
    return out.with_stem(f"{out.stem}_ctx")


def lock_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.lock.json")


class Subject(NamedTuple):
    model: str
    name: str
    entry: int | None
    """Its place in a zoo file, which may list it twice."""


def plan(
    models: Sequence[str],
    points: Sequence[Point],
    out: Path | None = None,
    writes: bool = False,
    is_sweep: bool = False,
) -> list[Job]:
    """Model by model, so that the points of one model run together and share its tasks."""
    find = functools.cache(lambda given: list(dict.fromkeys(_find(given))))
    found = [(number, *each) for number, point in enumerate(points) for each in _subjects(tuple(models), point, find)]
    order = {subject: place for place, subject in enumerate(dict.fromkeys(subject for _, subject, _ in found))}
    if not order:
        raise BadInput("no model given; name a file, a folder or hf://owner/repo/file")
    named = {model for *_, point in found for model in models or _named(point.config)}
    is_batch = is_sweep or len(found) > 1 or any(Path(model).is_dir() for model in named)
    if is_batch and out and out.is_file():
        raise BadInput(f"{out}: with several jobs, -o names a folder")

    names, taken, outputs = {}, Counter[str](), Counter(point.config.output for *_, point in found)
    for subject in order:
        taken[folded := subject.name.casefold()] += 1
        names[subject] = subject.name if taken[folded] == 1 else f"{subject.name}~{taken[folded]}"
    jobs = []
    for place, (number, subject, point) in enumerate(sorted(found, key=lambda each: order[each[1]])):
        file = f"{names[subject]}{f'.{number}' if len(points) > 1 else ''}.fit.onnx"
        own = point.config.output if writes and not out else None
        if (where := Path(own).expanduser() if own else out) is None:
            path = Path(file) if writes and not is_batch else None
        else:
            is_file = not is_batch or (own and outputs[own] == 1 and where.suffix == ".onnx")
            path = where if is_file and not where.is_dir() else where / file
        jobs.append(Job(subject.model, point, names[subject], path, len(order) > 1, place=place))
    return jobs


def _subjects(
    models: tuple[str, ...], point: Point, find: Callable[[tuple[str, ...]], list[tuple[str, str]]]
) -> list[tuple[Subject, Point]]:
    """Models on the command line are all that is meant. One that a zoo file lists has its keys from there."""
    listed = [
        (Subject(model, Path(model).parent.name or name if name == "model" else name, entry), member)
        for entry, member in enumerate(point.members)
        for model, name in find(tuple(_named(member.config)))
    ]
    if listed and not models:
        return listed
    chosen = []
    for model, name in find(models or tuple(_named(point.config))):
        own = [each for each in listed if os.path.realpath(each[0].model) == os.path.realpath(model)]
        chosen += own or [(Subject(model, name, None), point)]
    return chosen


def models_named_in(configs: Sequence[Config]) -> list[str]:
    """The models that these configs name, with each folder replaced by the models in it."""
    named = dict.fromkeys(model for config in configs for model in _named(config))
    return [model for model, _ in _find(list(named))]


def visible_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """In it and below. Hidden files are other tools' business, such as the ._NAME.onnx that macOS leaves."""
    paths = (path for path in sorted(folder.rglob("*")) if path.suffix.lower() in suffixes and not path.is_dir())
    return [path for path in paths if not any(part.startswith(".") for part in path.relative_to(folder).parts)]


def on_the_hub(address: str) -> "HfUri":
    from huggingface_hub import parse_hf_uri

    try:
        uri = parse_hf_uri(address)
    except ValueError as error:
        raise BadInput(one_line(error)) from None
    if not (uri.path_in_repo and uri.is_repo):
        raise BadInput(f"{address}: a file on the Hub is named hf://owner/repo/file")
    return uri


def _named(config: Config) -> list[str]:
    return [str(model) for model in (config.model if isinstance(config.model, list) else filter(None, [config.model]))]


def _find(models: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each model, and a name for it."""
    for model in map(mask_urls, models):  # No model is read with credentials, and its name is shown everywhere.
        if model.startswith(HUB):
            stem = PurePosixPath((uri := on_the_hub(model)).path_in_repo).stem
            yield model, PurePosixPath(uri.id).name if stem == "model" else stem
        elif (folder := Path(os.path.expanduser(model))).is_dir():  # noqa: PTH111 - that one raises for ~stranger
            if not (paths := visible_files(folder, SUFFIXES)):
                raise BadInput(f"{model}: no {', '.join(SUFFIXES)} file in this folder")
            yield from ((str(path), path.relative_to(folder).with_suffix("").as_posix()) for path in paths)
        else:
            yield str(folder), folder.stem
