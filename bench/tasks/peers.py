"""What other quantizers make of the same models, from the same data."""

import logging
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
from onnx import numpy_helper
from subjects import WORK


def by_onnx_runtime(folder, scheme):
    """Its recipe for QNN with a scale for each channel or, for 4 bits, its nearest rounding in blocks of 32.

    The first is given the model as a float build leaves it, with a finite mask. The second quantizes only MatMul.
    """
    from onnxruntime import quantization
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.disable(logging.WARNING)  # It has a line for each weight.
    out = WORK / f"{folder.name}.{scheme}.onnxruntime.onnx"
    if out.exists():
        return out
    if scheme == "w4a16":
        quantizer = MatMulNBitsQuantizer(onnx.load(folder / "model.onnx"), block_size=32)
        quantizer.process()
        onnx.save(quantizer.model.model, out)
        return out

    fitted, samples = _fitted(folder)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    types = quantization.QuantType
    activations = types.QUInt8 if scheme == "w8a8" else types.QUInt16
    config = get_qnn_qdq_config(
        fitted, Reader(), activation_type=activations, weight_type=types.QInt8, per_channel=True
    )
    quantization.quantize(fitted, out, config)
    return out


def _fitted(folder):
    fitted, saved = WORK / "fitted.onnx", WORK / "samples"
    shutil.rmtree(saved, ignore_errors=True)
    words = ["ep=qnn", "--enable-finite-attention-mask", "--no-verify", "--no-estimate", f"data.save={saved}"]
    command = ["build", folder / "model.onnx", *words, "--data", next(folder.glob("data*")), "-o", fitted]
    subprocess.run([sys.executable, "-m", "onnxfit", *command], check=True, capture_output=True)
    model = onnx.load(fitted)
    for tensor in (*model.graph.initializer, *(each.t for node in model.graph.node for each in node.attribute)):
        if tensor.data_type == tensor.FLOAT and (array := numpy_helper.to_array(tensor)).min(initial=0) < -100:
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(np.maximum(array, -100)), tensor.name))
    onnx.save(model, fitted)
    return fitted, (dict(np.load(each)) for each in sorted(saved.glob("*.npz")))


def by_llama_cpp(folder, kind):
    """The perplexity in float32 and in that kind, by llama.cpp's own count, and the bytes."""
    out = WORK / f"{folder.name}.{kind}.gguf"
    subprocess.run(["llama-quantize", folder / "model.gguf", out, kind], check=True, capture_output=True)
    return _perplexity(folder / "model.gguf", folder), _perplexity(out, folder), out.stat().st_size


def _perplexity(model, folder):
    command = ["llama-perplexity", "--model", model, "--file", folder / "unseen.txt", "--ctx-size", "128"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    return float(re.search(r"PPL = ([\d.]+)", printed)[1])
