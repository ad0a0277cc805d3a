"""Types, shapes and small constant values, worked out one node at a time.

Stock shape inference stops at the first Reshape whose target is computed. Here that arithmetic is evaluated on
the way, so a model with fixed inputs gets every shape in one walk. Layers repeat, so each answer is remembered.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from .constants import Array, constant, settings
from .reading import attribute, bodies, has_references, is_op, operand, producer, schema, sizes, static
from .windows import POOLS, resized, windows

Typed = tuple[ir.TypeProtocol | None, ir.Shape | None]

MAX_KNOWN = 1 << 18
"""The most numbers in a value that is evaluated."""
MAX_SHAPE = 64
"""The most numbers in a value that can be a shape, or a list of axes, sizes or pads."""

# Operators that compute shapes and indices, and that ONNX's reference implementation gets right in every opset.
EVALUATED = frozenset(
    "Abs Add And Cast CastLike Ceil Clip Concat ConstantOfShape CumSum Div Equal Expand Flatten Floor Gather Greater "  # noqa: SIM905
    "GreaterOrEqual Identity Less LessOrEqual Max Min Mod Mul Neg Not Or Pow Range Reciprocal ReduceMax ReduceMin "
    "ReduceProd ReduceSum Reshape Round Slice Split Sqrt Squeeze Sub Tile Transpose Unsqueeze Where".split()
)
# On fractions, kernels differ in the last bit, which a comparison or a Floor can turn into another answer.
EXACT_ON_WHOLE_NUMBERS = ("CumSum", "Pow", "Range", "ReduceProd", "ReduceSum")
# ONNX has no schema for these fusions of ONNX Runtime, whose first output is like their first input.
KEEPS_SHAPE = ("BiasGelu", "FastGelu", "Gelu", "QuickGelu", "SimplifiedLayerNormalization", "SkipLayerNormalization")
QUANTIZED = (ir.DataType.INT8, ir.DataType.UINT8)


@dataclass(frozen=True)
class Inferred:
    types: tuple[Typed, ...]
    arrays: tuple[Array, ...] = ()


class Inference:
    """Shape inference that writes its results on the values themselves. `restore` puts back what the file declared."""

    def __init__(self, inputs: Sequence[ir.Value]) -> None:
        self.declared: dict[ir.Value, Typed] = {}
        self._arrays: dict[ir.Value, Array | None] = {}
        self._answers: dict[Hashable, Inferred | None] = {}
        self._seen: set[ir.Node] = set()
        # A stale shape is noticed where it contradicts a named dimension; an unnamed one contradicts nothing.
        self._trusts_file = not any(None in (sizes(value.shape) or ()) for value in inputs)

    def array(self, value: ir.Value | None) -> Array | None:
        """The value's numbers, if every run gives the same ones. Weights are not read."""
        if value is not None and value not in self._arrays:
            tensor = constant(value)
            if tensor is None or isinstance(tensor, ir.ExternalTensor) or tensor.size > MAX_KNOWN:
                return None
            self._arrays[value] = None if tensor.dtype in (*QUANTIZED, ir.DataType.STRING) else tensor.numpy()
        return None if value is None else self._arrays[value]

    def visit(self, node: ir.Node, opset: int) -> bool:
        """Infer a node whose inputs have been visited. False if `opset` has no such operator for these inputs."""
        if node in self._seen:
            return True
        self._seen.add(node)
        if is_op(node, "Loop"):
            # Exporters declare the shapes of the first iteration, though later ones may differ.
            for value in attribute(node, "body").inputs[2:]:
                self.declared.setdefault(value, (value.type, value.shape))
                value.shape = None
        if (inferred := self._answer(node, opset)) is None:
            return False
        for value, (type_, shape) in zip(node.outputs, inferred.types, strict=False):
            self.declared.setdefault(value, (value.type, value.shape))
            value.type = type_ or value.type
            value.shape = self._merge(shape, value.shape)
        self._arrays.update(zip(node.outputs, inferred.arrays or self._dimensions(node), strict=False))
        return True

    def restore(self) -> None:
        for value, (type_, shape) in self.declared.items():
            value.type, value.shape = type_, shape

    def _merge(self, inferred: ir.Shape | None, declared: ir.Shape | None) -> ir.Shape | None:
        """Fill gaps from the declared shape, until one contradicts inference: editing inputs leaves stale shapes."""
        if declared is None or inferred is None:
            return declared if inferred is None and self._trusts_file else inferred
        pairs = list(zip(sizes(inferred) or (), sizes(declared) or (), strict=False))
        if len(inferred) != len(declared) or any(isinstance(old, int) and new not in (None, old) for new, old in pairs):
            self._trusts_file = False
        return ir.Shape([old if new is None else new for new, old in pairs]) if self._trusts_file else inferred

    def _answer(self, node: ir.Node, opset: int) -> Inferred | None:
        if is_op(node, "Constant"):
            tensor = constant(node.outputs[0])
            return Inferred(() if tensor is None else ((ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())),))
        definition = schema(node.op_type, opset) if is_op(node, node.op_type) else None
        if definition is None:
            if node.op_type in KEEPS_SHAPE and node.domain == "com.microsoft" and (first := operand(node, 0)):
                return Inferred(((first.type, first.shape),))
            if node.op_type == "MatMulNBits" and (first := operand(node, 0)):
                return Inferred(((first.type, first.shape and ir.Shape([*first.shape[:-1], attribute(node, "N")])),))
            return None if is_op(node, node.op_type) else Inferred(())
        if has_references(node) or bodies(node):
            return Inferred(())
        if any(value is not None and value.type is None for value in node.inputs):
            return Inferred(()) if is_well_formed(_anonymous_proto(node), opset) else None
        arrays = [self.array(value) for value in node.inputs]
        inputs = (
            value and (repr(value.type), sizes(value.shape), _array_key(array))
            for value, array in zip(node.inputs, arrays, strict=True)
        )
        key = (definition, opset, len(node.outputs), *settings(node).items(), *inputs)
        if key not in self._answers:
            self._answers[key] = _infer(node, definition, opset, arrays)
        return self._answers[key]

    def _dimensions(self, node: ir.Node) -> tuple[Array, ...]:
        """What a Shape gives, or the part of it that is fixed when other dimensions are dynamic."""
        source = node if is_op(node, "Shape", "Size") else producer(operand(node, 0), "Shape")
        x = operand(source, 0) if source else None
        if source is None or x is None or (shape := sizes(x.shape)) is None or has_references(source):
            return ()
        window = slice(attribute(source, "start", 0), attribute(source, "end"))
        dims = np.array([size if isinstance(size, int) else -1 for size in shape], np.int64)[window]
        if source is not node:
            rest = [self.array(value) for value in node.inputs[1:]]
            if not is_op(node, "Gather", "Slice") or not rest or any(array is None for array in rest):
                return ()
            dims = next(iter(_evaluate(_anonymous_proto(node), 13, [dims, *rest])), np.array(-1))
        if (dims < 0).any():
            return ()
        return (np.array(dims.prod()) if node.op_type == "Size" else dims,)


