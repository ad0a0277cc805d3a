"""What a model gives for some inputs, and how exactly it can be expected to give it again."""

import re
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ..errors import one_line
from ..model import graphs
from ..model.constants import constant, scalar
from ..model.draft import Draft
from ..model.editor import Editor, Replacement
from ..model.reading import all_nodes, attribute, is_op, operand
from ..model.records import Model
from ..runtime.children import Refused
from ..runtime.values import Sample, decode, encode
from ..workspace import Workspace
from .records import Noise, Samples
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
    opened = graphs.to_ir(workspace, proto := graphs.read_proto(workspace, model.graph))
    samples = Samples(interface=_interface(opened.graph), precision=precision(opened))
    problem = feeds.error or randomness(opened)
    given = [] if problem else [decode(workspace.blobs.read(blob)) for blob in feeds.samples]
    try:  # With nothing to feed, it still shows whether the model opens.
        results = run(workspace, proto, given, level)
    except Refused as error:
        results, samples = [str(error)], replace(samples, opens=False)
    if problem and samples.opens:
        return replace(samples, error=problem)
    for result in results:
        if isinstance(result, str):
            cause = one_line(re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", result))
            blames_model = not BEYOND_RUNTIME.search(result)
            return replace(samples, error=f"ONNX Runtime cannot run it: {cause}", blames_model=blames_model)
    found = [result for result in results if not isinstance(result, str)]
    is_quantized = level == "disable" and any(node.op_type in QUANTIZERS for node in opened.graph)
    blobs = tuple(workspace.blobs.put(encode(sample)) for sample in found)
    return replace(samples, samples=blobs, noise=noise(workspace, model, given, found) if is_quantized else {})


def randomness(model: ir.Model) -> str | None:
    """Why two runs of the model differ, if they do."""
    for node in all_nodes(model):
        mode = operand(node, TRAINING_MODE_INPUT[node.op_type]) if node.op_type in TRAINING_MODE_INPUT else None
        if is_op(node, *RANDOM) or (mode and scalar(mode) != 0):
            return f"its outputs are random: it has a {node.op_type} node"
    return None


def precision(model: ir.Model) -> str | None:
    """The half-precision type that the model computes in, if any. Weights that are only stored in one don't count."""
    types = {value.type.dtype for value in model.graph.inputs if isinstance(value.type, ir.TensorType)}
    for node in all_nodes(model):
        if node.op_type == "Cast":
            types.add(attribute(node, "to"))
        elif node.op_type != "Identity":
            types.update(tensor.dtype for value in node.inputs if (tensor := constant(value)) is not None)
    return "bfloat16" if ir.DataType.BFLOAT16 in types else "float16" if ir.DataType.FLOAT16 in types else None


def noise(workspace: Workspace, model: Model, feeds: list[Sample], results: list[Sample]) -> dict[str, Noise]:
    """How far each output moves when every quantizer's input is off by a rounding error.

    A value at the edge of a step then lands on the next, and in a deep model that tips ever more of them.
    """
    moved: dict[str, Noise] = {}
    for amount in (NUDGE, -NUDGE):
        try:
            nudged = run(
                workspace, graphs.serialize(_nudged(graphs.read(workspace, model.graph), amount)), feeds, "disable"
            )
        except Refused:
            break
        for before, after in zip(results, nudged, strict=True):
            for name, value in after.items() if isinstance(after, dict) else ():
                if isinstance(value, np.ndarray) and value.dtype.kind in "fiu" and value.shape == before[name].shape:
                    gaps = np.nan_to_num(np.abs(value.astype(float) - before[name]), posinf=0)
                    if gaps.any():
                        seen, share = moved.get(name, Noise()), np.count_nonzero(gaps) / gaps.size
                        moved[name] = Noise(max(seen.largest, float(gaps.max())), max(seen.share, float(share)))
    return moved


def _nudged(model: ir.Model, amount: float) -> ir.Model:
    def nudge(node: ir.Node, op: Draft) -> Replacement:
        x, share = node.inputs[0], op.constant(amount, ir.DataType.FLOAT)
        step = op.Mul(op.ReduceMax(op.Abs(x), keepdims=0), op.CastLike(share, x) if op.opset >= 19 else share)
        return op.like(node, op.Add(x, step), *node.inputs[1:])

    computed = (node for node in model.graph if node.op_type in QUANTIZERS and (x := node.inputs[0]) and x.producer())
    (editor := Editor(model)).rewrite(dict.fromkeys(computed, nudge).get)
    return editor.finish()


def _interface(graph: ir.Graph) -> tuple[str, ...]:
    return (
        *(f"input {v.name!r} ({_type_name(v.type)}{', with a default' * v.is_initializer()})" for v in graph.inputs),
        *(f"output {value.name!r} ({_type_name(value.type)})" for value in graph.outputs),
    )


def _type_name(kind: ir.TypeProtocol | None) -> str:
    if isinstance(kind, ir.SequenceType | ir.OptionalType):
        return f"{'sequence' if isinstance(kind, ir.SequenceType) else 'optional'} of {_type_name(kind.elem_type)}"
    return kind.dtype.name.lower() if isinstance(kind, ir.TensorType) else "map" if kind else "untyped"
