"""The faults that make a file no model at all, and the limits of what onnxfit takes.

This is far looser than `onnx.checker`, which refuses many files that ONNX Runtime runs.
"""

import graphlib
import math
from collections import ChainMap

import onnx

from ..errors import BadInput
from . import protos

MAX_NODES = 1_000_000
"""Counting each local function once for every call of it."""
MAX_NESTING = 24
"""Bodies within bodies, and calls within calls."""
MAX_RANK = 64  # NumPy's own limit.


def validate(model: onnx.ModelProto) -> None:
    if not model.HasField("graph") or not model.ir_version:
        raise BadInput("not an ONNX model: it has no graph or no IR version")
    if not model.opset_import:
        raise BadInput("it imports no operator set; the file may be cut off")
    if not model.graph.output:
        raise BadInput("its graph has no outputs")
    _check_size(model)
    outermost: list[protos.Scope] = [model.graph, *model.functions]
    for scope in outermost:
        _check_values(scope, ChainMap({"": -1}), 0)
    for scope in protos.scopes(model):
        for _, attribute in protos.attributes(scope):
            lacks_tensor = attribute.type == attribute.TENSOR and not (
                attribute.HasField("t") or attribute.ref_attr_name
            )
            hides_graph = attribute.type not in protos.BODIES and (attribute.HasField("g") or attribute.graphs)
            if not attribute.type or lacks_tensor or hides_graph:
                raise BadInput(f"the attribute {attribute.name!r} has no value of its type")
    declared = {kind.tensor_type.elem_type for kind in protos.types(model)}
    if unknown := declared - set(onnx.TensorProto.DataType.values()):
        raise BadInput(f"a value has the element type {min(unknown)}, which onnx {onnx.__version__} does not know")
    if any(len(kind.tensor_type.shape.dim) > MAX_RANK for kind in protos.types(model)):
        raise BadInput(f"a value has a rank above {MAX_RANK}, which is the limit")
    for name, tensor in protos.constants(model):
        check_tensor(name, tensor)
    for graph in (graph for info in model.training_info for graph in (info.initialization, info.algorithm)):
        if any(protos.is_external(tensor) for _, tensor in protos.constants(onnx.ModelProto(graph=graph))):
            raise BadInput("its training graphs have external data, which onnxfit cannot carry along")


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise BadInput(f"it has more than {MAX_NODES:,} nodes, which is the limit")


def _check_size(model: onnx.ModelProto) -> None:
    def calls(scope: protos.Scope) -> list[tuple[str, str, str]]:
        inner = [call for node in scope.node for graph in protos.subgraphs(node) for call in calls(graph)]
        return [(node.domain, node.op_type, node.overload) for node in scope.node] + inner

    main = ("", "", "main")
    bodies = {(f.domain, f.name, f.overload): calls(f) for f in model.functions} | {main: calls(model.graph)}
    size: dict[tuple[str, str, str], int] = {}
    depth: dict[tuple[str, str, str], int] = {}
    try:
        for name in graphlib.TopologicalSorter({k: bodies.keys() & v for k, v in bodies.items()}).static_order():
            size[name] = sum(size.get(call, 1) for call in bodies[name])
            depth[name] = 1 + max((depth.get(call, -1) for call in bodies[name]), default=-1)
            check_node_count(size[name])
            if depth[name] > MAX_NESTING:
                raise BadInput(f"its functions call each other more than {MAX_NESTING} deep, which is the limit")
    except graphlib.CycleError:
        raise BadInput("its local functions call themselves") from None


def _check_values(scope: protos.Scope, outer: ChainMap[str, int], depth: int) -> set[str]:
    """Check that each value has one source, and none depends on itself. Returns what the scope reads from outside."""
    if depth > MAX_NESTING:
        raise BadInput(f"its graphs are nested more than {MAX_NESTING} deep, which is the limit")
    if isinstance(scope, onnx.GraphProto):
        given = [value.name for value in scope.input] + [tensor.name for tensor in scope.initializer]
        results = [value.name for value in scope.output]
    else:
        given, results = list(scope.input), list(scope.output)
    sources = dict.fromkeys(given, -1)
    for place, node in enumerate(scope.node):
        for name in filter(None, node.output):
            if sources.setdefault(name, place) != place:
                raise BadInput(f"the value {name!r} has two sources")
    visible = outer.new_child(sources)
    reads = [
        set(node.input).union(*(_check_values(graph, visible, depth + 1) for graph in protos.subgraphs(node)))
        for node in scope.node
    ]
    captured = set(results).union(*reads) - sources.keys()
    if missing := sorted(name for name in captured if name not in outer):
        raise BadInput(f"nothing gives the value {missing[0]!r}")
    if any(sources.get(name, -1) >= place for place, names in enumerate(reads) for name in names):
        _sort(scope, [sorted(sources.get(name, -1) for name in names) for names in reads])
    return captured


def _sort(scope: protos.Scope, needs: list[list[int]]) -> None:
    """Sort the nodes topologically. ONNX Runtime takes them in any order, so files with unsorted nodes exist."""
    try:
        order = list(graphlib.TopologicalSorter(dict(enumerate(needs))).static_order())
    except graphlib.CycleError:
        raise BadInput("its graph has a cycle") from None
    nodes = [scope.node[place] for place in order if place >= 0]
    del scope.node[:]
    scope.node.extend(nodes)


def check_tensor(name: str, tensor: onnx.TensorProto) -> None:
    dims = tensor.dims
    is_shape = len(dims) <= MAX_RANK and min(dims, default=0) >= 0 and math.prod(filter(None, dims)) < 2**56
    if tensor.data_type not in onnx.helper.get_all_tensor_dtypes() or not is_shape:
        raise BadInput(f"tensor {name!r} has no valid type and shape")
    if tensor.data_type == tensor.STRING and (protos.is_external(tensor) or tensor.raw_data):
        raise BadInput(f"tensor {name!r} holds strings, which cannot be raw or external data")
    if protos.is_external(tensor) or not math.prod(tensor.dims):
        return
    if tensor.data_type == tensor.STRING:
        is_whole = len(tensor.string_data) == math.prod(dims)
    elif tensor.HasField("raw_data"):
        is_whole = len(tensor.raw_data) == protos.byte_count(tensor)
    else:
        try:
            is_whole = onnx.numpy_helper.to_array(tensor).size > 0
        except ValueError:
            is_whole = False
    if not is_whole:
        raise BadInput(f"the data of tensor {name!r} does not fill its shape {list(tensor.dims)}")
