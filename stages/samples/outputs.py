"""What a model gives for some inputs, and how exactly it can be expected to give it again."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..model import graphs
from ..model.constants import Array, constant, scalar
from ..model.draft import Draft
from ..model.editor import Editor, Replacement
from ..model.reading import all_nodes, attribute
from ..model.records import Model
from ..providers.records import Installation
from ..runtime.children import Refused
from ..runtime.client import readable
from ..runtime.values import encode
from ..workspace import Workspace
from .noise import why_random
from .records import Noise, Samples
from .running import running, stored

QUANTIZERS = {"QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul"}
NUDGE = 2e-6
"""Of a tensor's largest value: some sixteen float32 roundings, and a two-thousandth of an 8-bit step."""
# ONNX Runtime's words for a model that may be sound, but is beyond it.
BEYOND_RUNTIME = re.compile(
    "NOT_IMPLEMENTED|is not a registered function/op|Unsupported model IR version|only \\*guarantees\\* support"
    "|Failed to find kernel"
)


def outputs(workspace: Workspace, model: Model, feeds: Samples, level: str, is_reference: bool = True) -> Samples:
    """Only of a reference need it be known how exactly it can be matched."""
    proto = graphs.read_proto(workspace, model.graph)
    opened = graphs.to_ir(workspace, proto)
    results = _results(workspace, proto, replace(feeds, error=feeds.error or why_random(opened)), level, None)
    is_quantized = is_reference and level == "disable" and any(node.op_type in QUANTIZERS for node in opened.graph)
    moved = noise(workspace, model, feeds, results) if is_quantized and not results.error else {}
    results = replace(results, interface=_interface(opened.graph), precision=precision(opened), noise=moved)
    return replace(results, is_quantized=is_quantized, zero_points=_zero_points(opened.graph))


def device_outputs(workspace: Workspace, model: Model, feeds: Samples, provider: Installation) -> Samples:
    """In a session such as an application would open."""
    return _results(workspace, graphs.read_proto(workspace, model.graph), feeds, "all", provider)


def _results(
    workspace: Workspace, proto: onnx.ModelProto, feeds: Samples, level: str, on: Installation | None
) -> Samples:
    def failed(message: str, opens: bool) -> Samples:
        blames_model = not BEYOND_RUNTIME.search(message)
        error = f"ONNX Runtime cannot run it: {readable(message)}"
        return replace(so_far, error=error, opens=opens, blames_model=blames_model, lacks_kernel=lacks_kernel(message))

    so_far, blobs = Samples(error=feeds.error, is_seeded=feeds.is_seeded), []
    given = stored(workspace, () if feeds.error else feeds.samples)
    try:  # With nothing to feed, it still shows whether the model opens.
        with running(workspace, proto, given, level, on) as (backend, results):
            so_far = replace(so_far, backend=backend)
            for result in results:
                if isinstance(result, str):
                    return failed(result, opens=True)
                blobs.append(workspace.blobs.put(encode(result)))
    except Refused as error:
        return failed(str(error), opens=False)
    return replace(so_far, samples=tuple(blobs))


def lacks_kernel(message: str) -> bool:
    operator = re.search(r"(?:an implementation|kernel) for (\w+)\(", message)
    return bool(operator and onnx.defs.has(operator[1]))


def precision(model: ir.Model) -> str | None:
    """The half-precision type that the model computes in, if any. Weights that are only stored in one don't count."""
    types = {value.type.dtype for value in model.graph.inputs if isinstance(value.type, ir.TensorType)}
    for node in all_nodes(model):
        if node.op_type == "Cast":
            types.add(attribute(node, "to"))
        elif node.op_type != "Identity":
            types.update(tensor.dtype for value in node.inputs if (tensor := constant(value)) is not None)
    return "bfloat16" if ir.DataType.BFLOAT16 in types else "float16" if ir.DataType.FLOAT16 in types else None


def noise(workspace: Workspace, model: Model, feeds: Samples, results: Samples) -> dict[str, Noise]:
    """How far each output moves when every quantizer's input is off by a rounding error.

    A value at the edge of a step then lands on the next, and in a deep model that tips ever more of them.
    """
    moved: dict[str, Noise] = {}
    for amount in (NUDGE, -NUDGE):
        proto = graphs.serialize(_nudged(graphs.read(workspace, model.graph), amount))
        with suppress(Refused), running(workspace, proto, stored(workspace, feeds.samples), "disable") as (_, nudged):
            for before, after in zip(stored(workspace, results.samples), nudged, strict=True):
                for name, value in after.items() if isinstance(after, dict) else ():
                    gaps = _gaps(before[name], value)
                    if gaps.any():
                        seen, share = moved.get(name, Noise()), np.count_nonzero(gaps) / gaps.size
                        moved[name] = Noise(max(seen.largest, float(gaps.max())), max(seen.share, float(share)))
    return moved


def _gaps(old: Any, new: Any) -> Array:
    is_numbers = isinstance(new, np.ndarray) and new.dtype.kind in "fiu" and new.shape == old.shape
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(np.abs(new.astype(float) - old), posinf=0) if is_numbers else 0)


def _nudged(model: ir.Model, amount: float) -> ir.Model:
    def nudge(node: ir.Node, op: Draft) -> Replacement:
        x, share = node.inputs[0], op.constant(amount, ir.DataType.FLOAT)
        step = op.Mul(op.ReduceMax(op.Abs(x), keepdims=0), op.CastLike(share, x) if op.opset >= 19 else share)
        return op.like(node, op.Add(x, step), *node.inputs[1:])

    computed = (node for node in model.graph if node.op_type in QUANTIZERS and (x := node.inputs[0]) and x.producer())
    editor = Editor(model)
    editor.rewrite(dict.fromkeys(computed, nudge).get)
    return editor.finish()


def _zero_points(graph: ir.Graph) -> dict[str, float]:
    makers = {str(value.name): node for value in graph.outputs if (node := value.producer()) and value.index() == 0}
    quantized = {
        name: node
        for name, node in makers.items()
        if node.op_type.startswith(("QuantizeLinear", "DynamicQuantizeLinear", "QLinear"))
    }
    return {name: (len(node.inputs) > 2 and scalar(node.inputs[-1])) or 0 for name, node in quantized.items()}


def _interface(graph: ir.Graph) -> tuple[str, ...]:
    inputs = (
        f"input {value.name!r} ({_type_name(value.type)}{', with a default' if value.is_initializer() else ''})"
        for value in graph.inputs
    )
    return (*inputs, *(f"output {value.name!r} ({_type_name(value.type)})" for value in graph.outputs))


def _type_name(kind: ir.TypeProtocol | None) -> str:
    if isinstance(kind, ir.SequenceType | ir.OptionalType):
        return f"{'sequence' if isinstance(kind, ir.SequenceType) else 'optional'} of {_type_name(kind.elem_type)}"
    return kind.dtype.name.lower() if isinstance(kind, ir.TensorType) else "map" if kind else "untyped"
