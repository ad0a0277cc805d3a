"""A model's ranges, as if it had also seen the samples of a sibling: one with the same layers and other shapes."""

from dataclasses import replace

import numpy as np

from onnxfit.cache.blobs import Blob

from ..model import graphs
from ..runtime.values import decode, encode
from ..workspace import Workspace
from .records import Ranges


def pooled(workspace: Workspace, structure: Blob, ours: Ranges, sibling: Blob, theirs: Ranges) -> Ranges:
    """Rewrites number their nodes, so one name is not enough to make two tensors the same."""
    same = {name for name, _ in _origins(workspace, structure).items() & _origins(workspace, sibling).items()}
    bounds, rows = dict(ours.bounds), dict(ours.lowest_live_row)
    for name in same & bounds.keys() & theirs.bounds.keys():
        bounds[name] = min(bounds[name][0], theirs.bounds[name][0]), max(bounds[name][1], theirs.bounds[name][1])
    for name in same & rows.keys() & theirs.lowest_live_row.keys():
        rows[name] = min(rows[name], theirs.lowest_live_row[name])
    channels, others = (decode(workspace.blobs.read(each.channels)) if each.channels else {} for each in (ours, theirs))
    for name in same & channels.keys() & others.keys():
        (peak, energy), (their_peak, their_energy) = channels[name], others[name]
        channels[name] = np.stack([np.maximum(peak, their_peak), energy + their_energy])
    stored = workspace.blobs.put(encode(channels)) if channels else None
    return replace(ours, bounds=bounds, lowest_live_row=rows, channels=stored)


def is_alike(workspace: Workspace, structure: Blob, sibling: Blob) -> bool:
    """Whether each tensor is one of the sibling's too, so that the sibling's calibration serves as it is."""
    return _origins(workspace, structure).items() <= _origins(workspace, sibling).items()


def _origins(workspace: Workspace, structure: Blob) -> dict[str, tuple[str, ...]]:
    """For each tensor, the operator that makes it and those that feed that."""
    graph = graphs.read(workspace, structure).graph
    origins: dict[str, tuple[str, ...]] = {str(value.name): () for value in graph.inputs}
    for node in graph:
        feeders = (maker.op_type for value in node.inputs if value and (maker := value.producer()))
        origins |= dict.fromkeys((str(value.name) for value in node.outputs), (node.op_type, *feeders))
    return origins
