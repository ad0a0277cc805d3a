"""Probe one subject over its whole grid. `rules generate` runs one such task for each."""

import copy
import random
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

import onnx
import onnx_ir as ir

from ..model import protos
from ..runtime.children import Crashed, Died
from ..workspace import Workspace
from .features import features
from .grid import blocked, composites, sample, variations
from .grid.corners import corners
from .grid.seeds import seeds
from .groups import groups
from .neighbours import NEIGHBOUR, surround
from .particulars import NEGATIVE
from .probe import ask
from .records import COMPILED, Answer, Features, Installation, Observation
from .units import Unit, lift_constants, units

T = TypeVar("T")
Question = tuple[onnx.ModelProto, Iterable[onnx.ModelProto], bool]
"""A model, its resized copies, and whether to ask even if another had the same features."""


def subjects(workspace: Workspace) -> tuple[str, ...]:
    return tuple(sorted({*seeds(), *composites.subjects(), blocked.NBITS}))


def survey(workspace: Workspace, subject: str, provider: Installation, one_in: int = 1) -> list[Observation]:
    """Probe a subject over its grid or, with `one_in`, over a seeded sample of it."""
    observations: list[Observation] = []
    asked: set[str] = set()
    for model, resized, is_new in _models(subject, one_in):
        seen = _features(model, subject)
        if seen is None or (str(seen) in asked and not is_new):
            continue
        asked.add(str(seen))
        of_model = _observe(workspace, model, seen, provider)
        # Only what is taken can be wrong at another size.
        is_taken = of_model and of_model[0].answer.outcome == "takes"
        if is_taken and not provider.target.is_reference:
            for other in resized:
                more = _observe(workspace, other, _features(other, subject) or seen, provider)
                of_model += [each for each in more if each.answer.outcome in COMPILED]
        observations += of_model
        if len(observations) == 3 and all(_lacks_the_operator(each, subject, provider) for each in observations):
            break
    return observations


def _lacks_the_operator(observation: Observation, subject: str, provider: Installation) -> bool:
    """If the provider has no code for it at all, no other form needs asking about."""
    words = provider.target.backend.messages.no_such_operator
    return words is not None and f"`{subject.rpartition('.')[2]}` {words}" in observation.answer.reason


def _observe(workspace: Workspace, model: onnx.ModelProto, seen: Features, provider: Installation) -> list[Observation]:
    """Probe one model. If its integers may be negative, it is also probed as a node whose integers cannot be."""
    unsigned = {name: "no" for name in NEGATIVE if seen.get(name) == "possible"}
    cases = [(seen | unsigned, False), (seen, True)] if unsigned else [(seen, False)]
    observations = [Observation(case, _ask(workspace, model, provider, negative)) for case, negative in cases]
    return [each for each in observations if each.answer.outcome != "unknown"]


def _ask(workspace: Workspace, model: onnx.ModelProto, provider: Installation, negative: bool) -> Answer:
    """Ask, and retry after a crash. Only a sample that kills a fresh process too counts as failing."""
    # A heap that an earlier sample has damaged can look like a want of memory.
    for excused in (Crashed, Died):
        with suppress(excused):
            return ask(workspace, model, provider, negative)
    return Answer("fails", "The compiler crashes.")


def _subsample(items: Iterable[T], one_in: int) -> Iterator[T]:
    """A seeded sample of about one item in `one_in`. The first is the plainest, and is always among them."""
    dice = random.Random(0)
    return (item for place, item in enumerate(items) if not place or dice.random() * one_in < 1)


def _models(subject: str, one_in: int) -> Iterator[Question]:
    if subject in composites.subjects():
        yield from _completed(subject, _subsample(composites.composites(subject), one_in))
    elif subject in seeds():
        valid = [seed for seed in seeds()[subject] if sample.build(seed)]
        varied = _subsample(variations.grid(valid), one_in) if valid else ()
        for variant in varied:
            if model := sample.build(variant):
                yield model, filter(None, map(sample.build, variations.sizes(variant))), False
        yield from (
            (model, (), True) for model in filter(None, map(sample.build, _subsample(corners(subject), one_in)))
        )
    yield from _completed(subject, blocked.blocked(subject))  # They are few, and chips differ in them.


def _completed(subject: str, models: Iterable[onnx.ModelProto]) -> Iterator[Question]:
    """Each with its names and shapes: at the model's edge, and then between neighbours."""
    is_pattern = subject.startswith("pattern:")  # Patterns vary in ways that their features do not show.
    for model in models:
        for place, node in enumerate(protos.nodes(model)):
            node.name = node.name or f"{'n' if is_pattern or subject == 'If' else NEIGHBOUR}{place}"
        try:
            model = onnx.shape_inference.infer_shapes(model, strict_mode=True)
        except onnx.shape_inference.InferenceError:
            continue
        yield copy.deepcopy(model), (), is_pattern
        surround(model, [value.name for value in (*model.graph.input, *model.graph.output)])
        yield model, (), is_pattern


def _features(model: onnx.ModelProto, subject: str) -> Features | None:
    unit = _unit(model, subject)
    return features(unit, {opset.domain: opset.version for opset in model.opset_import}) if unit else None


def _unit(proto: onnx.ModelProto, subject: str) -> Unit | None:
    model = lift_constants(ir.serde.deserialize_model(proto))
    if subject.startswith("pattern:"):
        return next((unit for unit in groups(model) if unit.subject == subject), None)
    return next(unit for unit in units(model.graph) if unit.core.name == sample.CORE)
