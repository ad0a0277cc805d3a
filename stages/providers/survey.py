"""Probe one subject over its whole grid, and condense the answers. `rules generate` runs one such task for each."""

import copy
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import onnx
import onnx_ir as ir

from ..model import protos
from ..runtime.children import Died
from ..workspace import Workspace
from .condense import condense
from .features import features
from .grid import composites, sample, variations
from .grid.seeds import seeds
from .groups import groups
from .neighbours import NEIGHBOUR, surround
from .probe import ask
from .records import Answer, Installation, Observation, Survey
from .units import Unit, lift_constants, units

NO_BUILDER = "are not supported by"
"""QNN's words for an operator that it has no code for. No other form of that operator needs asking about."""


def subjects(workspace: Workspace) -> tuple[str, ...]:
    return tuple(sorted({*seeds(), *composites.subjects()}))


def survey(workspace: Workspace, subject: str, provider: Installation) -> Survey:
    observations = observe(workspace, subject, provider)
    return Survey(condense(observations), len(observations))


def observe(workspace: Workspace, subject: str, provider: Installation) -> list[Observation]:
    observations, asked = [], Counter[str]()
    for model in _models(subject):
        if (unit := _unit(model, subject)) is None:
            continue
        seen = features(unit, {opset.domain: opset.version for opset in model.opset_import})
        # Patterns vary in ways that their features do not show, so all of them are asked.
        asked[str(seen)] += 1
        if asked[str(seen)] > 1 and not unit.is_pattern:
            continue
        answer = _ask(workspace, model, provider)
        if answer.outcome != "unknown":
            observations.append(Observation(seen, answer))
        if (
            not unit.is_pattern
            and len(observations) == 3
            and all(f"`{unit.core.op_type}` {NO_BUILDER}" in o.answer.reason for o in observations)
        ):
            break
    return observations


def _ask(workspace: Workspace, model: onnx.ModelProto, provider: Installation) -> Answer:
    """One crash says nothing, but a sample that kills a fresh process too has its answer."""
    for _ in range(2):
        with suppress(Died):
            return ask(workspace, model, provider)
    return Answer("fails", "The compiler crashes.")


def _models(subject: str) -> Iterator[onnx.ModelProto]:
    if subject not in composites.subjects():
        valid = [seed for seed in seeds()[subject] if sample.build(seed)]
        yield from filter(None, map(sample.build, variations.grid(valid) if valid else ()))
        return
    for model in composites.composites(subject):
        for place, node in enumerate(protos.nodes(model)):
            node.name = node.name or f"{'n' if subject.startswith('pattern:') or subject == 'If' else NEIGHBOUR}{place}"
        try:
            model = onnx.shape_inference.infer_shapes(model, strict_mode=True)
        except onnx.shape_inference.InferenceError:
            continue
        if not subject.startswith("pattern:"):
            yield copy.deepcopy(model)
        surround(model, [value.name for value in (*model.graph.input, *model.graph.output)])
        yield model


def _unit(proto: onnx.ModelProto, subject: str) -> Unit | None:
    model = lift_constants(ir.serde.deserialize_model(proto))
    if subject.startswith("pattern:"):
        return next((unit for unit in groups(model) if unit.subject == subject), None)
    return next(unit for unit in units(model.graph) if unit.core.name == sample.CORE)
