"""Keep a model that has just been quantized clear of what its provider refuses or gets wrong.

Whether it does depends on the scales and on the neighbours, so it shows only now. On the CPU nothing changes.
"""

import onnx_ir as ir

from onnxfit.conf.backends import BACKENDS

from ..model.draft import Draft, given
from ..model.editor import Editor, Replacement
from ..model.qdq import group, is_quantized_next
from ..model.reading import attribute, is_op, producer
from ..model.records import File
from ..model.traits import RESHAPES
from ..providers import books
from ..providers.faults.catalog import faults_of
from ..providers.faults.ungroup import repair_for, spacer, spacer_before
from ..providers.features import features
from ..providers.units import Unit
from .forms import takes_group


def legalize(editor: Editor, quantized: set[ir.Node], book: File, provider: str) -> None:
    model, rules = editor.model, books.read(book.path)

    def is_a_refused_group(node: ir.Node) -> bool:
        """A float node between quantized ones looks like a QDQ group too."""
        if node in quantized or node.graph is not model.graph or is_op(node, "Shape", "Size"):
            return False
        return group(node) is not None and not takes_group(rules, node, model.opset_imports)

    def fails_before_its_quantizer(node: ir.Node) -> bool:
        failing = BACKENDS[provider].quantizing.fails_before_quantizers
        return node not in quantized and is_quantized_next(node, *failing)

    def is_a_slow_or_refused_cast_of_bytes(node: ir.Node) -> bool:
        if not is_quantized_next(node, "Cast") or _before_widening(node).dtype != ir.DataType.UINT8:
            return False
        return _before_widening(node) is not node.inputs[0] or not rules.takes(
            "Cast", features(Unit("Cast", node, (node,)), model.opset_imports)
        )

    editor.rewrite(lambda node: _as_dequantizer if is_a_slow_or_refused_cast_of_bytes(node) else None)
    editor.rewrite(lambda node: _with_a_spacer_before if is_a_refused_group(node) else None)
    editor.rewrite(lambda node: _with_a_spacer_after if fails_before_its_quantizer(node) else None)
    faults = faults_of(provider, rules.devices[0])
    repaired, _ = editor.rewrite(lambda node: repair_for(editor, faults, node, _is_on_provider))
    if repaired:  # A node that has left its group may leave a quantizer between floats.
        editor.rewrite(lambda node: repair_for(editor, faults, node, _is_on_provider))


def _is_on_provider(node: ir.Node) -> bool:
    """The model has been fitted, so only its edges are boundaries with the CPU."""
    return True


def _as_dequantizer(cast: ir.Node, op: Draft) -> Replacement:
    return _dequantized_bytes(_before_widening(cast), op)


def _before_widening(cast: ir.Node) -> ir.Value:
    """What a Cast reads or, if widen-integers has led that through int32, what it read before."""
    magnitude = producer(cast.inputs[0], "Abs")
    widening = producer(magnitude.inputs[0], "Cast") if magnitude else None
    is_widened = widening and attribute(widening, "to") == ir.DataType.INT32
    return given((widening if widening and is_widened else cast).inputs[0])


def _dequantized_bytes(value: ir.Value, op: Draft) -> ir.Value:
    """Bytes are quantized numbers with a scale of 1. So the nodes that rearrange them first become QDQ groups."""
    one, zero = op.constant(1, ir.DataType.FLOAT), op.constant(0, ir.DataType.UINT8)
    if move := producer(value, "Transpose", *RESHAPES):
        (moved,) = op.like(move, _dequantized_bytes(given(move.inputs[0]), op), *move.inputs[1:])
        value = op.QuantizeLinear(moved, one, zero)
    return op.DequantizeLinear(value, one, zero)


def _with_a_spacer_before(node: ir.Node, op: Draft) -> Replacement:
    inputs = list(node.inputs)
    first_float = next(place for place, value in enumerate(inputs) if value and value.dtype == ir.DataType.FLOAT)
    inputs[first_float] = spacer_before(node, inputs[first_float], op)
    return op.like(node, *inputs)


def _with_a_spacer_after(node: ir.Node, op: Draft) -> Replacement:
    return spacer(op.like(node, *node.inputs)[0], op)
