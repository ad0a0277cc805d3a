"""Remarks on the model as a whole. They never change a verdict. A validator is one function and one entry."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import onnx

from ..model import protos
from .records import Patterns, Resolved

SHOWN = 5
"""Of the places that have the same fault."""


@dataclass(frozen=True)
class Subject:
    model: onnx.ModelProto
    loaded: onnx.ModelProto
    """The graph that ONNX Runtime arrives at."""
    resolved: Resolved
    patterns: Patterns


def constant_folding(subject: Subject) -> Iterator[str]:
    known = {"", *(name for name, _ in protos.constants(subject.model))}
    known -= {value.name for value in subject.model.graph.input} if subject.model.ir_version >= 4 else set()
    foldable = Counter[str]()
    for node in protos.nodes(subject.model):
        is_opaque = node.op_type.startswith(("Random", "DequantizeLinear")) or protos.subgraphs(node)
        if known.issuperset(node.input) and not is_opaque:
            known.update(node.output)
            foldable[node.op_type] += node.op_type != "Constant"
    if foldable := +foldable:
        kinds = ", ".join(f"{count} {op_type}" for op_type, count in foldable.most_common(SHOWN))
        yield f"{foldable.total()} of the nodes compute from constants alone ({kinds}); see constant-folding."


def dynamic_input(subject: Subject) -> Iterator[str]:
    for value in subject.model.graph.input:
        if value.type.HasField("tensor_type") and not _is_static(value):
            sizes = [
                d.dim_param or (str(d.dim_value) if d.dim_value > 0 else "?") for d in value.type.tensor_type.shape.dim
            ]
            yield f"The input {value.name} has the dynamic shape [{', '.join(sizes) or '…'}]."


def pattern_matching(subject: Subject) -> Iterator[str]:
    patterns = subject.patterns
    odd = [found for found in patterns.found if found.reason or found.form == "by_module"]
    for found in odd[:SHOWN]:
        where = patterns.modules.get(found.nodes[0]) or patterns.names[found.nodes[0]] or f"node {found.nodes[0]}"
        if found.reason:
            yield f"{where} looks like {found.kind} but is not: {found.reason}. A provider may take it for one."
        else:
            yield f"{where} is {found.kind} by its module, in a form that no rewrite matches."
    if len(odd) > SHOWN:
        yield f"{len(odd) - SHOWN} more places are like those."


def qdq(subject: Subject) -> Iterator[str]:
    nodes, constants = list(protos.nodes(subject.model)), dict(protos.constants(subject.model))
    quantizers = {node.output[0]: node for node in nodes if node.op_type == "QuantizeLinear" and node.output}
    read = {name for node in nodes for name in node.input} | {value.name for value in subject.model.graph.output}

    def scalar(node: onnx.NodeProto, place: int) -> float | None:
        if place >= len(node.input) or not node.input[place]:
            return 0.0
        tensor = constants.get(node.input[place])
        return float(onnx.numpy_helper.to_array(tensor).item()) if tensor and set(tensor.dims) <= {1} else None

    faults = [
        f"Nothing reads the result of {node.name or name}." for name, node in quantizers.items() if name not in read
    ]
    for node in nodes:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear") and len(node.input) > 1:
            name, scale = node.name or node.output[0], scalar(node, 1)
            if scale is not None and not 0 < scale < float("inf"):
                faults.append(f"{name} has the scale {scale:g}; a scale must be positive and finite.")
            source = quantizers.get(node.input[0])
            for place, what in ((1, "scale"), (2, "zero point")):
                first, second = (scalar(source, place), scalar(node, place)) if source else (None, None)
                if first is not None and second is not None and first != second:
                    faults.append(f"{name} dequantizes with the {what} {second:g} what was quantized with {first:g}.")
    yield from faults[:SHOWN]
    if len(faults) > SHOWN:
        yield f"{len(faults) - SHOWN} more quantizers have such faults."


def shape_inference(subject: Subject) -> Iterator[str]:
    graph = subject.loaded.graph
    if subject.resolved.obstacle:
        yield f"The shapes are ONNX's own, as ONNX Runtime cannot open the model: {subject.resolved.obstacle}"
    known = {value.name for value in (*graph.value_info, *graph.output) if _is_static(value)}
    unknown = [
        name for node in graph.node if node.op_type != "Constant" for name in node.output if name and name not in known
    ]
    if unknown and all(map(_is_static, graph.input)):
        yield f"The inputs are static, yet {len(unknown)} tensors have no known shape at load, from {unknown[0]} on."


def _is_static(value: onnx.ValueInfoProto) -> bool:
    kind = value.type.tensor_type
    return kind.HasField("shape") and all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in kind.shape.dim)


VALIDATORS: Mapping[str, Callable[[Subject], Iterator[str]]] = {
    validator.__name__: validator
    for validator in (constant_folding, dynamic_input, pattern_matching, qdq, shape_inference)
}
