"""Asking the real provider."""

import functools
import re
import sys

import onnx
import onnx.parser

from onnxfit.cache.blobs import Blob

from ..errors import OnnxfitError, one_line
from ..model.graphs import on_disk
from ..runtime import children
from ..workspace import Workspace
from .excerpt import runnable
from .neighbours import NEIGHBOUR, apart
from .records import Answer, Placement, Target

NO_KERNEL = ("Could not find an implementation", "Failed to find kernel")
NOT_A_MODEL = (
    "INVALID_GRAPH",
    "INVALID_PROTOBUF",
    "Load model",
    "invalid model",
    "InferenceError",
    "Type Error",
    "ValidateOpsetForDomain",
    "zero graph inputs",
)

# What a person has no use for in a message: status codes, source locations, repetition and internal names.
NOISE = {
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|cpp|h):\d+ (?:.*?\) (?:const )?(?=\[|\w+ was))?": "",
    r"(?<=QNN EP\.)\w+ node .*": "",
    r"Node '.*' OpType:\w+ with domain:com.ms.internal.nhwc .*": "It is claimed, then refused in NHWC.",
}


def probe(workspace: Workspace, signature: Blob, target: Target) -> Answer:
    """Compile one excerpt. Its digest is the signature: operator, attributes, types, shapes and constants."""
    return ask(workspace, runnable(workspace.blobs.read(signature)), target)


def ask(workspace: Workspace, model: onnx.ModelProto, target: Target) -> Answer:
    answer = _ask(workspace, model, target)
    neighbours = apart(model, neighbours=True) if answer.outcome == "fails" else None
    if neighbours and neighbours.graph.node and place(workspace, neighbours, target, optimize=False).error:
        return _ask(workspace, apart(model, neighbours=False), target)  # They fail by themselves, so ask without.
    return answer


def _ask(workspace: Workspace, model: onnx.ModelProto, target: Target) -> Answer:
    # The nodes come from a graph that ONNX Runtime has optimized, and alone some of them would be optimized away.
    placement = place(workspace, model, target, optimize=False)
    reasons = [_general(reason) for name, reason in placement.reasons.items() if not name.startswith(NEIGHBOUR)]
    if any(not name.startswith(NEIGHBOUR) for name in placement.left) or lacks_kernel(placement.error):
        return Answer("refuses", next(iter(reasons), ""))
    if placement.error is None:
        return Answer("takes")
    if any(sign in placement.error for sign in NOT_A_MODEL):
        return Answer("unknown", f"ONNX Runtime does not load it: {_general(placement.error)}")
    return Answer("fails", _general(placement.error))


def place(workspace: Workspace, model: onnx.ModelProto, target: Target, optimize: bool) -> Placement:
    entry, python = target.entry, workspace.provider_python or sys.executable
    session = {
        "provider": entry.runtime_name,
        "options": {**entry.device_options.get(target.device, {}), **target.options},
    }
    try:
        children.call(python, "placements:start", {**session, "trivial": _trivial()}, workspace.timeout)
    except children.Refused as error:
        raise OnnxfitError(f"{target} cannot start: {plain(str(error))}. {target.install_hint}") from None
    with on_disk(workspace, model) as files:
        arguments = {**files, **session, "optimize": optimize}
        return Placement(**children.call(python, "placements:place", arguments, workspace.timeout))


def lacks_kernel(error: str | None) -> bool:
    """The provider left a node to the CPU, which cannot run it either."""
    return any(sign in (error or "") for sign in NO_KERNEL)


def plain(message: str) -> str:
    for pattern, replacement in NOISE.items():
        message = re.sub(pattern, replacement, message)
    return one_line(message, limit=200)


def _general(message: str) -> str:
    """Without the names that only one probe has, so that equal causes read alike."""
    return re.sub(r"\b([ntxy]\d+|core|QNNExecutionProvider_)\w*|\S+->\S+", "…", plain(message))


@functools.cache
def _trivial() -> str:
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[1,4] x) => (float[1,4] y) { t = Tanh(x) y = Add(t, x) }'
    return onnx.parser.parse_model(text).SerializeToString().hex()
