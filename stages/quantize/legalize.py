"""Keep a model that has just been quantized clear of what its provider refuses or gets wrong.

Whether it does depends on the scales and on the neighbours, so it shows only now. On the CPU nothing changes.
"""

import onnx_ir as ir

from onnxfit.conf.backends import BACKENDS

from ..model.draft import Draft
from ..model.editor import Editor, Replacement
from ..model.qdq import group, is_quantized_next
from ..model.reading import is_op
from ..model.records import File
from ..providers import books
from ..providers.faults.qnn import BY_PROVIDER
from ..providers.faults.ungroup import repair_for, spacer, spacer_before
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

    editor.rewrite(lambda node: _with_a_spacer_before if is_a_refused_group(node) else None)
    editor.rewrite(lambda node: _with_a_spacer_after if fails_before_its_quantizer(node) else None)
    editor.rewrite(lambda node: repair_for(editor, BY_PROVIDER.get(provider, ()), node, _is_on_provider))


def _is_on_provider(node: ir.Node) -> bool:
    """The model has been fitted, so only its edges are boundaries with the CPU."""
    return True


def _with_a_spacer_before(node: ir.Node, op: Draft) -> Replacement:
    inputs = list(node.inputs)
    first_float = next(place for place, value in enumerate(inputs) if value and value.dtype == ir.DataType.FLOAT)
    inputs[first_float] = spacer_before(node, inputs[first_float], op)
    return op.like(node, *inputs)


def _with_a_spacer_after(node: ir.Node, op: Draft) -> Replacement:
    return spacer(op.like(node, *node.inputs)[0], op)
