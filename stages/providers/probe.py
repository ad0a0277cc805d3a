"""Asking the real provider."""

import functools
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import onnx
import onnx.parser

from onnxfit.cache.blobs import Blob

from ..model import protos
from ..model.graphs import on_disk
from ..runtime import children
from ..runtime.client import readable
from ..runtime.values import Sample, encode
from ..workspace import Workspace
from .excerpt import runnable
from .feeds import feeds, is_sized_by_values, result_grid, with_seeded_weights
from .neighbours import NEIGHBOUR, apart, lengthened
from .records import Answer, Installation, Placement

FILES = ("../runtime/placements.py",)
ALONE = ("write_contexts", "logged_time")
"""These get a new process. One writes names that count the sessions so far, and the other takes over its output."""
CRASH = "The compiler crashes."
NO_KERNEL = ("Could not find an implementation", "Failed to find kernel")
NOT_A_MODEL = re.compile(
    "INVALID_GRAPH|INVALID_PROTOBUF|Load model|invalid model|InferenceError|Type Error|ValidateOpsetForDomain"
    "|zero graph inputs"
)


def probe(workspace: Workspace, signature: Blob, provider: Installation) -> Answer:
    """Compile and run one excerpt. Its digest is the signature: operator, attributes, types, shapes and constants."""
    return ask(workspace, with_seeded_weights(runnable(workspace.blobs.read(signature))), provider)


def ask(workspace: Workspace, model: onnx.ModelProto, provider: Installation, negative: bool = False) -> Answer:
    """Ask whether a provider takes a model. With `negative`, it gets negative indices and dividends."""
    answer = _ask(workspace, model, provider, negative)
    missing = provider.target.backend.partitioning.shortest_model - len(model.graph.node)
    if answer.outcome == "refuses" and missing > 0:
        return _ask(workspace, lengthened(model, missing), provider, negative)
    may_be_theirs = answer.outcome in ("fails", "miscomputes") and answer.reason != CRASH
    neighbours = apart(model, neighbours=True) if may_be_theirs else None
    if neighbours and neighbours.graph.node:
        alone = place(workspace, neighbours, provider, "disable", feeds(neighbours, negative))
        if alone.error or alone.wrong:  # They go wrong by themselves, so ask without.
            return _ask(workspace, apart(model, neighbours=False), provider, negative)
    return answer


def _ask(workspace: Workspace, model: onnx.ModelProto, provider: Installation, negative: bool) -> Answer:
    samples = () if provider.target.is_reference or provider.is_virtual else feeds(model, negative)
    # The nodes come from a graph that ONNX Runtime has optimized, and alone some of them would be optimized away.
    placement = place(workspace, model, provider, "disable", samples)
    reasons = [
        _generalize_message(reason) for name, reason in placement.reasons.items() if not name.startswith(NEIGHBOUR)
    ]
    if any(not name.startswith(NEIGHBOUR) for name in placement.left) or lacks_kernel(placement.error):
        return Answer("refuses", next(iter(reasons), ""))
    if placement.error is None:
        return Answer("miscomputes", placement.wrong) if placement.wrong else Answer("takes")
    if NOT_A_MODEL.search(placement.error):
        return Answer("unknown", f"ONNX Runtime does not load it: {_generalize_message(placement.error)}")
    return Answer("fails", _generalize_message(placement.error))


def place(
    workspace: Workspace, model: onnx.ModelProto, provider: Installation, level: str, samples: Iterable[Sample] = ()
) -> Placement:
    """Compile a model to see where its nodes go. It is run too, if there are `samples`."""
    with on_disk(workspace, model) as files:
        paths: list[Path] = []
        for sample in samples:
            paths.append(files["model"].with_name(f"sample{len(paths)}"))
            paths[-1].write_bytes(encode(sample))
        trial = None
        if paths:
            trial = {
                "samples": paths,
                "spared": NEIGHBOUR,
                "grid": result_grid(model),
                "is_sized_by_values": is_sized_by_values(model),
            }
        trace = provider.target.backend.messages.trace
        settings = {"level": level, "room": room(model), "trace": trace and asdict(trace), "trial": trial}
        # An earlier model may have damaged the heap, so a crash counts only if it happens twice.
        with suppress(children.Died, children.Exhausted):
            return Placement(**call(workspace, provider, "place", **files, **settings))
        try:
            return Placement(**call(workspace, provider, "place", **files, **settings))
        except children.Died:
            return Placement(partitions=0, taken=[], left=[], reasons={}, error=CRASH)


def room(model: onnx.ModelProto) -> int:
    """The memory that is enough to compile it. QNN takes 1.4 GB for the 436 MB of BERT-base."""
    return (512 << 20) + 4 * sum(protos.byte_count(tensor) for _, tensor in protos.constants(model))


def call(workspace: Workspace, provider: Installation, function: str, **arguments: object) -> Any:
    """Call a function of runtime/placements.py where the provider is, once it is known to work there."""
    target = provider.target
    python = provider.python or sys.executable
    backend = target.backend
    given = {
        "name": backend.runtime_name,
        "options": target.provider_options,
        "device_options": target.device_options,
        "plugin": backend.packaging.plugin,
        "plugin_paths": backend.packaging.plugin_paths,
        "device_type": target.device_type,
        "virtual_device": target.options if provider.is_virtual else None,
        "compiler_platform": backend.packaging.compiler_platform,
        "doubtful_out_of_memory": backend.messages.doubtful_out_of_memory,
        "restart": backend.messages.restart,
    }
    trivial = _trivial_model(target.takes_floats)
    try:
        children.call(python, "runtime.placements:start", {"provider": given, "trivial": trivial}, workspace.timeout)
    except (children.Refused, children.Died) as error:
        raise target.unavailable(f"cannot start: {readable(error)}") from None
    arguments["provider"] = given
    return children.call(python, f"runtime.placements:{function}", arguments, workspace.timeout, function in ALONE)


def lacks_kernel(error: str | None) -> bool:
    """The provider left a node to the CPU, which cannot run it either."""
    return any(sign in (error or "") for sign in NO_KERNEL)


def _generalize_message(message: str) -> str:
    """Remove the names that only one probe has, so that equal causes read alike."""
    return re.sub(r"\b([ntxy]\d+|core|\w+ExecutionProvider_)\w*|\S+->\S+", "…", readable(message))


@functools.cache
def _trivial_model(is_float: bool) -> str:
    quantized = """<float s = {0.1}, uint8 z = {128}> { q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
        t = Add(d, d) r = QuantizeLinear(t, s, z) y = DequantizeLinear(r, s, z) }"""
    body = "{ t = Tanh(x) y = Add(t, x) }" if is_float else quantized
    text = f'<ir_version: 8, opset_import: ["" : 17]> g (float[1,4] x) => (float[1,4] y) {body}'
    return onnx.parser.parse_model(text).SerializeToString().hex()
