"""The encoder that feeds a decoder.

An export computes the keys and values of the cross-attention in the decoder's first step. They depend on the encoder
alone, so that part is moved to its end, and the decoder needs no first step of its own.
"""

import onnx
import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..errors import BadInput
from ..model import graphs
from ..model.draft import dims
from ..model.editor import Editor
from ..model.reading import is_op, opset, rank, reads, required_inputs, sizes, static, upstream
from ..model.records import Model
from ..patterns.decoders import are_tokens, is_named
from ..workspace import Workspace
from .interface import as_decoder
from .records import EncoderPins, Joined
from .step import known_shape

PREFIX = "cross_attention/"


def encoder_pins(workspace: Workspace, structure: Blob, length: int) -> EncoderPins:
    """For what the user has not pinned: one input at a time, and as many tokens as the cache holds."""
    shapes: dict[str, int | list[int]] = {}
    notes = []
    for value in required_inputs(graphs.read(workspace, structure).graph):
        if (rank(value) or 0) < 2 and static(value) is not None:
            continue
        batch, *rest = sizes(value.shape) or (None,)
        if isinstance(batch, int) and batch != 1:
            raise BadInput(f"the encoder takes {batch} inputs at a time, and a decoder takes 1")
        if len(rest) == 1 and isinstance(rest[0], str) and value.dtype and value.dtype.is_integer():
            notes.append(f"The encoder takes {length} tokens, as the cache does; +shapes.{rest[0]}=N changes that.")
            rest = [length]
        for size in (size for size in rest if not isinstance(size, int)):
            pin = f"+shapes.{size}=SIZE" if size else f"+shapes.{value.name}=[SIZE,...]"
            raise BadInput(f"the encoder's input {value.name} has a dimension of unknown size; pin it with {pin}")
        shapes[str(value.name)] = [1, *(size for size in rest if isinstance(size, int))]
    return EncoderPins(shapes, tuple(dict.fromkeys(notes)))


def join(workspace: Workspace, encoder: Model, first: Model, decoder: Model) -> Joined:
    """`first` is the decoder without a past, and `decoder` the one with it. The encoder's shapes are fixed."""
    encoding, start, steps = (graphs.read(workspace, each.graph) for each in (encoder, first, decoder))
    if opset(encoding.opset_imports) != opset(start.opset_imports):
        raise BadInput("the encoder and the decoder have different opsets; export them together")
    Editor(encoding).infer()
    encoded = next((value for value in encoding.graph.outputs if rank(value) == 3 and static(value)), None)
    if encoded is None:
        raise BadInput("decoder.encoder has no output of a fixed shape [1, frames, features]")
    frame_mask = next((value for value in required_inputs(encoding.graph) if is_named(value, "mask")), None)
    fed = as_decoder(steps.graph).given
    if not fed:
        raise BadInput("decoder.encoder is given, and the decoder has no input for what an encoder gives")

    sources = {}
    for value in (*_from_the_encoder(start.graph), *_from_the_encoder(steps.graph)):
        source = _source_of(value, encoded, frame_mask)
        sources[str(value.name)], value.shape = str(source.name), source.shape
    cross = _cross_attention(start, [value for value in fed if value.name not in sources])
    for value, result in cross.items():
        sources[str(value.name)], value.shape = str(result.name), result.shape
    passed_on = [str(value.name) for value in fed if sources[str(value.name)] == encoded.name]
    joined = _with_cross_attention(graphs.read_proto(workspace, encoder.graph), encoded, start, cross, passed_on)
    return Joined(graphs.store_proto(workspace, joined), graphs.store(workspace, steps), sources)


def _from_the_encoder(graph: ir.Graph) -> list[ir.Value]:
    """A decoder's inputs for the encoder's result, and for the mask of its frames."""
    return [
        value
        for value in required_inputs(graph)
        if (is_named(value, "encoder") if is_named(value, "mask") else rank(value) == 3 and not are_tokens(value))
    ]


def _source_of(value: ir.Value, encoded: ir.Value, frame_mask: ir.Value | None) -> ir.Value:
    _, frames, features = dims(encoded)
    if is_named(value, "mask"):
        if frame_mask is None or static(frame_mask) != [1, frames]:
            raise BadInput(f"the decoder takes {value.name}, and the encoder has no mask of its {frames} frames")
        return frame_mask
    if isinstance(wanted := (sizes(value.shape) or [None])[-1], int) and wanted != features:
        raise BadInput(f"the encoder gives {features} features, and the decoder's {value.name} has {wanted}")
    return encoded


def _cross_attention(start: ir.Model, inputs: list[ir.Value]) -> dict[ir.Value, ir.Value]:
    """For each of these inputs of the later steps, the output of the first step that feeds it, with a fixed shape."""
    for value in required_inputs(start.graph):
        value.shape = ir.Shape(size if isinstance(size, int) else 1 for size in sizes(value.shape) or ())
    for value in (value for node in start.graph for value in node.outputs):
        value.shape = None
    Editor(start).rewrite(lambda node: known_shape if is_op(node, "Shape") else None)
    outputs, encoded = {value.name: value for value in start.graph.outputs}, _from_the_encoder(start.graph)
    results = {}
    for value in inputs:
        result = outputs.get(str(value.name).replace("past_key_values", "present"))
        read = {each for node in upstream([result] if result else []) for each in reads(node) if each.is_graph_input()}
        if result is None or len(read) != 1 or not read.issubset(encoded) or not static(result):
            raise BadInput(
                f"nothing computes the decoder's input {value.name} from the encoder's result. Give the merged export, "
                "or decoder_with_past_model.onnx with decoder_model.onnx beside it"
            )
        results[value] = result
    return results


def _with_cross_attention(
    proto: onnx.ModelProto, encoded: ir.Value, start: ir.Model, cross: dict[ir.Value, ir.Value], passed_on: list[str]
) -> onnx.ModelProto:
    """Its outputs are named as the decoder's inputs that they feed."""
    nodes = upstream(cross.values())
    for value in {value for node in nodes for value in (*reads(node), *node.outputs) if value.name}:
        value.name = encoded.name if value.is_graph_input() else f"{PREFIX}{value.name}"
    for node in nodes:
        node.name = f"{PREFIX}{node.name or node.outputs[0].name}"
    for value, result in cross.items():
        result.name = value.name
    part = graphs.part(start, list(cross.values()), []).graph
    proto.graph.node.extend(part.node)
    proto.graph.initializer.extend(part.initializer)
    proto.graph.ClearField("output")
    proto.graph.output.extend(part.output)
    for name in passed_on:
        if name != encoded.name:
            proto.graph.node.append(onnx.helper.make_node("Identity", [str(encoded.name)], [name], f"{PREFIX}{name}"))
        proto.graph.output.append(onnx.helper.make_tensor_value_info(name, encoded.dtype or 0, static(encoded)))
    return proto
