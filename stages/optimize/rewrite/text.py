"""Sources and targets in ONNX's text syntax: `(x) => (y) <float one = {1}> { e = Exp (x) y = Sub (e, one) }`.

An input stands for any value, a constant for any constant with those numbers, and `@name` for any attribute.
A target has the source's inputs and attributes to work with. Its float constants take the type of the result.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir

from ...errors import BadInput, one_line
from ...model.draft import Draft, given, need
from ...model.editor import Replacement
from ...model.inference import is_well_formed
from ...model.reading import defaults, has_references, is_op, rank, schema
from ...patterns.numbers import FLOAT_ROUNDING, ROUNDING
from ..passes import Pass, on_nodes

COMMUTATIVE = ("Add", "And", "Equal", "Max", "Min", "Mul", "Or", "Sum", "Xor")
MAX_NODES = 64
OPSETS = range(onnx.defs.onnx_opset_version(), 0, -1)

Bindings = Mapping[str, Any]
"""A value for each name in a rule, and under `@name` an attribute's value."""


def parse(text: str | tuple[str, ...], side: str) -> ir.Graph:
    text = text if isinstance(text, str) else "\n".join(text)
    if text.count("{") > MAX_NODES:  # ONNX's parser recurses on braces without a limit of its own.
        raise BadInput(f"the {side} has more than {MAX_NODES} constants or bodies")
    try:
        proto = onnx.parser.parse_graph(f"rule {text}" if text.lstrip().startswith("(") else text)
    except onnx.parser.ParseError as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise BadInput(f"the {side} is not in ONNX's text syntax: {one_line(cause)}") from None
    if len(proto.output) != 1 or len(proto.node) > MAX_NODES:
        raise BadInput(f"the {side} must have one output and at most {MAX_NODES} nodes")
    known = {"", *(value.name for value in proto.input), *(tensor.name for tensor in proto.initializer)}
    for node in proto.node:
        if not node.domain and not onnx.defs.has(node.op_type):
            raise BadInput(f"the {side} uses {node.op_type}, which is not an ONNX operator")
        if not node.domain and not any(is_well_formed(node, opset) for opset in OPSETS):
            raise BadInput(f"{node.op_type} has in no opset the inputs and attributes that the {side} gives it")
        if len(node.output) != 1 or node.output[0] in known or any(a.HasField("g") for a in node.attribute):
            raise BadInput(f"{node.op_type} in the {side} must have one output, with a new name, and no body")
        if unknown := [name for name in node.input if name not in known]:
            raise BadInput(f"the {side} reads {unknown[0]}, which is no input, constant or earlier result of it")
        known.add(node.output[0])
    read = {proto.output[0].name, *(name for node in proto.node for name in node.input)}
    if proto.output[0].name not in known:
        raise BadInput(f"the {side} does not compute its output {proto.output[0].name}")
    if unread := [n.output[0] for n in proto.node if n.output[0] not in read]:
        raise BadInput(f"the {side} computes {unread[0]} but does not use it")
    for tensor in proto.initializer:
        try:
            onnx.checker.check_tensor(tensor)
            onnx.numpy_helper.to_array(tensor)
        except (onnx.checker.ValidationError, ValueError):
            raise BadInput(f"the numbers of {tensor.name} in the {side} do not fit its shape") from None
    graph = ir.serde.deserialize_graph(proto)
    for constant in [node for node in graph if is_op(node, "Constant")]:
        constant.outputs[0].const_value = ir.convenience.get_const_tensor(constant.outputs[0])
    return graph


def names(graph: ir.Graph) -> set[str]:
    """What a source binds, or a target needs."""
    attributes = (a for node in graph for a in node.attributes.values())
    inputs = {str(value.name) for value in graph.inputs if value.uses() or value.is_graph_output()}
    return inputs | {f"@{a.ref_attr_name}" for a in attributes if a.is_ref()}


def build(target: ir.Graph, bindings: Bindings, old: ir.Value, op: Draft) -> Replacement:
    need(names(target) <= bindings.keys(), "the target needs something that this match lacks")
    values: dict[ir.Value | None, ir.Value | None] = {value: bindings.get(str(value.name)) for value in target.inputs}
    types = [value.dtype for value in (old, *values.values()) if value and value.dtype]
    floats = next((each for each in types if each.is_floating_point()), None)
    for value in (*target.initializers.values(), *(node.outputs[0] for node in target)):
        if (tensor := value.const_value) is not None:
            need(floats or not tensor.dtype.is_floating_point(), "the target has floats, and the match none")
            values[value] = op.constant(tensor.numpy(), floats if tensor.dtype.is_floating_point() else None)
        elif node := value.producer():
            attributes = {
                a.name: bindings[f"@{a.ref_attr_name}"] if a.is_ref() else a for a in node.attributes.values()
            }
            (values[value],) = op.emit(node.op_type, [values.get(v) for v in node.inputs], attributes, 1, node.domain)
    new = given(values[target.outputs[0]])
    need(None in (new.dtype, old.dtype) or new.dtype == old.dtype, "the target gives another type")
    return new


