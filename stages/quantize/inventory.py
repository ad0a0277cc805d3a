"""What a model's weights are really stored as, whatever its plan says."""

from collections import Counter

import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..model import graphs
from ..model.constants import constant
from ..model.qdq import QUANTIZERS
from ..model.reading import all_nodes, attribute
from ..workspace import Workspace

INDICES_AND_MASKS = (ir.DataType.BOOL, ir.DataType.INT32, ir.DataType.INT64, ir.DataType.STRING)
BEFORE_THE_SCALES = {"MatMulNBits": 2, **dict.fromkeys(QUANTIZERS, 1)}
"""How many inputs."""


def inventory(workspace: Workspace, structure: Blob) -> dict[str, int]:
    """The bytes of each type, the largest first. A weight has two axes or more, and is no scale or zero point."""
    weights: dict[int, tuple[str, int]] = {}
    model = graphs.read(workspace, structure)
    for node in all_nodes(model):
        is_packed = node.op_type == "MatMulNBits"
        for tensor in map(constant, node.inputs[: BEFORE_THE_SCALES.get(node.op_type)]):
            if tensor is not None and tensor.shape.rank() > 1 and tensor.dtype not in INDICES_AND_MASKS:
                name = f"uint{attribute(node, 'bits', 4)}" if is_packed else tensor.dtype.numpy().name
                weights[id(tensor)] = name, tensor.nbytes
    sizes = Counter[str]()
    for name, size in weights.values():
        sizes[name] += size
    return dict(sizes.most_common())
