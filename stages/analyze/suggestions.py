"""What to pin, so that a model's shapes and branches are fixed. A size is named only if the model has run with it."""

import copy
import itertools
import math
from collections.abc import Iterator
from contextlib import suppress

import onnx
import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..errors import BadInput
from ..model import graphs, protos
from ..model.constants import scalar
from ..model.dimensions import misfits, parts
from ..model.draft import Declined
from ..model.reading import all_nodes, consumer, is_static, other, required_inputs, sizes, static
from ..model.records import Pins, Value
from ..model.shapes import pin_inputs
from ..model.traits import SIZED_BY_DATA
from ..model.values import make_constant
from ..patterns.cuts import best_cut
from ..patterns.decoders import decoding, is_named, take_branch
from ..runtime.children import Refused
from ..samples.inputs import generate
from ..samples.roles import role_of
from ..samples.running import run
from ..workspace import Workspace
from .records import Suggestions

USUAL_SIZES = {"batch": 1, "channel": 3, "height": 224, "width": 224}
USUAL_LENGTH = 128
OTHER_LENGTHS = (224, 256, 384, 512, 640, 1024, 3000, 64, 32, 16, 1)
MAX_BYTES_TO_RUN = 2 << 30
"""A model with more bytes of weights would take too long to run, so its sizes are left to the user."""
SIZES_OF_A_RESULT = ("Range", "NonMaxSuppression", "Compress", "Unique")
"""With fixed inputs, these are where a shape that depends on the data usually begins."""
SMALL = 8
"""An input with at most this many elements may be a setting rather than data."""


def suggest(workspace: Workspace, structure: Blob) -> Suggestions:
    proto = graphs.read_proto(workspace, structure)
    shapes = [value.type.tensor_type.shape.dim for value in proto.graph.input]
    if all(all(dim.dim_value > 0 for dim in dims) and math.prod(d.dim_value for d in dims) > SMALL for dims in shapes):
        is_sized = any(node.op_type in SIZES_OF_A_RESULT for node in proto.graph.node)  # This spares most a reading.
        return Suggestions(cut=_cut_of(graphs.to_ir(workspace, proto)) if is_sized else ())
    model = graphs.to_ir(workspace, proto)
    if for_a_decoder := _for_a_decoder(workspace, proto, model):
        return for_a_decoder
    values = _settings(model)
    usual = _pins(model, None)
    working = _first_that_runs(workspace, proto, model, values) if usual else None
    return Suggestions(working or usual, values, has_run=working is not None, cut=_cut_of(model))


def _for_a_decoder(workspace: Workspace, proto: onnx.ModelProto, model: ir.Model) -> Suggestions | None:
    if any(node.op_type == "If" for node in model.graph):
        model = graphs.to_ir(workspace, proto)  # A copy, to edit.
        take_branch(model, with_past=True)
    with suppress(Declined):
        decoder = decoding(model.graph)
        cache = decoder.caches[0]
        if not isinstance((sizes(cache.past.shape) or ())[cache.axis], int):
            encoded = [value for value in decoder.given if is_named(value, "encoder")]
            is_open = any(not isinstance(size, int) for value in encoded for size in (sizes(value.shape) or ())[1:])
            return Suggestions(is_decoder=True, needs_encoder=is_open)
    return None


def _cut_of(model: ir.Model) -> tuple[str, ...]:
    return tuple(str(value.name) for value in best_cut(model.graph))


def _first_that_runs(
    workspace: Workspace, proto: onnx.ModelProto, model: ir.Model, values: dict[str, Value | None]
) -> Pins | None:
    """The first pins that the model runs with, on stand-in weights. Sizes that the graph contradicts are skipped."""
    if sum(protos.byte_count(tensor) for _, tensor in protos.constants(proto)) > MAX_BYTES_TO_RUN:
        return None
    known_misfits = misfits(graphs.to_ir(workspace, proto)).keys()
    tried = []
    for pins in _candidates(model):
        if pins in tried:
            continue
        tried.append(pins)
        pinned = copy.deepcopy(proto)
        pin_inputs(pinned.graph, pins, strict=False)
        for name, value in values.items():
            if value is not None:
                make_constant(pinned.graph, name, value)
        if misfits(graphs.to_ir(workspace, pinned)).keys() <= known_misfits:
            try:
                if _runs(workspace, pinned):
                    return pins
            except (BadInput, Refused):  # These inputs are too large, or the model does not open with them.
                continue
    return None


