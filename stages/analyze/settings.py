"""Which of a node's inputs and attributes are settings: they say what it computes, and are not learned or looked up.

These are allow-lists, so that an operator which nobody has listed gives nothing away.
"""

import re

import onnx
from onnx import AttributeProto

from ..model import protos
from ..model.qdq import QUANTIZERS

AFTER_THE_DATA = slice(1, None)
SHAPING_INPUTS = {
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "Col2Im", "CumProd", "CumSum", "DFT", "Expand"), AFTER_THE_DATA),
    **dict.fromkeys(("OneHot", "Pad", "Reshape", "Resize", "ReverseSequence", "Slice", "Split"), AFTER_THE_DATA),
    **dict.fromkeys(("SplitToSequence", "Squeeze", "Tile", "TopK", "Trilu", "Unsqueeze", "Upsample"), AFTER_THE_DATA),
    **dict.fromkeys(("ConvTransposeWithDynamicPads", "MatMulFpQ4", "MaxUnpool"), slice(2, 3)),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), slice(4, 5)),
    **dict.fromkeys(("ConstantOfShape", "MelWeightMatrix", "Range"), slice(None)),
    "CropAndResize": slice(3, 4),
}
"""Shapes, axes, pads, lengths and the like."""
SHAPE_ARITHMETIC = {
    **dict.fromkeys(("Add", "Cast", "Concat", "Div", "Identity", "Max", "Min", "Mul", "Sub", "Where"), slice(None)),
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze"), slice(1)),
    "Gather": AFTER_THE_DATA,
}
"""The inputs through which a constant can become part of a shape."""
WITH_PARAMETERS = ("Clip", "Dropout", "NonMaxSuppression", "Pow", *QUANTIZERS)
"""Their later inputs are bounds, exponents or scales. Each is a setting if it is one number, not one per channel."""

INTEGER_LISTS = {
    *("axes", "border", "consumed_inputs", "dilations", "directions", "ends", "image_size", "inputdimensions"),
    *("kernel_shape", "mrope_section", "ngram_counts", "ngram_indexes", "output_padding", "output_shape", "paddings"),
    *("pads", "perm", "pooled_shape", "qkv_hidden_sizes", "scan_input_axes", "scan_input_directions", "shape"),
    *("scan_output_axes", "scan_output_directions", "split", "starts", "strides", "vectors_per_class"),
}
FLOAT_LISTS = {"activation_alpha", "activation_beta", "activation_params", "kernel_params"}
CHOICE = re.compile(
    r"(\w+_)?(action|activations?|d?type|format|layout|mode|policy|rule)"
    r"|aggregate_function|approximate|auto_pad|cast_to|delimiter|direction|equation|locale|map_form|metric|norm"
    r"|post_transform|reduction|to"
)
"""The names of the text attributes that choose among an operator's forms."""


def is_setting(node: onnx.NodeProto, attribute: AttributeProto) -> bool:
    match attribute.type:
        case AttributeProto.INT | AttributeProto.FLOAT | AttributeProto.TYPE_PROTO | AttributeProto.TYPE_PROTOS:
            return True
        case AttributeProto.INTS:
            return attribute.name in INTEGER_LISTS or (node.op_type, attribute.name) == ("Crop", "scale")
        case AttributeProto.FLOATS:
            return attribute.name in FLOAT_LISTS or (node.op_type, attribute.name) == ("Upsample", "scales")
        case AttributeProto.STRING | AttributeProto.STRINGS:
            return bool(CHOICE.fullmatch(attribute.name))
    return False


def shaping_inputs(node: onnx.NodeProto) -> list[str]:
    if node.op_type.startswith("Reduce"):
        return node.input[AFTER_THE_DATA]
    return node.input[SHAPING_INPUTS.get(node.op_type, slice(0))]


def parts_of_shapes(graph: onnx.GraphProto) -> set[str]:
    """The values from which the graph, or a body in it, computes a shaping input."""
    names: set[str] = set()
    for node in reversed(graph.node):
        names.update(shaping_inputs(node))
        if not names.isdisjoint(node.output):
            names.update(node.input[SHAPE_ARITHMETIC.get(node.op_type, slice(0))])
        for body in protos.subgraphs(node):
            names |= parts_of_shapes(body)
    return names
