"""A job is one model at one sweep point."""

import functools
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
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
ENCODER, PREFILL, DECODE = "encoder", "prefill", "decode"
OTHER_SIDE = {"after": "before", "before": "after"}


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
        decoder, cut = self.config.decoder, self.config.cut
        if decoder.cache_length:
            return (ENCODER, PREFILL, DECODE) if decoder.encoder else (PREFILL, DECODE)
        if cut.at:
            return *(self.buckets or [cut.side]), OTHER_SIDE[cut.side]
        return tuple(self.buckets or [SOLE_COMPONENT])

    @property
    def buckets(self) -> dict[str, dict[str, int]]:
        """The sizes of each by its name, from the smallest on."""
        lists = self.config.buckets
        rows = sorted(zip(*lists.values(), strict=True), key=lambda sizes: (math.prod(sizes), sizes))
        return {"x".join(map(str, sizes)): dict(zip(lists, sizes, strict=True)) for sizes in rows}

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
        """The same job, with that component's own name, output path and sizes."""
        if name == SOLE_COMPONENT:
            return self
        job = self.with_config(replace(self.config, shapes=self.config.shapes | self.buckets.get(name, {})))
        return replace(job, name=f"{self.name}.{name}", out=self.out and component_path(self.out, name))

    def with_config(self, config: Config) -> "Job":
        return replace(self, point=replace(self.point, config=config))


def component_path(out: Path, name: str) -> Path:
    return out if name == SOLE_COMPONENT else out.with_stem(f"{out.stem}.{name}")


def context_path(out: Path) -> Path:
    return out.with_stem(f"{out.stem}_ctx")


def lock_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.lock.json")


class Subject(NamedTuple):
    """A model that jobs are about."""

    model: str
    name: str
    entry: int | None
    """Its place in a zoo file, which may list it twice."""


class Pairing(NamedTuple):
    subject: Subject
    point: Point
    point_number: int


Finder = Callable[[tuple[str, ...]], list[tuple[str, str]]]
"""From what the user named to each model's path and name."""


def plan(
    models: Sequence[str],
    points: Sequence[Point],
    out: Path | None = None,
    writes: bool = False,
    is_sweep: bool = False,
) -> list[Job]:
    """Make a job of each model at each point. Those of one model come together, so that they share its tasks."""
    find: Finder = functools.cache(lambda given: list(dict.fromkeys(_find(given))))
    pairings = [
        Pairing(subject, own_point, number)
        for number, point in enumerate(points)
        for subject, own_point in _subjects(tuple(models), point, find)
    ]
    if not pairings:
        raise BadInput("no model given; name a file, a folder or hf://owner/repo/file")
    given = {model for each in pairings for model in models or _named(each.point.config)}
    is_batch = is_sweep or len(pairings) > 1 or any(Path(model).is_dir() for model in given)
    if is_batch and out and out.is_file():
        raise BadInput(f"{out}: with several jobs, -o names a folder")

    names = _unique_names(each.subject for each in pairings)
    rank = {subject: place for place, subject in enumerate(names)}
    outputs = OutputPaths(out, writes, is_batch, Counter(each.point.config.output for each in pairings))
    jobs = []
    for place, (subject, point, number) in enumerate(sorted(pairings, key=lambda each: rank[each.subject])):
        stem = f"{names[subject]}.{number}" if len(points) > 1 else names[subject]
        path = outputs.path_for(f"{stem}.fit.onnx", point.config)
        jobs.append(Job(subject.model, point, names[subject], path, among_others=len(names) > 1, place=place))
    return jobs


@dataclass(frozen=True)
class OutputPaths:
    """Where the jobs of one command write their models."""

    out: Path | None
    """From `-o`. It wins over the key `output`."""
    writes: bool
    is_batch: bool
    jobs_by_output_key: Counter[str | None]

    def path_for(self, default_name: str, config: Config) -> Path | None:
        configured = config.output if self.writes and not self.out else None
        place = Path(configured).expanduser() if configured else self.out
        if place is None:
            return Path(default_name) if self.writes and not self.is_batch else None
        is_its_own_file = bool(configured) and self.jobs_by_output_key[configured] == 1 and place.suffix == ".onnx"
        is_file = (is_its_own_file or not self.is_batch) and not place.is_dir()
        return place if is_file else place / default_name


def _unique_names(subjects: Iterable[Subject]) -> dict[Subject, str]:
    """Number those that repeat a name, in any letter case, since the names become those of files."""
    names = {}
    uses = Counter[str]()
    for subject in dict.fromkeys(subjects):
        uses[subject.name.casefold()] += 1
        number = uses[subject.name.casefold()]
        names[subject] = subject.name if number == 1 else f"{subject.name}~{number}"
    return names


def _subjects(models: tuple[str, ...], point: Point, find: Finder) -> list[tuple[Subject, Point]]:
    """The models of one point. If the command line names some, only those are meant.

    One that a zoo file lists has the keys of its entry there, and so a point of its own.
    """
    in_zoo = [
        (Subject(model, _name_in_a_zoo(model, name), entry), member)
        for entry, member in enumerate(point.members)
        for model, name in find(tuple(_named(member.config)))
    ]
    if in_zoo and not models:
        return in_zoo
    chosen = []
    for model, name in find(models or tuple(_named(point.config))):
        path = os.path.realpath(model)
        entries = [(subject, member) for subject, member in in_zoo if os.path.realpath(subject.model) == path]
        chosen += entries or [(Subject(model, name, None), point)]
    return chosen


def _name_in_a_zoo(model: str, stem: str) -> str:
    """Many are called model.onnx, and go by their folders."""
    return Path(model).parent.name or stem if stem == "model" else stem


def models_named_in(configs: Sequence[Config]) -> list[str]:
    """The models that these configs name, with each folder replaced by the models in it."""
    named = dict.fromkeys(model for config in configs for model in _named(config))
    return [model for model, _ in _find(list(named))]


def visible_files(folder: Path, suffixes: tuple[str, ...] | None = None) -> list[Path]:
    """In it and below. Hidden files are other tools' business, such as the ._NAME.onnx that macOS leaves."""
    paths = (path for path in sorted(folder.rglob("*")) if not path.is_dir())
    paths = (path for path in paths if suffixes is None or path.suffix.lower() in suffixes)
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
    if isinstance(config.model, list):
        return [str(model) for model in config.model]
    return [str(config.model)] if config.model else []


def _find(models: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each model, and a name for it."""
    for model in map(mask_urls, models):  # No model is read with credentials, and its name is shown everywhere.
        folder = Path(os.path.expanduser(model))  # noqa: PTH111 - that one raises for ~stranger
        if model.startswith(HUB):
            uri = on_the_hub(model)
            stem = PurePosixPath(uri.path_in_repo).stem
            yield model, PurePosixPath(uri.id).name if stem == "model" else stem
        elif folder.is_dir():
            if not (paths := visible_files(folder, SUFFIXES)):
                raise BadInput(f"{model}: no {', '.join(SUFFIXES)} file in this folder")
            yield from ((str(path), path.relative_to(folder).with_suffix("").as_posix()) for path in paths)
        else:
            yield str(folder), folder.stem