def _runs(workspace: Workspace, pinned: onnx.ModelProto) -> bool:
    feeds = generate(workspace, graphs.to_ir(workspace, pinned), seed=0, trials=1)
    return not isinstance(feeds, str) and not isinstance(run(workspace, pinned, feeds, "disable")[0], str)


def _candidates(model: ir.Model) -> Iterator[Pins]:
    usual = _pins(model, None)
    free = [name for name, size in usual.items() if size == USUAL_LENGTH]
    yield usual | {name: USUAL_LENGTH * (len(free) - 1) for name in free if "total" in name and len(free) > 2}
    if 1 < len(free) < 5:
        for name in free:  # A step of one token, or a mask for the past and the new ones.
            yield from (usual | {name: size} for size in (1, USUAL_LENGTH * (len(free) - 1)))
    for length, inner_batch in itertools.product((None, *OTHER_LENGTHS), (True, False)):
        yield _pins(model, length, inner_batch)


def _pins(model: ir.Model, length: int | None, inner_batch: bool = False) -> Pins:
    """A size for each dynamic dimension of the inputs.

    A dimension without a name is pinned through its input's shape. One that is a formula follows from its parts.

    With `inner_batch`, the second axis is the batch where the first is fixed and above 1, as in an RNN's state.
    """
    pins: Pins = {}
    named = {size for value in model.graph.inputs for size in sizes(value.shape) or ()}
    for value in model.graph.inputs:
        if not isinstance(value.type, ir.TensorType) or is_static(value) or (shape := sizes(value.shape)) is None:
            continue
        channels = role_of(value, model).channels
        has_inner_batch = inner_batch and len(shape) > 2 and isinstance(shape[0], int) and shape[0] > 1
        batch_axis = 1 if has_inner_batch else 0
        chosen = []
        for axis, size in enumerate(shape):
            if isinstance(size, int):
                chosen.append(size)
            elif axis == 1 and channels:
                chosen.append(channels)
            else:
                chosen.append(_guess_size(str(size), axis == batch_axis, length))
        if None in shape:
            pins[str(value.name)] = chosen
            continue
        for name, size in zip(shape, chosen, strict=True):
            if isinstance(name, str) and not (parts(name) and named.issuperset(parts(name))):
                pins.setdefault(name, size)
    return pins


def _guess_size(name: str, is_batch: bool, length: int | None) -> int:
    """The usual size for a dimension of that name. `length` replaces any but a batch size or a count of channels."""
    by_name = (size for word, size in USUAL_SIZES.items() if word in name.lower())
    usual = next(by_name, 1 if is_batch else USUAL_LENGTH)
    if usual in (1, 3):
        return usual
    return length or usual


def _settings(model: ir.Model) -> dict[str, Value | None]:
    """The small inputs that alone decide an If or a shape, each with a value that the model compares it with."""
    inputs = required_inputs(model.graph)
    small = [value for value in inputs if (shape := static(value)) is not None and math.prod(shape) <= SMALL]
    sources = {value: {value} for value in inputs}
    deciding: set[ir.Value] = set()
    for node in all_nodes(model) if small else ():
        read = node.inputs[slice(1) if node.op_type == "If" else SIZED_BY_DATA.get(node.op_type, slice(0))]
        deciders = {source for value in read if value for source in sources.get(value, ())}
        if deciders.issubset(small) and len(small) < len(inputs):
            deciding |= deciders
        if node.op_type not in ("Shape", "Size"):
            reached = {source for value in node.inputs if value for source in sources.get(value, ())}
            sources |= dict.fromkeys(node.outputs, reached)
    return {str(value.name): _compared_with(value) for value in small if value in deciding}


def _compared_with(value: ir.Value) -> Value | None:
    if value.dtype == ir.DataType.BOOL:
        return True
    comparison = consumer(value, "Equal")
    number = scalar(other(comparison, value)) if comparison else None
    return int(number) if number is not None and number.is_integer() else number
