"""Running a graph on samples, in the child process, whatever the types of its inputs and outputs."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from onnxfit.cache.blobs import Blob

from ..model import protos
from ..model.graphs import on_disk
from ..model.mend import name_nodes
from ..providers import probe
from ..providers.records import Installation
from ..runtime import client
from ..runtime.children import Late
from ..runtime.values import Sample, decode, encode
from ..workspace import Workspace
from .hoisting import hoist_weights
from .noise import with_fixed_noise

NATIVE = {
    getattr(TensorProto, name)
    for name in ("UNDEFINED", "BOOL", "STRING", "FLOAT16", "FLOAT", "DOUBLE", "COMPLEX64", "COMPLEX128")
} | {getattr(TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)}


def numpy_type(element: int) -> np.dtype[Any]:
    """ONNX Runtime exchanges only numpy's own types. The others (bfloat16, float8, int4) all fit in float32."""
    return onnx.helper.tensor_dtype_to_np_dtype(element if element in NATIVE else TensorProto.FLOAT)


def stored(workspace: Workspace, blobs: Iterable[Blob]) -> Iterator[Sample]:
    return (decode(workspace.blobs.read(blob)) for blob in blobs)


def run(workspace: Workspace, proto: onnx.ModelProto, feeds: Iterable[Sample], level: str) -> list[Sample | str]:
    """For each feed, the outputs or why it failed. Raises `children.Refused` if the model does not open."""
    with running(workspace, proto, feeds, level) as (_, results):
        return list(results)


@contextmanager
def running(
    workspace: Workspace, proto: onnx.ModelProto, feeds: Iterable[Sample], level: str, on: Installation | None = None
) -> Iterator[tuple[str, Iterator[Sample | str]]]:
    """As `run`, on the CPU or a provider, with one sample in memory at a time. It also says what ran the model."""
    names = [value.name for value in proto.graph.output]
    hoists = on is None and level == "disable"
    with staged(workspace, proto, feeds, hoists) as arguments, _blaming_loops(proto):
        if on:
            is_in_use, errors = probe.call(workspace, on, "run", level=level, room=probe.room(proto), **arguments)
            device = "simulator" if on.is_simulator else "hardware"
            backend = device if is_in_use else "cpu"
        else:
            backend, errors = "cpu", client.call(workspace, "sessions:run", level=level, **arguments)
        pairs = zip(arguments["samples"], errors, strict=True)
        yield (
            backend,
            (why or dict(zip(names, decode(path.read_bytes())["outputs"], strict=True)) for path, why in pairs),
        )


@contextmanager
def staged(
    workspace: Workspace, proto: onnx.ModelProto, feeds: Iterable[Sample], hoists: bool = False
) -> Iterator[dict[str, Any]]:
    """The `model`, `weights` and `samples` arguments of a call that runs the model, and with `hoists` any `hoisted`."""
    runnable, aliases = _with_native_interface(with_fixed_noise(workspace, proto))
    hoisted = hoist_weights(runnable) if hoists else None
    with on_disk(workspace, runnable) as arguments:
        if hoisted:
            arguments["hoisted"] = arguments["model"].with_name("hoisted.onnx")
            arguments["hoisted"].write_bytes(hoisted.SerializeToString())
        paths: list[Path] = []
        for feed in feeds:
            paths.append(arguments["model"].with_name(f"sample{len(paths)}"))
            paths[-1].write_bytes(encode({aliases.get(name, name): value for name, value in feed.items()}))
        yield {**arguments, "samples": paths}


@contextmanager
def _blaming_loops(proto: onnx.ModelProto) -> Iterator[None]:
    try:
        yield
    except Late as error:
        if loop := next((node for node in protos.nodes(proto) if node.op_type == "Loop"), None):
            raise Late(f"{error}. Most likely the Loop that gives {loop.output[0]!r} never ends") from None
        raise


def _with_native_interface(proto: onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, str]]:
    model = copy.deepcopy(proto)
    defaults = {tensor.name for tensor in proto.graph.initializer}
    aliases = {}
    name_nodes(model)
    for is_input, values in ((True, model.graph.input), (False, model.graph.output)):
        for value in values:
            if (element := value.type.tensor_type.elem_type) in NATIVE or (is_input and value.name in defaults):
                continue
            name, alias = value.name, f"{value.name}/{'from' if is_input else 'to'}_float"
            value.name, value.type.tensor_type.elem_type = alias, TensorProto.FLOAT
            if is_input:
                aliases[name] = alias
                model.graph.node.insert(0, onnx.helper.make_node("Cast", [alias], [name], to=element))
            else:
                model.graph.node.append(onnx.helper.make_node("Cast", [name], [alias], to=TensorProto.FLOAT))
    return model, aliases
