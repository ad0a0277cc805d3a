"""How each tensor's values are spread over its range. Only the ranges that leave outliers out need this second pass."""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..model import graphs
from ..model.constants import Array
from ..model.records import Model
from ..runtime.values import encode
from ..workspace import Workspace
from .records import Ranges, Samples
from .watching import Watch

BINS = 2048


def histograms(workspace: Workspace, model: Model, ranges: Ranges, feeds: Samples) -> Blob:
    """The counts of each tensor, by name."""
    watch = Watch(graphs.read(workspace, model.graph))
    zeros, one, flat = map(watch.constant, (np.zeros(BINS), np.ones(1), np.array([-1], np.int64)))

    def count(values: Iterable[ir.Value]) -> None:
        for value in values:
            low, high = ranges.bounds.get(str(value.name), (0, 0))
            if not 1e-30 < high - low < 1e30:
                continue
            start, gain, first, last = (np.array(n, np.float32) for n in (low, BINS / (high - low), 0, BINS - 1))
            row = watch.add("Reshape", watch.add("Cast", value, to=ir.DataType.FLOAT), flat)
            bins = watch.add("Clip", watch.add("Mul", watch.add("Sub", row, start), gain), first, last)
            places = watch.add("Max", watch.add("Cast", bins, to=ir.DataType.INT32), np.array(0, np.int32))  # NaN
            ones = watch.add("Expand", one, watch.add("Shape", row))
            watch.figures[str(value.name), "counts"] = watch.add(
                "ScatterElements", zeros, places, ones, reduction="add"
            )

    count(watch.model.graph.inputs)
    watch.place(lambda node: count(node.outputs))
    counts: dict[str, Array] = {}
    for own in watch.run(workspace, feeds) if watch.figures else ():
        counts = {name: counts.get(name, 0) + value for (name, _), value in own.items()}
    return workspace.blobs.put(encode(counts))
