"""The ranges of several models whose tensors have the same names, as if one model had seen all the samples."""

import numpy as np

from ..runtime.values import Sample, decode, encode
from ..workspace import Workspace
from .records import Ranges


def pooled(workspace: Workspace, each: tuple[Ranges, ...]) -> Ranges:
    """It has what calibration reads."""
    bounds, rows, channels = dict[str, tuple[float, float]](), dict[str, float](), Sample()
    for own in each:
        for name, (low, high) in own.bounds.items():
            least, most = bounds.get(name, (low, high))
            bounds[name] = min(low, least), max(high, most)
        rows |= {name: min(row, rows.get(name, row)) for name, row in own.lowest_live_row.items()}
        for name, new in decode(workspace.blobs.read(own.channels)).items() if own.channels else ():
            peak, energy = channels.get(name, np.zeros_like(new))
            channels[name] = np.stack([np.maximum(peak, new[0]), energy + new[1]])
    error = next((own.error for own in each if own.error), None)
    stored = workspace.blobs.put(encode(channels)) if channels else None
    return Ranges(bounds, error=error, lowest_live_row=rows, channels=stored)
