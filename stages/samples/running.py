"""Running a graph on trials, in the child process, whatever the types of its inputs and outputs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from ..model.graphs import on_disk
from ..runtime.values import Trial, decode, encode
from ..workspace import Workspace

NATIVE = {
    getattr(TensorProto, name)
    for name in ("UNDEFINED", "BOOL", "STRING", "FLOAT16", "FLOAT", "DOUBLE", "COMPLEX64", "COMPLEX128")
} | {getattr(TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)}


def numpy_type(element: int) -> np.dtype[Any]:
    """ONNX Runtime exchanges only numpy's own types. The others (bfloat16, float8, int4) all fit in float32."""
    return onnx.helper.tensor_dtype_to_np_dtype(element if element in NATIVE else TensorProto.FLOAT)


def required_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    defaults = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in defaults]


def run(workspace: Workspace, proto: onnx.ModelProto, feeds: Sequence[Trial], level: str) -> list[Trial | str]:
    """For each feed, the outputs or why it failed. Raises `children.Refused` if the model does not open."""
    names = [value.name for value in proto.graph.output]
    with staged(workspace, proto, feeds) as arguments:
        errors = workspace.runtime("run", level=level, **arguments)
        return [
            error or dict(zip(names, decode(path.read_bytes())["outputs"], strict=True))
            for path, error in zip(arguments["trials"], errors, strict=True)
        ]


@contextmanager
def staged(workspace: Workspace, proto: onnx.ModelProto, feeds: Sequence[Trial]) -> Iterator[dict[str, Any]]:
    """The `model`, `weights` and `trials` arguments of a call that runs the model."""
    runnable, aliases = _with_native_interface(proto)
    with on_disk(workspace, runnable) as arguments:
        paths = [arguments["model"].with_name(f"trial{number}") for number in range(len(feeds))]
        for path, feed in zip(paths, feeds, strict=True):
            path.write_bytes(encode({aliases.get(name, name): value for name, value in feed.items()}))
        yield {**arguments, "trials": paths}


def _with_native_interface(proto: onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, str]]:
    model = onnx.ModelProto()
    model.CopyFrom(proto)
    aliases = {}
    for is_input, values in ((True, required_inputs(model.graph)), (False, model.graph.output)):
        for value in values:
            if (element := value.type.tensor_type.elem_type) in NATIVE:
                continue
            name, alias = value.name, f"{value.name}/{'from' if is_input else 'to'}_float"
            value.name, value.type.tensor_type.elem_type = alias, TensorProto.FLOAT
            if is_input:
                aliases[name] = alias
                model.graph.node.insert(0, onnx.helper.make_node("Cast", [alias], [name], to=element))
            else:
                model.graph.node.append(onnx.helper.make_node("Cast", [name], [alias], to=TensorProto.FLOAT))
    return model, aliases
