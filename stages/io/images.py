"""Images as a camera gives them: channels last, and bytes that the model normalizes itself."""

import numpy as np
import onnx_ir as ir

from ..errors import BadInput
from ..model.constants import Array
from ..model.editor import Editor
from ..model.reading import TO_NCHW, TO_NHWC, required_inputs
from ..samples.data.images import affine_map, has_channels_last
from ..samples.data.reading import fixed_sizes
from .records import InputForm

CHANNELS = (1, 3)


def image_inputs(graph: ir.Graph) -> list[ir.Value]:
    of_rank_4 = (value for value in required_inputs(graph) if len(fixed_sizes(value)) == 4)
    return [value for value in of_rank_4 if _channel_count(value) in CHANNELS and _may_be_pixels(value)]


def _channel_count(image: ir.Value) -> int | None:
    return fixed_sizes(image)[-1 if has_channels_last(image) else 1]


def _may_be_pixels(value: ir.Value) -> bool:
    """An attention mask has one channel too."""
    is_numeric = value.dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.UINT8)
    return is_numeric and "mask" not in str(value.name).lower()


def adapt(editor: Editor, image: ir.Value, form: InputForm) -> bool:
    """Change the input's declaration, and put nodes between it and its readers. Returns whether anything changed."""
    assert image.dtype and image.shape is not None
    graph, readers = editor.model.graph, list(image.uses())
    was_last, dtype = has_channels_last(image), image.dtype
    is_last = was_last or form.channels_last
    settings = form.normalization if dtype.is_floating_point() else None
    if is_last == was_last and settings is None:
        return False
    if image.is_graph_output():
        raise BadInput(f"the input {image.name!r} is an output too, so its layout and type must stay")

    nodes: list[ir.Node] = []

    def then(op_type: str, *weights: Array, **attributes: object) -> None:
        constants = [editor.new_weight(f"{image.name}_normalization", ir.tensor(each)) for each in weights]
        for each in constants:
            graph.register_initializer(each)
        source, result = nodes[-1].outputs[0] if nodes else image, editor.new_value(f"{image.name}/{op_type}")
        nodes.append(ir.node(op_type, [source, *constants], attributes, outputs=[result]))  # type: ignore[arg-type]

    if settings:
        then("Cast", to=dtype)
    if is_last:
        then("Transpose", perm=TO_NCHW)
    if settings:
        # One depthwise Conv takes an NPU a quarter of the time of a Sub and a Mul.
        scale, offset = (np.asarray(each, dtype.numpy()) for each in affine_map(settings, _channel_count(image) or 1))
        then("Conv", scale.reshape(-1, 1, 1, 1), offset, group=len(scale))
        image.type = ir.TensorType(ir.DataType.UINT8)
    if was_last:
        then("Transpose", perm=TO_NHWC)
    elif is_last:
        image.shape = ir.Shape([image.shape[axis] for axis in TO_NHWC])

    graph.insert_before(graph[0], nodes)
    for reader, place in readers:
        reader.replace_input_with(place, nodes[-1].outputs[0])
    return True
