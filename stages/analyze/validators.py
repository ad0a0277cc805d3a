"""Remarks on the model as a whole. They never change a verdict. A validator is one function and one entry."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..model.qdq import QUANTIZERS, parameters
from ..model.reading import all_nodes, bodies, is_static, operand, sizes
from ..model.records import Repeat
from ..workspace import Workspace
from . import origins
from .opened import resolved_graph, users_graph
from .precompiled import is_context
from .records import Information, Patterns, Resolved

SHOWN = 5
"""The most places that are listed for one kind of fault."""


@dataclass(frozen=True)
class Subject:
    model: ir.Model
    loaded: ir.Model
    """The graph that ONNX Runtime arrives at."""
    resolved: Resolved
    patterns: Patterns
    repeats: tuple[Repeat, ...]
    """The layers that `model` lacks."""

    def count(self, node: ir.Node) -> int:
        """How many of the user's nodes a node of `model` stands for."""
        return 1 + sum(each.copies for each in self.repeats if origins.places(node.name)[0] in each.layer)


def inform(
    workspace: Workspace, structure: Blob, resolved: Resolved, patterns: Patterns, repeats: tuple[Repeat, ...] = ()
) -> tuple[Information, ...]:
    model = users_graph(workspace, structure, repeats)
    loaded = resolved_graph(workspace, resolved.graph)
    subject = Subject(model, loaded, resolved, patterns, repeats)
    return tuple(Information(validator.__name__, message) for validator in VALIDATORS for message in validator(subject))


def constant_folding(subject: Subject) -> Iterator[str]:
    known: set[ir.Value] = set()
    foldable = Counter[str]()
    for node in all_nodes(subject.model):
        is_known = all(v is None or v in known or (v.is_initializer() and not v.is_graph_input()) for v in node.inputs)
        if is_known and not node.op_type.startswith(("Random", "DequantizeLinear")) and not bodies(node):
            known.update(node.outputs)
            if node.op_type != "Constant":
                foldable[node.op_type] += subject.count(node)
    if foldable:
        kinds = ", ".join(f"{count} {op_type}" for op_type, count in foldable.most_common(SHOWN))
        yield f"{foldable.total()} of the nodes compute from constants alone ({kinds}); see constant-folding."


def dynamic_input(subject: Subject) -> Iterator[str]:
    for value in subject.model.graph.inputs:
        if isinstance(value.type, ir.TensorType) and not is_static(value):
            shape = ", ".join(str(size or "?") for size in sizes(value.shape) or ())
            yield f"The input {value.name} has the dynamic shape [{shape or '…'}]."


def pattern_matching(subject: Subject) -> Iterator[str]:
    patterns = subject.patterns
    odd = [match for match in patterns.found if match.reason or match.form == "by_module"]
    for match in odd[:SHOWN]:
        first = match.nodes[0]
        where = patterns.modules.get(first) or patterns.names[first] or f"node {first}"
        if match.reason:
            yield f"{where} looks like {match.kind} but is not: {match.reason}. A provider may take it for one."
        else:
            yield f"{where} is {match.kind} by its module, in a form that no rewrite matches."
    if len(odd) > SHOWN:
        yield f"{len(odd) - SHOWN} more places are like those."


def qdq(subject: Subject) -> Iterator[str]:
    quantizers = (node for node in all_nodes(subject.model) if node.op_type in QUANTIZERS)
    faults = {fault: subject.count(node) for node in quantizers for fault in _faults(node)}
    shown = [*faults][:SHOWN]
    yield from shown
    if more := sum(faults.values()) - len(shown):
        yield f"{more} more quantizers have such faults."


def _faults(node: ir.Node) -> Iterator[str]:
    if node.op_type == "QuantizeLinear" and not any(v.uses() or v.is_graph_output() for v in node.outputs):
        yield f"Nothing reads the result of {node.name}."
    if (scale := parameters(node)[0]) is not None and not 0 < scale < math.inf:
        yield f"{node.name} has the scale {scale:g}; a scale must be positive and finite."
    if (x := operand(node, 0)) and (source := x.producer()) and source.op_type == "QuantizeLinear":
        for what, first, second in zip(("scale", "zero point"), parameters(source), parameters(node), strict=True):
            if first is not None and second is not None and first != second:
                yield f"{node.name} dequantizes with the {what} {second:g} what was quantized with {first:g}."


def dynamic_quantization(subject: Subject) -> Iterator[str]:
    if count := sum(subject.count(n) for n in all_nodes(subject.model) if n.op_type.startswith("DynamicQuantize")):
        yield (
            f"The model is quantized dynamically, for a CPU: it works out its scales in every run ({count} nodes). "
            "An NPU needs fixed scales, or else computes it in floats. "
            "Start from the float model, with `onnxfit build quantize=auto --data SAMPLES`."
        )


def shape_inference(subject: Subject) -> Iterator[str]:
    graph = subject.loaded.graph
    if subject.resolved.error and not any(map(is_context, graph)):
        yield f"The shapes are ONNX's own, as ONNX Runtime cannot open the model: {subject.resolved.error}"
    results = ((value, str(node.name)) for node in graph if node.op_type != "Constant" for value in node.outputs)
    unknown = {value.name: maker for value, maker in results if value.name and not is_static(value)}
    if unknown and all(map(is_static, graph.inputs)):
        copies = subject.resolved.copies
        count = len(unknown) + sum(copies[maker] for maker in unknown.values())
        yield f"The inputs are static, yet {count} tensors have no known shape at load, from {next(iter(unknown))} on."


VALIDATORS = (constant_folding, dynamic_input, pattern_matching, qdq, dynamic_quantization, shape_inference)