def on_source(source: ir.Graph, rewrite: Callable[[Bindings, ir.Value, Draft], Replacement]) -> Pass:
    last = source.outputs[0].producer()
    if last is None or not is_op(last, last.op_type) or source.outputs[0].const_value is not None:
        raise BadInput("the source must end in a standard operator")

    def at_end(node: ir.Node, op: Draft) -> Replacement:
        for bindings in _matches(source.outputs[0], node.outputs[0], {}, op):
            if _is_replaceable(source, bindings, node):
                return rewrite(bindings, node.outputs[0], op)
        return None

    first = next(node for node in source if not is_op(node, "Constant"))
    return Pass([first.op_type], on_nodes({last.op_type: at_end}).start)


def _is_replaceable(source: ir.Graph, bindings: Bindings, last: ir.Node) -> bool:
    """Nothing else reads its interior, and no constant of it adds dimensions by broadcasting."""

    def bound(values: Collection[ir.Value]) -> list[ir.Value]:
        return [bindings[str(value.name)] for value in values if value.name in bindings]

    results = [node.outputs[0] for node in source]
    nodes = {value.producer() for value in bound([value for value in results if value.const_value is None])}
    interior = [value for node in nodes if node for value in node.outputs if value is not last.outputs[0]]
    if any(value.is_graph_output() or not nodes.issuperset(value.consumers()) for value in interior):
        return False
    highest = max((rank(value) or 1 for value in bound(source.inputs)), default=1)
    constants = [value for value in (*source.initializers.values(), *results) if value.const_value is not None]
    fits = all(
        (rank(actual) or 0) <= max(highest, rank(wanted) or 0) for wanted in constants for actual in bound([wanted])
    )
    return fits and all(node and node.graph is last.graph for node in nodes)


def _matches(wanted: ir.Value | None, value: ir.Value | None, bindings: Bindings, op: Draft) -> Iterator[Bindings]:
    """Each way in which `value` is what the rule's `wanted` describes."""
    if wanted is None or value is None:
        if wanted is value:
            yield bindings
        return
    name = str(wanted.name)
    if name in bindings:
        if bindings[name] is value or _is_constant(wanted, value, op):
            yield bindings
        return
    bindings = {**bindings, name: value}
    pattern, node = wanted.producer(), value.producer()
    if wanted.const_value is not None or pattern is None:
        if wanted.const_value is None or _is_constant(wanted, value, op):
            yield bindings
    elif node and value.index() == 0 and (node.domain, node.op_type) == (pattern.domain, pattern.op_type):
        with_attributes = _match_attributes(pattern, node, bindings, op.opset)
        if with_attributes is not None and len(node.inputs) == len(pattern.inputs):
            input_orders = [node.inputs]
            if node.op_type in COMMUTATIVE and len(node.inputs) == 2:
                input_orders.append(node.inputs[::-1])
            for inputs in input_orders:
                ways = [with_attributes]
                for expected, actual in zip(pattern.inputs, inputs, strict=True):
                    ways = [further for way in ways for further in _matches(expected, actual, way, op)]
                yield from ways


def _is_constant(wanted: ir.Value, value: ir.Value, op: Draft) -> bool:
    if wanted.const_value is None or (actual := op.known(value)) is None:
        return False
    ideal = wanted.const_value.numpy()
    data_type = ir.DataType.from_numpy(actual.dtype)
    if actual.shape != ideal.shape and not (ideal.ndim == 0 and actual.size == 1):
        return False
    rounding = ROUNDING.get(data_type, FLOAT_ROUNDING) if data_type.is_floating_point() else 0
    return bool(np.isclose(actual.astype(np.float64), ideal, rtol=rounding, atol=0).all())


def _match_attributes(pattern: ir.Node, node: ir.Node, bindings: Bindings, opset: int) -> Bindings | None:
    """The bindings with the node's attributes added, or None if they do not match. An absent one has its default."""
    usual = {name: each.value for name, each in defaults(schema(node.op_type, opset, node.domain)).items()}
    if has_references(node):
        return None
    actual = usual | {a.name: a.value for a in node.attributes.values()}
    bound = dict(bindings)
    for name in (*actual, *pattern.attributes):
        wanted = pattern.attributes.get(name)
        if wanted is not None and wanted.is_ref():
            expected = bound.setdefault(f"@{wanted.ref_attr_name}", actual.get(name))
        else:
            expected = usual.get(name) if wanted is None else wanted.value
        if expected != actual.get(name):
            return None
    return bound
