"""What stages ask of ONNX Runtime on the CPU. Each raises `Refused` if it declines, and `Crashed` if it dies."""

import copy
import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import onnx

from ..errors import one_line
from ..model import protos
from ..model.graphs import on_disk
from ..workspace import Workspace
from . import children

FILES = ("sessions.py", "inference.py")

# What a person has no use for in a message: status codes, source locations, repetition and internal names.
NOISE = {
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|cpp|h):\d+ (?:.*?\) (?:const )?(?=\[|\w+ was))?": "",
    r"(?<=QNN EP\.)\w+ node .*": "",
    r"Node '.*' OpType:\w+ with domain:com.ms.internal.nhwc .*": "It is claimed, then refused in NHWC.",
}


def readable(message: object) -> str:
    """A message of ONNX Runtime's, as one short line."""
    for pattern, replacement in NOISE.items():
        message = re.sub(pattern, replacement, str(message))
    return one_line(message, limit=200)


def call(workspace: Workspace, function: str, **arguments: object) -> Any:
    return children.call(sys.executable, f"runtime.{function}", arguments, workspace.timeout)


def written_by(workspace: Workspace, function: str, model: onnx.ModelProto, **arguments: object) -> onnx.ModelProto:
    """The model that a child's function makes of another."""
    with on_disk(workspace, model) as files:
        call(workspace, function, **files, out=(out := files["model"].with_name("out.onnx")), **arguments)
        return onnx.ModelProto.FromString(out.read_bytes())


def optimized(
    workspace: Workspace,
    model: onnx.ModelProto,
    level: str,
    disabled: Iterable[str] = (),
    config: Mapping[str, str] | None = None,
) -> onnx.ModelProto:
    """Exactly what a CPU session saves, lowering included."""
    saved = written_by(workspace, "sessions:save_optimized", model, level=level, disabled=[*disabled], config=config)
    return in_order(saved)


def in_order(saved: onnx.ModelProto) -> onnx.ModelProto:
    """Sort what comes out of ONNX Runtime's hash tables."""
    saved.opset_import.sort(key=lambda entry: entry.domain)
    for scope in protos.scopes(saved):
        scope.value_info.sort(key=lambda value: value.name)
        for node in scope.node:
            if len(node.attribute) > 1:
                node.attribute.sort(key=lambda attribute: attribute.name)
        if isinstance(scope, onnx.GraphProto):
            scope.initializer.sort(key=lambda tensor: tensor.name)
    return saved


def with_onnx_shapes(workspace: Workspace, model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with what ONNX's own shape inference finds, if anything."""
    try:
        return written_by(workspace, "inference:infer_shapes", model)
    except children.Refused:
        return copy.deepcopy(model)


def declare_shapes(workspace: Workspace, model: onnx.ModelProto) -> None:
    """Give each tensor of the main graph the type and shape that ONNX Runtime infers. It tells only an output's."""
    graph, exposed = model.graph, copy.deepcopy(model)

    def ask() -> Any:
        with on_disk(workspace, exposed) as files:
            return call(workspace, "sessions:output_types", **files)

    outputs = {value.name: value for value in graph.output}
    names = [name for node in graph.node for name in node.output if name]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
    types = ask()
    # A scalar and a tensor of unknown rank look alike there, but their Shapes do not.
    if doubtful := [name for name in names if types[name][0].startswith("tensor") and not types[name][1]]:
        exposed.graph.node.extend(onnx.helper.make_node("Shape", [name], [f"@shape {name}"]) for name in doubtful)
        exposed.graph.output.extend(onnx.ValueInfoProto(name=f"@shape {name}") for name in doubtful)
        types = ask()
    graph.ClearField("value_info")
    for name in names:
        kind, shape = types[name]
        is_ranked = bool(shape) or types.get(f"@shape {name}", (None, None))[1] == [0]
        value = outputs[name] if name in outputs else graph.value_info.add(name=name)
        value.type.CopyFrom(_type(kind, shape if is_ranked else None))


def _type(kind: str, shape: list[int | str | None] | None) -> onnx.TypeProto:
    """From ONNX Runtime's spelling, such as `seq(tensor(float))`."""
    if "map(" in kind:
        return onnx.TypeProto(opaque_type={"name": kind})
    *wrappers, element = re.findall(r"\w+", kind)
    made = onnx.helper.make_tensor_type_proto(onnx.TensorProto.DataType.Value(element.upper()), shape)
    for wrapper in reversed(wrappers[:-1]):
        made = (
            onnx.helper.make_optional_type_proto if wrapper == "optional" else onnx.helper.make_sequence_type_proto
        )(made)
    return made
