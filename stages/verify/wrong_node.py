"""The first node that a device gets wrong, found in a few compiles.

Some tensors, spread over the nodes under suspicion, are made outputs and compared with the CPU's. The first wrong one
narrows the suspects to what lies between it and those before it that are right. Three rounds cover 30,000 nodes.
"""

import math

import numpy as np
import onnx_ir as ir

from ..metrics.records import Threshold
from ..model import graphs, save, wire
from ..model.constants import Array
from ..model.mend import name_nodes
from ..model.qdq import parameters
from ..model.reading import reads, upstream, varying
from ..model.records import Model
from ..patterns.catalog import fused_norms
from ..providers.groups import groups
from ..providers.records import Installation
from ..providers.units import units
from ..runtime import client
from ..runtime.children import Refused
from ..runtime.values import Sample
from ..samples.accuracy import accuracy
from ..samples.npz import npz_of
from ..samples.records import Samples
from ..samples.running import running, stored
from ..workspace import Workspace
from .records import WrongNode

WATCHED = 32
MASKED = -1e4
"""Below this a score is masked, and how far below does not matter."""


def wrong_node(
    workspace: Workspace,
    model: Model,
    feeds: Samples,
    expected: Samples,
    actual: Samples,
    threshold: Threshold,
    provider: Installation,
) -> WrongNode | None:
    """On the first sample for which the device fell short. None if watching the tensors makes the fault go away."""
    proto = graphs.read_proto(workspace, model.graph)
    name_nodes(proto)
    try:
        client.declare_shapes(workspace, proto)
    except Refused:
        return None
    opened = graphs.to_ir(workspace, proto)
    for feed, before, after in zip(
        *(stored(workspace, each.samples) for each in (feeds, expected, actual)), strict=False
    ):
        outputs = [each for each in opened.graph.outputs if _is_wrong(before[each.name], after[each.name], threshold)]
        if outputs:
            node = _search(workspace, opened, feed, outputs[0], threshold, provider)
            return _extracted(workspace, opened, feed, node)
    return None


def _is_wrong(expected: Array, actual: Array, threshold: Threshold) -> bool:
    """By the plain SNR, since a tensor inside a model has no task."""
    figures = accuracy("", expected, actual)
    is_noisy = figures.snr_db is not None and figures.snr_db < threshold.snr_db
    disagrees = figures.agreement is not None and figures.agreement < threshold.agreement
    return bool(figures.fault) or is_noisy or disagrees


def _search(
    workspace: Workspace, model: ir.Model, feed: Sample, wrong: ir.Value, threshold: Threshold, provider: Installation
) -> tuple[ir.Node, ...]:
    """The node, or the unit that the provider takes whole. To watch the inside of one would change what it does."""
    whole = [*units(model.graph), *(each for each in groups(model) if not each.subject.endswith("_norm"))]
    unit_of = {node: each.nodes for each in whole for node in each.nodes}
    unit_of |= {
        node: match.nodes
        for match in fused_norms(model, provider.target.backend.arithmetic.fused_norms)
        for node in match.nodes
    }
    moving, right = varying(model.graph), set[ir.Value]()
    while True:
        ends = (node for node in upstream([wrong], right) if unit_of[node][-1] is node)
        suspects = [v for node in ends for v in node.outputs if v in moving and v.uses() and v not in right]
        if not (suspects := [value for value in suspects if value.producer() is not wrong.producer()]):
            maker = wrong.producer()
            return unit_of[maker] if maker else ()
        watched = suspects[:: math.ceil(len(suspects) / WATCHED)]
        on_cpu, on_device = (_values(workspace, model, watched, feed, on) for on in (None, provider))
        if not (on_cpu and on_device):
            return ()
        for value in watched:
            before, after = (_in_steps(value, each[str(value.name)]) for each in (on_cpu, on_device))
            if _is_wrong(*_unmasked(before, after), threshold):
                wrong = value
                break
            right.update([value], (each for node in upstream([value], right) for each in node.outputs))


def _values(
    workspace: Workspace, model: ir.Model, wanted: list[ir.Value], feed: Sample, on: Installation | None
) -> Sample:
    try:
        with running(workspace, graphs.part(model, wanted), [feed], "all" if on else "disable", on) as (_, results):
            result = next(results)
            return {} if isinstance(result, str) else result
    except Refused:
        return {}


def _in_steps(value: ir.Value, array: Array) -> Array:
    """A quantizer's integers stand for floats, so one step off is noise and no wrong answer."""
    node = value.producer()
    return array.astype(np.float32) - (parameters(node)[1] or 0) if node and node.op_type == "QuantizeLinear" else array


def _unmasked(expected: Array, actual: Array) -> tuple[Array, Array]:
    if not isinstance(expected, np.ndarray) or expected.dtype.kind != "f" or expected.shape != actual.shape:
        return expected, actual
    is_masked = (expected < 100 * MASKED) & (actual < MASKED)
    return np.where(is_masked, 0, expected), np.where(is_masked, 0, actual)


def _extracted(workspace: Workspace, model: ir.Model, feed: Sample, nodes: tuple[ir.Node, ...]) -> WrongNode | None:
    if not nodes:
        return None
    core = next((node for node in nodes if not node.op_type.endswith("uantizeLinear")), nodes[0])
    outputs = [value for value in nodes[-1].outputs if value.name]
    read = dict.fromkeys(value for node in nodes for value in reads(node) if value.producer() not in nodes)
    inputs = [v for v in read if any(x.is_graph_input() for x in (v, *(x for n in upstream([v]) for x in reads(n))))]
    given = _values(workspace, model, inputs, feed, None) if inputs else {}
    alone = graphs.store_proto(workspace, graphs.part(model, outputs, inputs))
    arrays = npz_of({name: np.asarray(value)[None] for name, value in given.items()})
    file = workspace.blobs.put_chunks(wire.chunks(save.inline(workspace.blobs, alone)))
    return WrongNode(core.name or str(outputs[0].name), core.op_type, file, workspace.blobs.put(arrays))
