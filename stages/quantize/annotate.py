"""Give each node the first form of its scheme that the provider takes. With none, it stays float.

The provider's rules speak of QDQ groups, so each form is drafted, with stand-ins for the scales and the weights.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from onnxfit.conf.backends import BACKENDS

from ..model import graphs
from ..model.constants import constant
from ..model.draft import Declined, Draft
from ..model.editor import Editor, Replacement
from ..model.records import File
from ..model.structure import ZEROS
from ..providers import books
from ..providers.faults.catalog import faults_of
from ..providers.faults.fault import Fault
from ..providers.records import RuleBook
from ..workspace import Workspace
from . import params
from .branches import inner_nodes
from .choosing import SHARE_INPUT_SPEC, SpecChooser
from .forms import forms_of, takes_group
from .groups import GroupWriter, Solved
from .records import NO_SOLVING, Calibration, Scheme, Solving, Transformed
from .saturation import is_guard
from .specs import Annotation, LayerInputs, NodeSpecs, Spec, constant_of


def annotate(
    workspace: Workspace,
    transformed: Transformed,
    calibration: Calibration,
    schemes: dict[str, Scheme | None],
    book: File,
    provider: str,
    int32_norm_bias: bool = False,
    solving: Solving = NO_SOLVING,
) -> dict[str, Annotation]:
    """By block. One whose scheme is None stays float."""
    opened = graphs.read(workspace, transformed.model.graph)
    editor = Editor(opened)
    editor.infer()
    nodes = list(opened.graph)
    writer = GroupWriter(editor, _stand_in)
    guards = set(filter(is_guard, nodes))
    needs = BACKENDS[provider].quantizing
    layer_inputs = {
        nodes[at]: LayerInputs(solving.moments[key], exponents)
        for at, (key, exponents) in transformed.layers.items()
        if key in solving.moments
    }
    chooser = SpecChooser(
        workspace,
        calibration,
        transformed.new_bounds,
        needs,
        guards,
        writer.spec_of,
        writer.given_specs,
        layer_inputs,
        solving.bits,
    )
    wide = _wide_nodes(opened.graph, calibration.wide)
    with_int32_bias = needs.faster_with_int32_bias if int32_norm_bias else ()
    rules = books.read(book.path)
    faults = faults_of(provider, rules.devices[0])

    blocks = {
        block: BlockAnnotator(
            scheme,
            {nodes[at]: at for at in transformed.places[block]},
            chooser,
            writer,
            rules,
            faults,
            with_int32_bias,
            wide,
        )
        for block, scheme in schemes.items()
    }
    rewrites = {node: block.annotate for block in blocks.values() for node in block.places}
    editor.rewrite(rewrites.get)
    return {name: block.result() for name, block in blocks.items()}


def _wide_nodes(graph: ir.Graph, wide: Collection[str]) -> set[ir.Node]:
    """Those that make one of these tensors, and those that read one, be it by way of nodes that only move it."""
    names, nodes = set[str | None](wide), set[ir.Node]()
    for node in graph:
        if any(value and value.name in names for value in (*node.inputs, *node.outputs)):
            nodes.add(node)
            if node.op_type in SHARE_INPUT_SPEC:
                names.update(value.name for value in node.outputs)
    return nodes


@dataclass
class BlockAnnotator:
    scheme: Scheme | None
    places: dict[ir.Node, int]
    chooser: SpecChooser
    writer: GroupWriter
    book: RuleBook
    faults: Sequence[Fault]
    with_int32_bias: Collection[str]
    wide: Collection[ir.Node]
    nodes: list[NodeSpecs] = field(default_factory=list)
    weight_bytes: dict[Spec | ir.Value, int] = field(default_factory=dict)
    left_float: Counter[str] = field(default_factory=Counter)
    widened: Counter[str] = field(default_factory=Counter)
    inner: set[ir.Node] = field(init=False)

    def __post_init__(self) -> None:
        self.inner = inner_nodes(self.places) if self.scheme and self.scheme.inner_activations else set()

    def annotate(self, node: ir.Node, op: Draft) -> Replacement:
        """The draft that is taken enters the graph, since a rule for the next node may ask what feeds it."""
        scheme = self.scheme.inner if self.scheme and node in self.inner else self.scheme
        if scheme and self.chooser.moves_given_bytes(node):
            scheme = Scheme(scheme.weights, 8)
        for form in forms_of(scheme, node.op_type in self.with_int32_bias) if scheme else ():
            if form.activations < 16 and node in self.wide:
                continue
            try:
                specs = self.chooser.for_group(node, self.places[node], form)
                core, results = self.writer.group(node, specs, op)
            except Declined:
                continue
            if self._is_taken(core):
                if scheme and not form.has_bits_of(scheme):
                    self.widened[node.op_type] += 1
                self._keep(node, specs)
                return results
        if self.scheme:
            self.left_float[node.op_type] += 1
        self._keep(node, self.chooser.for_float_node(node, self.places[node]))
        return None

    def result(self) -> Annotation:
        return Annotation(tuple(self.nodes), sum(self.weight_bytes.values()), dict(self.left_float), dict(self.widened))

    def _keep(self, node: ir.Node, specs: NodeSpecs) -> None:
        if specs.specs:
            self.nodes.append(specs)
        for value, spec in zip(node.inputs, specs.inputs, strict=True):
            if value and (tensor := constant(value)) is not None and tensor.size > 1:
                self.weight_bytes[spec or value] = _stored_bytes(spec, tensor.size) if spec else tensor.nbytes

    def _is_taken(self, core: ir.Node) -> bool:
        """A later form avoids the fault of per-channel scales. Any other is repaired once the scales are known."""
        if not takes_group(self.book, core, self.writer.editor.model.opset_imports):
            return False
        return not any(each.applies(core, lambda _: True) for each in self.faults if each.name == "channel scales")


def _stand_in(spec: Spec) -> Solved:
    unsolved, stored = params.unsolved(spec), constant_of(spec)
    if stored is None:
        return unsolved, None
    return unsolved, ir.ExternalTensor(ZEROS, 0, None, unsolved.dtype, shape=ir.Shape(stored.shape), name="")


def _stored_bytes(spec: Spec, size: int) -> int:
    """With a scale and a zero point for each channel, or a scale for each block."""
    unsolved = params.unsolved(spec)
    scales = unsolved.scale.size if unsolved.scale.ndim else 0
    zero_points = 0 if unsolved.block_size else scales
    return math.ceil((size + zero_points) * unsolved.dtype.itemsize) + scales * unsolved.scale.itemsize
