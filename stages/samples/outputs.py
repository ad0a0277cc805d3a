"""What a model gives for some inputs, and how exactly it can be expected to give it again."""

import re
from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto

from ..errors import one_line
from ..model import protos
from ..model.graphs import read_proto
from ..model.records import Model
from ..optimize.prepare import name_nodes
from ..runtime.children import Refused
from ..runtime.values import Trial, decode, encode
from ..verify.records import Jitter, Samples
from ..workspace import Workspace
from .running import run

RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}
TRAINING_MODE_INPUT = {"Dropout": 2, "BiasDropout": 4}
QUANTIZERS = {"QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul"}
NUDGE = 2e-6
"""Of a tensor's largest value: some sixteen float32 roundings, and a two-thousandth of an 8-bit step."""
# ONNX Runtime's words for a model that may be sound, but is beyond it.
BEYOND_RUNTIME = re.compile(
    "NOT_IMPLEMENTED|is not a registered function/op|Unsupported model IR version|only \\*guarantees\\* support"
    "|Failed to find kernel"
)


def outputs(workspace: Workspace, model: Model, feeds: Samples, level: str) -> Samples:
    proto = read_proto(workspace, model.graph)
    name_nodes(proto)
    samples = Samples(interface=_interface(proto), precision=precision(proto))
    obstacle = feeds.obstacle or randomness(proto)
    given = [] if obstacle else [decode(workspace.blobs.read(blob)) for blob in feeds.trials]
    try:  # With nothing to feed, it still shows whether the model opens.
        results = run(workspace, proto, given, level)
    except Refused as error:
        results, samples = [str(error)], replace(samples, opens=False)
    if obstacle and samples.opens:
        return replace(samples, obstacle=obstacle)
    for result in results:
        if isinstance(result, str):
            cause = one_line(re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", result))
            blames_model = not BEYOND_RUNTIME.search(result)
            return replace(samples, obstacle=f"ONNX Runtime cannot run it: {cause}", blames_model=blames_model)
    trials = [result for result in results if not isinstance(result, str)]
    blobs = tuple(workspace.blobs.put(encode(trial)) for trial in trials)
    return replace(samples, trials=blobs, jitter=jitter(workspace, proto, given, trials) if level == "disable" else {})


def randomness(proto: onnx.ModelProto) -> str | None:
    """Why two runs of the model differ, if they do."""
    off = {
        name
        for name, tensor in protos.constants(proto)
        if tensor.data_type == TensorProto.BOOL and not protos.is_external(tensor)
        if not onnx.numpy_helper.to_array(tensor).any()
    }
    for node in protos.nodes(proto):
        mode = node.input[TRAINING_MODE_INPUT[node.op_type] :] if node.op_type in TRAINING_MODE_INPUT else []
        if (node.op_type in RANDOM and node.domain in ("", "ai.onnx")) or (mode and mode[0] and mode[0] not in off):
            return f"its outputs are random: it has a {node.op_type} node"
    return None


def precision(proto: onnx.ModelProto) -> str | None:
    """The half-precision type that the model computes in, if any. Weights that are only stored in one don't count."""
    types = {value.type.tensor_type.elem_type for value in proto.graph.input}
    halves = {name: tensor.data_type for name, tensor in protos.constants(proto)}
    for node in protos.nodes(proto):
        if node.op_type == "Cast":
            types.update(attribute.i for attribute in node.attribute if attribute.name == "to")
        else:
            types.update(halves.get(name, 0) for name in node.input)
    return "bfloat16" if TensorProto.BFLOAT16 in types else "float16" if TensorProto.FLOAT16 in types else None


def jitter(workspace: Workspace, proto: onnx.ModelProto, feeds: list[Trial], results: list[Trial]) -> dict[str, Jitter]:
    """How far each output moves when every quantizer's input is off by a rounding error.

    A value at the edge of a step then lands on the next, and in a deep model that tips ever more of them.
    """
    moved: dict[str, Jitter] = {}
    for amount in (NUDGE, -NUDGE) if any(node.op_type in QUANTIZERS for node in proto.graph.node) else ():
        try:
            nudged = run(workspace, _nudged(proto, amount), feeds, "disable")
        except Refused:
            break
        for before, after in zip(results, nudged, strict=True):
            for name, value in after.items() if isinstance(after, dict) else ():
                if isinstance(value, np.ndarray) and value.dtype.kind in "fiu" and value.shape == before[name].shape:
                    gaps = np.nan_to_num(np.abs(value.astype(float) - before[name]), posinf=0)
                    if gaps.any():
                        seen, share = moved.get(name, Jitter()), np.count_nonzero(gaps) / gaps.size
                        moved[name] = Jitter(max(seen.largest, float(gaps.max())), max(seen.share, float(share)))
    return moved


def _nudged(proto: onnx.ModelProto, amount: float) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(proto)
    del model.graph.node[:]
    exact = {value.name for value in proto.graph.input} | {tensor.name for tensor in proto.graph.initializer}
    opset = max(entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx"))
    make = onnx.helper.make_node
    for node in proto.graph.node:
        if node.op_type not in QUANTIZERS or node.input[0] in exact:
            model.graph.node.append(node)
            continue
        x = node.input[0]
        size, top, share, like, step, moved = (f"{node.output[0]}/nudge{number}" for number in range(6))
        model.graph.node.extend([
            make("Abs", [x], [size]),
            make("ReduceMax", [size], [top], keepdims=0),
            make("Constant", [], [share], value=onnx.numpy_helper.from_array(np.array(amount, np.float32))),
            make("CastLike", [share, x], [like]) if opset >= 19 else make("Identity", [share], [like]),
            make("Mul", [top, like], [step]),
            make("Add", [x, step], [moved]),
            node,
        ])  # fmt: skip
        model.graph.node[-1].input[0] = moved
    return model


def _interface(proto: onnx.ModelProto) -> tuple[str, ...]:
    """Before IR 4 every weight is listed as an input, though none can be fed."""
    defaults = {tensor.name for tensor in proto.graph.initializer}
    inputs = [value for value in proto.graph.input if proto.ir_version >= 4 or value.name not in defaults]
    return (
        *(f"input {v.name!r} ({_type_name(v.type)}{', with a default' * (v.name in defaults)})" for v in inputs),
        *(f"output {value.name!r} ({_type_name(value.type)})" for value in proto.graph.output),
    )


def _type_name(kind: onnx.TypeProto) -> str:
    case = kind.WhichOneof("value") or "untyped"
    if case in ("sequence_type", "optional_type"):
        return f"{case.removesuffix('_type')} of {_type_name(getattr(kind, case).elem_type)}"
    name = TensorProto.DataType.Name(kind.tensor_type.elem_type) if case == "tensor_type" else case
    return name.lower().removesuffix("_type")
