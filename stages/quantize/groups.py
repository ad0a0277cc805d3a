"""One node as a QDQ group: a DequantizeLinear before each float input, and a QuantizeLinear after each float result."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from ..model.constants import fingerprint
from ..model.draft import Draft, given
from ..model.editor import Editor
from ..model.qdq import Quantization, is_quantized_weight
from ..model.reading import is_op
from .params import QuantParams
from .specs import HalfSpec, NodeSpecs, RangeSpec, Spec

Solved = tuple[QuantParams, ir.TensorProtocol | None]
"""A spec's parameters and, for a constant, its values as they are stored."""


@dataclass
class GroupWriter:
    editor: Editor
    solved: Callable[[Spec], Solved]
    spec_of: dict[ir.Value, Spec] = field(default_factory=dict)
    """Of each DequantizeLinear's result."""
    _weights: dict[tuple[object, ...], ir.Value] = field(default_factory=dict)
    given_specs: set[Spec] = field(default_factory=set)
    """Those of the bytes that the model takes or gives already, as a decoder does its cache."""

    def __post_init__(self) -> None:
        for node in self.editor.model.graph:
            if is_op(node, "DequantizeLinear") and not is_quantized_weight(node.outputs[0]):
                given_as = Quantization.of(node)
                if given_as.dtype == ir.DataType.UINT8 and given_as.bounds:
                    self.spec_of[node.outputs[0]] = RangeSpec(8, given_as.bounds)
        self.given_specs.update(self.spec_of.values())

    def group(self, node: ir.Node, specs: NodeSpecs, op: Draft) -> tuple[ir.Node, list[ir.Value]]:
        """Returns the new node in the middle, and what takes the place of the old one's results."""
        inputs = self.inputs(node, specs, op)
        core = ir.node(node.op_type, inputs, node.attributes, domain=node.domain, num_outputs=len(node.outputs))
        op.nodes.append(core)
        results = []
        for old, new, spec in zip(node.outputs, core.outputs, specs.outputs, strict=True):
            new.type, new.shape = old.type, old.shape
            results.append(new if spec is None else self._fake_quantized(new, spec, op))
        # To the rules, a result with no name is one that is left out.
        for value in (value for each in op.nodes for value in each.outputs):
            value.name = value.name or "new"
        for old, new in zip(node.outputs, core.outputs, strict=True):
            new.name = old.name and new.name
        return core, results

    def inputs(self, node: ir.Node, specs: NodeSpecs, op: Draft) -> list[ir.Value | None]:
        pairs = zip(node.inputs, specs.inputs, strict=True)
        return [value if spec is None else self._input(given(value), spec, op) for value, spec in pairs]

    def _input(self, value: ir.Value, spec: Spec, op: Draft) -> ir.Value:
        if self.spec_of.get(value) == spec:  # Its producer has quantized it.
            return value
        chosen, stored = self.solved(spec)
        if stored is None:
            return self._fake_quantized(value, spec, op)
        if isinstance(spec, HalfSpec):  # A runtime folds the Cast when it loads the model.
            return op.Cast(self._shared_weight(f"{value.name}_half", stored), to=ir.DataType.FLOAT)
        integers = self._shared_weight(f"{value.name}_quantized", stored, chosen.scale.tobytes(), chosen.zero_point)
        return self._dequantized(integers, spec, op)

    def _shared_weight(self, name: str, stored: ir.TensorProtocol, *meaning: object) -> ir.Value:
        """A weight that several layers read stays shared only if it has the same scale for all of them."""
        key = (fingerprint(stored), *meaning)
        if key not in self._weights:
            self._weights[key] = self.editor.new_weight(name, stored)
        return self._weights[key]

    def _fake_quantized(self, value: ir.Value, spec: Spec, op: Draft) -> ir.Value:
        chosen, _ = self.solved(spec)
        return self._dequantized(op.QuantizeLinear(value, *_scale_and_zero_point(chosen, op)), spec, op)

    def _dequantized(self, integers: ir.Value, spec: Spec, op: Draft) -> ir.Value:
        chosen, _ = self.solved(spec)
        layout = {} if chosen.axis is None else {"axis": chosen.axis}
        if chosen.block_size:
            layout["block_size"] = chosen.block_size
        result = op.DequantizeLinear(integers, *_scale_and_zero_point(chosen, op), **layout)
        self.spec_of[result] = spec
        return result


def _scale_and_zero_point(chosen: QuantParams, op: Draft) -> tuple[ir.Value, ...]:
    scale = op.constant(chosen.scale, ir.DataType.FLOAT)
    if chosen.block_size:  # Zeros for all blocks would only take room.
        return (scale,)
    return scale, op.constant(np.full(chosen.scale.shape, chosen.zero_point), chosen.dtype)
