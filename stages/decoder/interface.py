"""What each input and output of a decoder is."""

import onnx
import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..errors import BadInput
from ..model import graphs
from ..model.draft import Declined, dtype
from ..model.reading import sizes
from ..model.records import Model
from ..patterns.decoders import GROUPED, Cache, Decoding, decoding, head_size, is_named, take_branch
from ..workspace import Workspace
from .records import Interface, Past
from .switches import length_switches

MASK, POSITIONS = "attention_mask", "position_ids"


def branch(workspace: Workspace, model: Model, with_past: bool) -> Model:
    """One half of a merged export. Any other model stays as it is."""
    opened = graphs.read(workspace, model.graph)
    return graphs.store(workspace, opened) if take_branch(opened, with_past) else model


def as_decoder(graph: ir.Graph) -> Decoding:
    try:
        return decoding(graph)
    except Declined as why:
        raise _no_decoder(why) from None


def interface(workspace: Workspace, structure: Blob, sources: dict[str, str] | None = None) -> Interface:
    graph = graphs.read(workspace, structure).graph
    decoder = as_decoder(graph)
    try:
        vocabulary = (sizes(decoder.logits.shape) or [None])[-1]
        if not isinstance(vocabulary, int):
            raise Declined(f"the last dimension of {decoder.logits.name} is not fixed")
        _, count, *width = sizes(decoder.tokens.shape) or ()
        if isinstance(count, int) and not sources:  # An export with a past may say 1, and yet take more.
            raise Declined(f"it takes exactly {count} tokens in a step; leave its sequence lengths unpinned")
        if not all(isinstance(size, int) for size in width):
            raise Declined(f"the last dimension of {decoder.tokens.name} is not fixed; pin that")
        pasts = tuple(map(_past, decoder.caches))
        shapes = {decoder.tokens: [1, "tokens", *width]} | {each: _fixed_shape(each) for each in decoder.given}
    except Declined as why:
        raise _no_decoder(why) from None
    inputs = [onnx.helper.make_tensor_value_info(str(each.name), dtype(each), shape) for each, shape in shapes.items()]
    return Interface(
        tokens=str(decoder.tokens.name),
        mask=str(decoder.mask.name) if decoder.mask else MASK,
        positions=str(decoder.positions.name) if decoder.positions else POSITIONS,
        logits=str(decoder.logits.name),
        pasts=pasts,
        vocabulary=vocabulary,
        prompt=graphs.store_proto(workspace, onnx.ModelProto(graph=onnx.GraphProto(input=inputs))),
        sources=sources or {},
        switches=bool(length_switches(graph)),
    )


def _no_decoder(why: Declined) -> BadInput:
    return BadInput(f"decoder.cache_length is for a decoder with a growing past, and {why}")


def _fixed_shape(value: ir.Value) -> list[int | str | None]:
    shape = list(sizes(value.shape) or ())
    if len(shape) > 1 and not isinstance(shape[0], int):
        shape[0] = 1
    if odd := [size for size in shape if not isinstance(size, int)]:
        cure = "name its encoder as decoder.encoder, or pin that" if is_named(value, "encoder") else "pin that"
        raise Declined(f"{value.name} has a dimension of unknown size, {odd[0] or 'with no name'}; {cure}")
    return shape


def _past(cache: Cache) -> Past:
    name, shape = str(cache.past.name), list(sizes(cache.past.shape) or ())
    if isinstance(shape[cache.axis], int):
        raise Declined(f"the length of {name} is fixed; leave its sequence lengths unpinned")
    if not isinstance(shape[0], int):
        shape[0] = 1
    shape[cache.axis] = 0
    if cache.node.op_type == GROUPED:
        shape[1], shape[3] = cache.node.attributes.get_int("kv_num_heads"), head_size(cache.node) or shape[3]
    if odd := [size for size in shape if not isinstance(size, int)]:
        raise Declined(f"{name} has a dimension of unknown size, {odd[0] or 'with no name'}; pin that")
    return Past(name, str(cache.present.name), cache.axis, tuple(size for size in shape if isinstance(size, int)))
