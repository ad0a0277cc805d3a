"""Quantize each node in the first form of its scheme that the provider takes. With none, it stays float."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from onnxfit.conf.backends import BACKENDS
from onnxfit.conf.backends.backend import Quantizing

from ..model import graphs
from ..model.draft import Declined, Draft
from ..model.editor import Editor, Replacement
from ..model.qdq import group, is_quantized_next, is_setting
from ..model.reading import bodies, is_op, varying
from ..model.records import File, Model
from ..providers import books
from ..providers.faults.fault import Fault, first_fault
from ..providers.faults.qnn import BY_PROVIDER
from ..providers.faults.ungroup import repair_for, spacer, spacer_before
from ..providers.records import RuleBook
from ..samples.noise import is_random
from ..workspace import Workspace
from .forms import forms_of, takes_group
from .groups import GroupWriter
from .records import FLOAT, SCHEMES, Calibration, Quantized, Scheme
from .saturation import is_guard
from .transform import transform


def quantize(
    workspace: Workspace,
    model: Model,
    calibration: Calibration,
    places: dict[str, tuple[int, ...]],
    book: File,
    provider: str,
) -> Quantized:
    """`places` has the nodes of each scheme. Those that it leaves out stay as they are."""
    opened = graphs.read(workspace, model.graph)
    editor = Editor(opened)
    editor.infer()
    needs = BACKENDS[provider].quantizing
    guards = set(filter(is_guard, opened.graph))

    transformed = transform(editor, _schemes_by_node(opened.graph, places), calibration)
    writer = GroupWriter(workspace, editor, calibration, transformed.new_bounds, needs, guards)
    quantizer = NodeQuantizer(writer, transformed.schemes, books.read(book.path), BY_PROVIDER.get(provider, ()))
    editor.rewrite(lambda node: quantizer.rewrite if node in transformed.schemes else None)
    _separate_float_nodes(editor, quantizer.quantized, quantizer.book, needs)
    editor.rewrite(lambda node: repair_for(editor, quantizer.faults, node, _is_on_provider))

    result = graphs.store(workspace, editor.finish())
    weight_bytes = sum(tensor.nbytes for tensor in graphs.tensors(opened) if tensor is not None and tensor.size > 1)
    return Quantized(
        result, weight_bytes, len(quantizer.quantized), dict(quantizer.left_float), dict(quantizer.widened)
    )


@dataclass
class NodeQuantizer:
    writer: GroupWriter
    schemes: Mapping[ir.Node, str]
    book: RuleBook
    faults: Sequence[Fault]
    quantized: set[ir.Node] = field(default_factory=set)
    """The node in the middle of each new QDQ group."""
    left_float: Counter[str] = field(default_factory=Counter)
    widened: Counter[str] = field(default_factory=Counter)

    def rewrite(self, node: ir.Node, op: Draft) -> Replacement:
        scheme = self.schemes[node]
        for form in forms_of(scheme):
            try:
                core, results = self.writer.draft(node, op, form)
            except Declined:
                continue
            if self._is_taken(core):
                self.quantized.add(core)
                if Scheme(form.weights, form.activations) != SCHEMES[scheme]:
                    self.widened[node.op_type] += 1
                self.writer.editor.succeed(node, core, op.nodes)
                return results
        if scheme != FLOAT:
            self.left_float[node.op_type] += 1
        inputs = tuple(self.writer.in_half_precision(value, op) for value in node.inputs)
        return None if inputs == tuple(node.inputs) else op.like(node, *inputs)

    def _is_taken(self, core: ir.Node) -> bool:
        """A later form avoids the fault of per-channel scales. Any other is repaired once all nodes are quantized."""
        if not takes_group(self.book, core, self.writer.editor.model.opset_imports):
            return False
        fault = first_fault(self.faults, core, _is_on_provider)
        return fault is None or fault.name != "channel scales"


def _schemes_by_node(graph: ir.Graph, places: Mapping[str, Sequence[int]]) -> dict[ir.Node, str]:
    nodes, variables = list(graph), varying(graph)
    schemes = {nodes[place]: scheme for scheme, its_places in places.items() for place in its_places}
    return {node: scheme for node, scheme in schemes.items() if _can_be_quantized(node, variables)}


def _can_be_quantized(node: ir.Node, variables: set[ir.Value]) -> bool:
    """What is computed from constants alone is left for a runtime to fold."""
    if not is_op(node, node.op_type) or bodies(node) or is_random(node) or variables.isdisjoint(node.outputs):
        return False
    data = (value for place, value in enumerate(node.inputs) if value and not is_setting(node, place))
    return any(value.dtype == ir.DataType.FLOAT for value in data)


def _is_on_provider(node: ir.Node) -> bool:
    """The model has been fitted, so only its edges are boundaries with the CPU."""
    return True


def _separate_float_nodes(editor: Editor, quantized: set[ir.Node], book: RuleBook, needs: Quantizing) -> None:
    """A float node between quantized ones looks like a QDQ group too, and may be one that the provider refuses."""
    model = editor.model

    def is_a_refused_group(node: ir.Node) -> bool:
        if node in quantized or node.graph is not model.graph or is_op(node, "Shape", "Size"):
            return False
        return group(node) is not None and not takes_group(book, node, model.opset_imports)

    def fails_before_its_quantizer(node: ir.Node) -> bool:
        return node not in quantized and is_quantized_next(node, *needs.fails_before_quantizers)

    editor.rewrite(lambda node: _with_a_spacer_before if is_a_refused_group(node) else None)
    editor.rewrite(lambda node: _with_a_spacer_after if fails_before_its_quantizer(node) else None)


def _with_a_spacer_before(node: ir.Node, op: Draft) -> Replacement:
    inputs = list(node.inputs)
    first_float = next(place for place, value in enumerate(inputs) if value and value.dtype == ir.DataType.FLOAT)
    inputs[first_float] = spacer_before(node, inputs[first_float], op)
    return op.like(node, *inputs)


def _with_a_spacer_after(node: ir.Node, op: Draft) -> Replacement:
    return spacer(op.like(node, *node.inputs)[0], op)
