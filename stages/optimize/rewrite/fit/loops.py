"""A Loop or a Scan with a small fixed number of trips, as so many copies of its body. The weights stay shared."""

from collections.abc import Sequence

import onnx_ir as ir

from ....model.constants import constant
from ....model.draft import Declined, Draft, dims, given, need
from ....model.editor import Replacement
from ....model.reading import attribute, bodies, is_op, operand, past_identities, rank

MAX_TRIPS = 64
MAX_NODES = 20_000


class Body:
    def __init__(self, node: ir.Node, trips: int, op: Draft) -> None:
        self.graph: ir.Graph = attribute(node, "body")
        self._op = op
        need(0 < trips <= MAX_TRIPS, f"it does not have 1 to {MAX_TRIPS} trips")
        need(trips * len(self.graph) <= MAX_NODES, f"it would be more than {MAX_NODES:,} nodes")
        need(not any(map(bodies, self.graph)), "its body has an If, Loop or Scan")
        self._constants: dict[ir.Value, ir.Value] = {}
        for value in (*self.graph.initializers.values(), *(n.outputs[0] for n in self.graph if is_op(n, "Constant"))):
            if (tensor := constant(value)) is None:
                raise Declined("its body has a sparse constant")
            self._constants[value] = op.weight(tensor)

    def trip(self, inputs: Sequence[ir.Value]) -> list[ir.Value]:
        copies = self._constants | dict(zip(self.graph.inputs, inputs, strict=True))
        for node in self.graph:
            if not is_op(node, "Constant"):
                results = self._op.like(node, *(value and copies.get(value, value) for value in node.inputs))
                copies |= dict(zip(node.outputs, results, strict=True))
        return [copies.get(value, value) for value in self.graph.outputs]


def loop(node: ir.Node, op: Draft) -> Replacement:
    trips = op.numbers(operand(node, 0))[0]
    body = Body(node, trips, op)
    number, condition, *_ = body.graph.inputs
    if operand(node, 1):
        goes_on = past_identities(body.graph.outputs[0])
        is_always_true = goes_on is condition or (op.known(goes_on) is not None and all(op.numbers(goes_on)))
        need(all(op.numbers(node.inputs[1])) and is_always_true, "it may end early")

    state, trips_results = [given(value) for value in node.inputs[2:]], []
    for trip in range(trips):
        counter = op.constant([trip] if rank(number) == 1 else trip, ir.DataType.INT64)
        _, *results = body.trip([counter, op.constant([True] if rank(condition) == 1 else True), *state])
        trips_results.append(results[len(state) :])
        state = results[: len(state)]
    return [*state, *(_stacked(each, 0, op) for each in zip(*trips_results, strict=True))]


def scan(node: ir.Node, op: Draft) -> Replacement:
    need(op.opset >= 9, "before opset 9 a Scan has a batch")
    count = attribute(node, "num_scan_inputs")
    state, sequences = [given(value) for value in node.inputs[:-count]], node.inputs[-count:]
    axes = attribute(node, "scan_input_axes", [0] * count)
    are_reversed = attribute(node, "scan_input_directions", [0] * count)
    trips = dims(sequences[0])[axes[0]]
    body = Body(node, trips, op)

    trips_results = []
    for trip in range(trips):
        places = [trips - 1 - trip if is_reversed else trip for is_reversed in are_reversed]
        elements = [op.Gather(each, at, axis=axis) for each, at, axis in zip(sequences, places, axes, strict=True)]
        results = body.trip([*state, *elements])
        trips_results.append(results[len(state) :])
        state = results[: len(state)]

    scanned = list(zip(*trips_results, strict=True))
    axes = attribute(node, "scan_output_axes", [0] * len(scanned))
    are_reversed = attribute(node, "scan_output_directions", [0] * len(scanned))
    ordered = (each[::-1] if is_reversed else each for each, is_reversed in zip(scanned, are_reversed, strict=True))
    return [*state, *(_stacked(each, axis, op) for each, axis in zip(ordered, axes, strict=True))]


def _stacked(values: Sequence[ir.Value], axis: int, op: Draft) -> ir.Value:
    slices = (op.Unsqueeze(each, [axis]) if op.opset >= 13 else op.Unsqueeze(each, axes=[axis]) for each in values)
    return op.Concat(*slices, axis=axis)
