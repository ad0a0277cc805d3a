"""Asking the compiler how long a model will take. It runs nothing, and gives the same answer each time."""

from dataclasses import asdict

import onnx

from ..model.graphs import on_disk, read_proto
from ..model.qdq import QUANTIZERS
from ..model.reading import WEIGHTED
from ..model.records import Model
from ..providers import probe
from ..providers.records import Installation
from ..runtime.children import Died, Refused
from ..runtime.client import readable
from ..workspace import Workspace
from .records import CompilerEstimate


def estimate(workspace: Workspace, model: Model, provider: Installation) -> CompilerEstimate:
    backend = provider.target.backend
    method = backend.estimator or backend.logged_time
    assert method
    function = "estimate" if backend.estimator else "logged_time"
    proto = read_proto(workspace, model.graph)
    with on_disk(workspace, proto) as files:
        try:
            figures = probe.call(workspace, provider, function, **files, room=probe.room(proto), method=asdict(method))
        except (Refused, Died) as error:
            return CompilerEstimate(error=readable(error))
    return CompilerEstimate(
        ms=figures.pop("microseconds", 0) / 1000, quantized_share=_quantized_share(proto.graph), **figures
    )


def _quantized_share(graph: onnx.GraphProto) -> float:
    """A graph with no Conv or product is judged by all its nodes."""
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    computing = [node for node in graph.node if node.input and node.op_type not in QUANTIZERS]
    heavy = [node for node in computing if node.op_type in WEIGHTED] or computing
    return sum(node.input[0] in dequantized for node in heavy) / len(heavy) if heavy else 0.0
