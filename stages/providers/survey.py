"""Probe one subject over its whole grid. `rules generate` runs one such task for each."""

import copy
import random
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import onnx
import onnx_ir as ir

from ..model import protos
from ..model.qdq import QUANTIZERS
from ..runtime.children import Late
from ..workspace import Workspace
from .coverage import Coverage, PairwiseCoverage
from .features import features
from .grid import blocked, composites, sample, variations
from .grid.corners import corners, node_tests
from .grid.seeds import seeds
from .groups import groups
from .neighbours import NEIGHBOUR, surround
from .particulars import NEGATIVE
from .probe import ask
from .records import COMPILED, Answer, Features, Installation, Observation
from .units import Unit, lift_constants, units

T = TypeVar("T")


@dataclass(frozen=True)
class Question:
    model: onnx.ModelProto
    resized: Iterable[onnx.ModelProto] = ()
    is_distinct: bool = False
    """Its features do not show all that may decide, so it is asked even if another had the same."""
    is_node_test: bool = False


def subjects(workspace: Workspace) -> tuple[str, ...]:
    return tuple(sorted({*seeds(), *composites.subjects(), blocked.NBITS}))


def survey(workspace: Workspace, subject: str, provider: Installation, one_in: int = 1) -> list[Observation]:
    """Probe a subject over its grid or, with `one_in`, over a seeded sample of it."""
    observations: list[Observation] = []
    target = provider.target
    is_pairwise = target.backend.is_probed_pairwise
    coverage = PairwiseCoverage() if is_pairwise else Coverage()
    for question in _questions(subject, one_in):
        seen = _features(question.model, subject)
        if seen is None or (not target.takes_floats and _computes_in_floats(subject, seen)):
            continue
        if not (question.is_node_test or coverage.lacks(seen, question.is_distinct)):
            continue
        of_model = _observe(workspace, question.model, seen, provider)
        is_taken = bool(of_model) and of_model[0].answer.outcome == "takes"
        coverage.add(seen, is_taken)
        if is_taken and not (target.is_reference or is_pairwise):  # It may be wrong at another size.
            for other in question.resized:
                more = _observe(workspace, other, _features(other, subject) or seen, provider)
                of_model += [each for each in more if each.answer.outcome in COMPILED]
        observations += of_model
        if len(observations) == 3 and all(_lacks_the_operator(each, subject, provider) for each in observations):
            break
    return observations


def _computes_in_floats(subject: str, seen: Features) -> bool:
    if subject.startswith("pattern:"):
        return seen["quantized"] == "no" and "float" in seen["type"]
    types = (seen.get("in0.type", ""), seen["out.type"])
    is_quantized = subject in QUANTIZERS or any(each.startswith("quantized") for each in seen.values())
    return not is_quantized and any("float" in each or each == "double" for each in types)


def _lacks_the_operator(observation: Observation, subject: str, provider: Installation) -> bool:
    """If the provider has no code for it at all, no other form needs asking about."""
    words = provider.target.backend.messages.no_such_operator
    return words is not None and f"`{subject.rpartition('.')[2]}` {words}" in observation.answer.reason


def _observe(workspace: Workspace, model: onnx.ModelProto, seen: Features, provider: Installation) -> list[Observation]:
    """Probe one model. If its integers may be negative, it is also probed as a node whose integers cannot be."""
    unsigned = {name: "no" for name in NEGATIVE if seen.get(name) == "possible"}
    answer = _ask(workspace, model, provider, negative=False)
    cases = [(seen | unsigned, answer)]
    if unsigned:  # Where nothing runs, values cannot matter.
        cases.append((seen, answer if provider.is_virtual else _ask(workspace, model, provider, negative=True)))
    return [Observation(case, answer) for case, answer in cases if answer.outcome != "unknown"]


def _ask(workspace: Workspace, model: onnx.ModelProto, provider: Installation, negative: bool) -> Answer:
    """A probe is tiny, so one that runs out of time twice has made the compiler hang."""
    for _ in range(2):
        with suppress(Late):
            return ask(workspace, model, provider, negative)
    return Answer("fails", "The compiler does not finish.")


def _subsample(items: Iterable[T], one_in: int) -> Iterator[T]:
    """A seeded sample of about one item in `one_in`. The first is the plainest, and is always among them."""
    dice = random.Random(0)
    return (item for place, item in enumerate(items) if not place or dice.random() * one_in < 1)


def _questions(subject: str, one_in: int) -> Iterator[Question]:
    if subject in composites.subjects():
        yield from _completed(subject, _subsample(composites.composites(subject), one_in))
    elif subject in seeds():
        valid = [seed for seed in seeds()[subject] if sample.build(seed)]
        varied = _subsample(variations.grid(valid), one_in) if valid else ()
        for variant in varied:
            if model := sample.build(variant):
                yield Question(model, resized=filter(None, map(sample.build, variations.sizes(variant))))
        for model in filter(None, map(sample.build, _subsample(corners(subject), one_in))):
            yield Question(model, is_distinct=True)
        for model in filter(None, map(sample.build, _subsample(node_tests(subject), one_in))):
            yield Question(model, is_node_test=True)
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
        yield Question(copy.deepcopy(model), is_distinct=is_pattern)
        surround(model, [value.name for value in (*model.graph.input, *model.graph.output)])
        yield Question(model, is_distinct=is_pattern)


def _features(model: onnx.ModelProto, subject: str) -> Features | None:
    unit = _unit(model, subject)
    return features(unit, {opset.domain: opset.version for opset in model.opset_import}) if unit else None


def _unit(proto: onnx.ModelProto, subject: str) -> Unit | None:
    model = lift_constants(ir.serde.deserialize_model(proto))
    if subject.startswith("pattern:"):
        return next((unit for unit in groups(model) if unit.subject == subject), None)
    return next(unit for unit in units(model.graph) if unit.core.name == sample.CORE)
