"""A Slice that takes back one input of a Concat. Only ONNX Runtime's training build has a transformer for it."""

import onnx_ir as ir

from ...model.draft import Draft, dims
from ...model.editor import Replacement
from ...model.reading import attribute, operand, producer
from ..passes import on_nodes


def taken_back(node: ir.Node, op: Draft) -> Replacement:
    if (concat := producer(node.inputs[0], "Concat")) is None:
        return None
    start, *others = op.numbers(operand(node, 1))
    end, *_ = op.numbers(operand(node, 2))
    axis = op.numbers(node.inputs[3])[0] if operand(node, 3) else 0
    step = op.numbers(node.inputs[4])[0] if operand(node, 4) else 1
    if others or step != 1 or (axis - attribute(concat, "axis")) % len(dims(concat.inputs[0])):
        return None
    sizes = [dims(value)[axis] for value in concat.inputs]
    spans = [range(sum(sizes[:place]), sum(sizes[: place + 1])) for place in range(len(sizes))]
    input_by_span = dict(zip(spans, concat.inputs, strict=True))
    sliced_span = range(sum(sizes))[start:end]
    return input_by_span.get(sliced_span)


CONCAT_SLICE_ELIMINATION = on_nodes({"Slice": taken_back})
