"""What to pin, so that a model's shapes and branches are fixed. Sizes are tried on the graph before they are named."""

import copy
import math
from collections.abc import Iterator
from contextlib import suppress

import onnx
import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..model import graphs
from ..model.constants import scalar
from ..model.dimensions import misfits, parts
from ..model.draft import Declined
from ..model.reading import all_nodes, consumer, is_static, other, required_inputs, sizes, static
from ..model.records import Pins, Value
from ..model.shapes import pin_inputs
from ..patterns.decoders import decoding
from ..samples.roles import role_of
from ..workspace import Workspace
from .dynamism import SIZED_BY_DATA
from .records import Suggestions

USUAL_SIZES = {"batch": 1, "channel": 3, "height": 224, "width": 224}
USUAL_LENGTH = 128
OTHER_LENGTHS = (224, 256, 384, 512, 640, 1024, 3000, 64, 32, 16, 1)
SMALL = 8
"""The most elements of an input that is a setting, and not data."""


def suggest(workspace: Workspace, structure: Blob) -> Suggestions:
    proto = graphs.read_proto(workspace, structure)
    shapes = [value.type.tensor_type.shape.dim for value in proto.graph.input]
    if all(all(dim.dim_value > 0 for dim in dims) and math.prod(d.dim_value for d in dims) > SMALL for dims in shapes):
        return Suggestions()  # As most are, and it spares reading the graph.
    model = graphs.to_ir(workspace, proto)
    with suppress(Declined):
        cache = decoding(model.graph).caches[0]
        if not isinstance((sizes(cache.past.shape) or ())[cache.axis], int):
            return Suggestions(is_decoder=True)
    return Suggestions(_working(workspace, proto, model), _settings(model))


def _working(workspace: Workspace, proto: onnx.ModelProto, model: ir.Model) -> Pins:
    """The first sizes that the graph does not contradict, or else the usual ones."""
    old = None
    for pins in _candidates(model):
        pin_inputs((pinned := copy.deepcopy(proto)).graph, pins, strict=False)
        if not pins or not (found := misfits(graphs.to_ir(workspace, pinned))):
            return pins
        if found.keys() <= (old := misfits(graphs.to_ir(workspace, proto)) if old is None else old).keys():
            return pins
    return next(_candidates(model))


def _candidates(model: ir.Model) -> Iterator[Pins]:
    usual = _pins(model, None)
    free = [name for name, size in usual.items() if size == USUAL_LENGTH]
    yield usual | {name: USUAL_LENGTH * (len(free) - 1) for name in free if "total" in name and len(free) > 2}
    for name in free if 1 < len(free) < 5 else ():  # A step of one token, or a mask for the past and the new ones.
        yield from (usual | {name: size} for size in (1, USUAL_LENGTH * (len(free) - 1)))
    yield from (_pins(model, length) for length in OTHER_LENGTHS)


def _pins(model: ir.Model, length: int | None) -> Pins:
    """A dimension without a name is pinned through its input's shape. One that is a formula follows from its parts."""
    pins: Pins = {}
    named = {size for value in model.graph.inputs for size in sizes(value.shape) or ()}
    for value in model.graph.inputs:
        if not isinstance(value.type, ir.TensorType) or is_static(value) or (shape := sizes(value.shape)) is None:
            continue
        channels, chosen = role_of(value, model).channels, []
        for axis, size in enumerate(shape):
            usual = next((n for word, n in USUAL_SIZES.items() if word in str(size).lower()), None if axis else 1)
            usual = channels if axis == 1 and channels else usual if usual in (1, 3) else length or usual
            chosen.append(size if isinstance(size, int) else usual or USUAL_LENGTH)
        if None in shape:
            pins[str(value.name)] = chosen
            continue
        for name, size in zip(shape, chosen, strict=True):
            if isinstance(name, str) and not (parts(name) and named.issuperset(parts(name))):
                pins.setdefault(name, size)
    return pins


def _settings(model: ir.Model) -> dict[str, Value | None]:
    """The small inputs that alone decide an If or a shape, each with a value that the model compares it with."""
    inputs = required_inputs(model.graph)
    small = [value for value in inputs if (shape := static(value)) is not None and math.prod(shape) <= SMALL]
    sources, deciding = {value: {value} for value in inputs}, set[ir.Value]()
    for node in all_nodes(model) if small else ():
        read = node.inputs[slice(1) if node.op_type == "If" else SIZED_BY_DATA.get(node.op_type, slice(0))]
        own = {source for value in read if value for source in sources.get(value, ())}
        if own.issubset(small) and len(small) < len(inputs):
            deciding |= own
        if node.op_type not in ("Shape", "Size"):
            reached = {source for value in node.inputs if value for source in sources.get(value, ())}
            sources |= dict.fromkeys(node.outputs, reached)
    return {str(value.name): _compared_with(value) for value in small if value in deciding}


def _compared_with(value: ir.Value) -> Value | None:
    if value.dtype == ir.DataType.BOOL:
        return True
    number = scalar(other(node, value)) if (node := consumer(value, "Equal")) else None
    return int(number) if number is not None and number.is_integer() else number