def _array_key(array: Array | None) -> Hashable:
    return None if array is None else (array.tobytes(), array.dtype, array.shape)


def _anonymous_proto(node: ir.Node) -> onnx.NodeProto:
    inputs = ["" if value is None else f"in{index}" for index, value in enumerate(node.inputs)]
    proto = onnx.helper.make_node(node.op_type, inputs, [f"out{index}" for index in range(len(node.outputs))])
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    return proto


def is_well_formed(proto: onnx.NodeProto, opset: int) -> bool:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    try:
        onnx.checker.check_node(proto, context)
    except onnx.checker.ValidationError:
        return False
    return True


def _infer(node: ir.Node, definition: onnx.defs.OpSchema, opset: int, arrays: list[Array | None]) -> Inferred | None:
    proto = _anonymous_proto(node)
    types = {}
    data = {}
    for name, value, array in zip(proto.input, node.inputs, arrays, strict=True):
        if value is not None and value.type is not None:
            types[name] = ir.serde.serialize_type(value.type)
            if (shape := sizes(value.shape)) is not None:
                ir.serde.serialize_shape_into(types[name], ir.Shape(shape))
            if array is not None and array.size <= MAX_SHAPE:
                data[name] = onnx.numpy_helper.from_array(array)
    try:
        imports = [onnx.helper.make_opsetid("", opset)]
        output_types = onnx.shape_inference.infer_node_outputs(definition, proto, types, data, opset_imports=imports)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, IndexError):
        return None
    results = [output_types.get(name, onnx.TypeProto()) for name in proto.output]
    typed = tuple(
        (ir.serde.deserialize_type_proto_for_type(t), ir.serde.deserialize_type_proto_for_shape(t)) for t in results
    )
    if node.op_type in (*POOLS, "Resize", "Upsample") and (runtime_shape := _runtime_shape(node, opset, arrays)):
        return Inferred(tuple((kind, ir.Shape(runtime_shape)) for kind, _ in typed))
    if node.op_type == "NonZero" and (x := arrays[0]) is not None and x.ndim:
        places = np.array(np.nonzero(x), np.int64)
        return Inferred(((ir.TensorType(ir.DataType.INT64), ir.Shape(places.shape)),), (places,))
    is_known = all(array is not None for array, value in zip(arrays, node.inputs, strict=True) if value is not None)
    is_small = all(s is not None and s.is_static() and math.prod(s.numpy()) <= MAX_KNOWN for _, s in typed)
    if not (node.op_type in EVALUATED and is_known and is_small):
        return Inferred(typed)
    if node.op_type in EXACT_ON_WHOLE_NUMBERS and any(a is not None and (a != np.round(a)).any() for a in arrays):
        return Inferred(typed)
    computed = _evaluate(proto, opset, arrays)
    agrees = [(ir.TensorType(ir.DataType.from_numpy(a.dtype)), ir.Shape(a.shape)) for a in computed] == list(typed)
    return Inferred(typed, computed if agrees else ())


def _runtime_shape(node: ir.Node, opset: int, arrays: list[Array | None]) -> list[int] | None:
    """The shape that ONNX Runtime's kernel gives, which is not always the one that ONNX infers."""
    if not (shape := static(node.inputs[0])):
        return None
    if node.op_type in POOLS:
        return [*shape[:2], *(each.count for each in windows(node, shape))]
    scales = next(iter(arrays[1 if opset < 11 else 2 :]), None)
    if scales is None or not scales.size:
        return None
    for axis, scale in zip(attribute(node, "axes", range(len(shape))), scales, strict=False):
        shape[axis] = resized(shape[axis], scale)
    return shape


def _evaluate(proto: onnx.NodeProto, opset: int, arrays: list[Array | None]) -> tuple[Array, ...]:
    from onnx.reference import ReferenceEvaluator

    try:
        with np.errstate(divide="raise", invalid="raise", over="ignore"):
            feeds = dict(zip(proto.input, arrays, strict=True))
            return tuple(map(np.asarray, ReferenceEvaluator(proto, opsets={"": opset}).run(None, feeds)))
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError):
        return ()  # Such as an index out of range, in a branch that is never taken.
