"""ONNX's own shape inference, for a child process: malformed nodes can crash it."""

from pathlib import Path

import onnx


def infer_shapes(model: str, weights: str, out: str) -> None:
    inferred = onnx.shape_inference.infer_shapes(Path(model).read_bytes(), data_prop=True)
    Path(out).write_bytes(inferred.SerializeToString())


def objections(model: str) -> str:
    try:
        onnx.shape_inference.infer_shapes(Path(model).read_bytes(), strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        return str(error)
    return ""
