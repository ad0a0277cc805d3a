"""A token's position. In a fixed cache it is not the token's slot, so it has to come from an input."""

import numpy as np
import onnx_ir as ir

from ..errors import BadInput
from ..model import graphs
from ..model.constants import constant
from ..model.draft import Draft, dims, dtype, given
from ..model.editor import Editor, Replacement
from ..model.reading import attribute, is_op, operand, producer, reads, static
from ..samples.running import numpy_type, run
from ..workspace import Workspace
from .slots import Slots

OFFSETS = (0, 1, 2)
"""Some tables of positions begin with rows for padding."""
LEAST_ROWS = 2048
"""A caller that lets old entries go comes to positions beyond the cache's length."""


def from_input(node: ir.Node, op: Draft, positions: ir.Value, first: int) -> Replacement:
    """For a node that turns the new tokens' slots into floats. What compares slots, as a causal mask does, stays."""
    count, table = dims(positions)[-1], constant(node.inputs[0])
    is_table = table is not None and table.dtype.is_floating_point()
    if is_op(node, "Slice"):
        arrays = [op.known(value) for value in node.inputs[1:] if value]
        settings = [None if array is None else array.tolist() for array in arrays]
        if not is_table or settings[:2] != [[first], [first + count]] or settings[3:] not in ([], [[1]]):
            return None
        return op.Gather(
            node.inputs[0],
            op.reshape(positions, [count]),
            axis=op.numbers(node.inputs[3])[0] if operand(node, 3) else 0,
        )
    is_cast = is_op(node, "Cast") and dtype(node.outputs[0]).is_floating_point()
    slots = op.known(node.inputs[0] if is_cast else operand(node, 1)) if is_cast or is_table else None
    if slots is None or slots.dtype.kind != "i" or not slots.ndim or attribute(node, "axis", 0):
        return None
    for offset in (each for each in OFFSETS if np.array_equal(slots.ravel(), np.arange(count) + first + each)):
        shifted = op.reshape(op.Add(positions, offset) if offset else positions, slots.shape)
        return op.like(node, *node.inputs[: 0 if is_cast else 1], shifted)
    return None


def past_length_from_input(node: ir.Node, op: Draft, slots: Slots) -> Replacement:
    """For an Add of the past's length to a count of the new tokens, as in M2M100 and RoBERTa."""
    for length, counts in (node.inputs, node.inputs[::-1]):
        number = op.known(length)
        is_length = number is not None and number.ravel().tolist() == [slots.first] and constant(length) is None
        if is_length and producer(counts, "CumSum") and op.known(counts) is None:
            return op.Add(counts, op.Cast(op.Sub(slots.first, slots.gap(op)), to=dtype(counts)))
    return None


def require_room(workspace: Workspace, model: ir.Model, positions: ir.Value, length: int) -> None:
    """Raises `BadInput` if a table that is looked up by position has no row for the cache's last token."""
    of_positions = _of_positions_alone(model.graph, positions)
    for node in model.graph:
        if not is_op(node, "Gather") or node.inputs[1] not in of_positions or node.inputs[0] in of_positions:
            continue
        shape, indices = static(node.inputs[0]), given(node.inputs[1])
        last = np.full(dims(positions), length - 1, numpy_type(dtype(positions)))
        (result,) = run(workspace, graphs.part(model, [indices], [positions]), [{str(positions.name): last}], "disable")
        if not shape or isinstance(result, str):
            continue
        rows, highest = shape[attribute(node, "axis", 0)], int(result[str(indices.name)].max())
        if highest >= rows:
            usable = rows - (highest - (length - 1))
            raise BadInput(
                f"decoder.cache_length is {length:,}, and the model has only {usable:,} positions: "
                f"its table {given(node.inputs[0]).name} has {rows:,} rows"
            )


def _of_positions_alone(graph: ir.Graph, positions: ir.Value) -> set[ir.Value]:
    """The values that depend on the positions, and on no other input."""
    moving, of_others = {positions}, set(graph.inputs) - {positions}
    for node in graph:
        for values in (each for each in (moving, of_others) if not each.isdisjoint(reads(node))):
            values.update(node.outputs)
    return moving - of_others


def tabulate(workspace: Workspace, editor: Editor, positions: ir.Value, length: int) -> None:
    """Look each Cos and Sin of the positions up. In half precision, an angle of 1,000 is only known to a half."""
    graph, shape = editor.model.graph, dims(positions)
    count = shape[-1]
    of_positions = _of_positions_alone(graph, positions)
    waves = [node.outputs[0] for node in graph if is_op(node, "Cos", "Sin")]
    waves = [each for each in waves if each in of_positions and np.prod((static(each) or [0])[:-1]) == np.prod(shape)]
    if not waves:
        return
    starts, kind = range(0, max(length, LEAST_ROWS), count), numpy_type(dtype(positions))
    feeds = ({str(positions.name): np.resize(np.arange(start, start + count, dtype=kind), shape)} for start in starts)
    results = run(workspace, graphs.part(editor.model, waves, [positions]), feeds, "disable")

    def looked_up(node: ir.Node, op: Draft) -> Replacement:
        name, result = str(node.outputs[0].name), dims(node.outputs[0])
        rows = np.concatenate(
            [each[name].reshape(-1, result[-1])[:count] for each in results if isinstance(each, dict)]
        )
        table = editor.new_weight(f"{name}/table", ir.tensor(rows[: starts.stop]))
        return op.reshape(op.Gather(table, positions), result)

    if all(isinstance(each, dict) for each in results):
        editor.rewrite(lambda node: looked_up if node.outputs and node.outputs[0] in waves else None)
