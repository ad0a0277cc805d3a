"""What the child process does with ONNX Runtime's Python transformer optimizer, which changes `sys.path`."""

import importlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import onnxruntime.transformers  # noqa: F401 - makes its modules importable by their bare names

_to_array = onnx.numpy_helper.to_array


def fuse(model: str, weights: str, out: str, fusions: Sequence[str]) -> None:
    """Apply fusions, each named as module.Class. The result's doc_string is the operator that the last one makes."""
    logging.disable()
    graph = importlib.import_module("onnx_model").OnnxModel(onnx.load(model, load_external_data=False))
    graph.disable_shape_inference()  # It only guards matches, and each of those is run before it is taken.
    for node in graph.get_nodes_by_op_type("ReduceMean"):
        if graph.get_node_attribute(node, "keepdims") is None:  # It takes the absent default for 0.
            node.attribute.append(onnx.helper.make_attribute("keepdims", 1))

    def on_demand(tensor: onnx.TensorProto, *_: Any, **__: Any) -> Any:
        loaded = onnx.TensorProto()
        loaded.CopyFrom(tensor)
        return _to_array(loaded, weights)

    # It expects every weight in memory. This process serves nothing else, so its readers can be replaced.
    onnx.numpy_helper.to_array = on_demand  # type: ignore[assignment, unused-ignore]
    importlib.import_module("fusion_utils").NumpyHelper.to_array = on_demand
    for name in fusions:
        module, kind = name.split(".")
        fusion = _make(getattr(importlib.import_module(module), kind), graph)
        fusion.apply()
    graph.model.doc_string = fusion.fused_op_type
    Path(out).write_bytes(graph.model.SerializeToString())


def _make(kind: Any, graph: Any) -> Any:
    if kind.__name__ == "FusionAttention":
        # The default format keeps only each row's length, which is wrong for a mask with holes.
        mask = importlib.import_module("fusion_attention").AttentionMask(graph)
        mask.set_mask_format(importlib.import_module("fusion_options").AttentionMaskFormat.AttentionMask)
        return kind(graph, 0, 0, mask)
    if kind.__name__ == "FusionSkipLayerNormalization":
        return kind(graph, shape_infer=False)
    return kind(graph)
