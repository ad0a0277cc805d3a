"""What each input and output of a decoder is."""

import onnx
import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..errors import BadInput
from ..model import graphs
from ..model.draft import Declined, dtype
from ..model.editor import Editor, taken_branch
from ..model.reading import sizes
from ..patterns.decoders import GROUPED, Cache, decoding, head_size
from ..workspace import Workspace
from .records import Interface, Past

POSITIONS = "position_ids"


def interface(workspace: Workspace, structure: Blob) -> Interface:
    try:
        decoder = decoding(unbranched(workspace, structure).graph)
        vocabulary = (sizes(decoder.logits.shape) or [None])[-1]
        if not isinstance(vocabulary, int):
            raise Declined(f"the last dimension of {decoder.logits.name} is not fixed")
        for size in (sizes(decoder.tokens.shape) or ())[1:]:
            if isinstance(size, int):
                raise Declined(f"it takes exactly {size} tokens in a step; leave its sequence lengths unpinned")
        pasts = tuple(map(_past, decoder.caches))
    except Declined as why:
        raise BadInput(f"decoder.cache_length is for a decoder with a growing past, and {why}") from None
    tokens = onnx.helper.make_tensor_value_info(str(decoder.tokens.name), dtype(decoder.tokens), [1, "tokens"])
    prompt = graphs.store_proto(workspace, onnx.ModelProto(graph=onnx.GraphProto(input=[tokens])))
    positions = str(decoder.positions.name) if decoder.positions else POSITIONS
    return Interface(
        tokens.name, str(decoder.mask.name), positions, str(decoder.logits.name), pasts, vocabulary, prompt
    )


def unbranched(workspace: Workspace, graph: Blob) -> ir.Model:
    """A merged export keeps all its layers in the branches of an If, which a pinned value decides."""
    model = graphs.read(workspace, graph)
    if all(node.op_type != "If" for node in model.graph):
        return model
    editor = Editor(model)
    editor.rewrite(lambda node: taken_branch if node.op_type == "If" else None)
    return editor.finish()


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
