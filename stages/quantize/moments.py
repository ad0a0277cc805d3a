"""The mean and the covariance of what each layer's weights are multiplied by, in the float model.

They do not depend on how any other layer is quantized, so one pass serves every plan. The vectors wait in files, and
memory holds one sample or one layer.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..model import graphs
from ..model.constants import Array
from ..model.draft import given
from ..model.reading import varying
from ..model.records import Model
from ..runtime.children import Refused
from ..runtime.values import Sample, encode
from ..samples.running import running, stored
from ..workspace import Workspace
from .layers import Layer, layer_of

MAX_DEPTH = 16384
"""A covariance has the square of this many numbers. A deeper layer is rounded to nearest."""
ROWS_PER_INPUT, LEAST_ROWS, MOST_ROWS = 16, 1024, 16384
SAMPLES_AT_ONCE = 8
"""The inputs of all layers are on the disk for so many."""


def moments(workspace: Workspace, model: Model, samples: tuple[Blob, ...], known: dict[str, Blob]) -> dict[str, Blob]:
    """By each layer's key. Those that are `known` from a sibling with the same weights are not measured again."""
    opened = graphs.read(workspace, model.graph)
    variables = varying(opened.graph)
    readers = defaultdict[str, list[Layer]](list)
    for layer in filter(None, map(layer_of, opened.graph)):
        if layer.node.inputs[0] in variables and layer.depth <= MAX_DEPTH and layer.key not in known:
            readers[layer.key].append(layer)
    if not readers:
        return known

    # Layers that multiply the same vectors, such as those of queries, keys and values, share their moments.
    sharing = defaultdict[tuple[object, ...], list[str]](list)
    for key, layers in readers.items():
        sharing[tuple(map(_input_of, layers))].append(key)
    distinct = [readers[keys[0]] for keys in sharing.values()]

    results = dict(known)
    with workspace.blobs.temporary_folder() as folder:
        files = [folder / str(number) for number in range(len(distinct))]
        for number, inputs in enumerate(_layer_inputs(workspace, opened, distinct, samples)):
            for layers, file in zip(distinct, files, strict=True):
                _append_rows(file, layers, inputs, number, len(samples))
        for keys, layers, file in zip(sharing.values(), distinct, files, strict=True):
            rows = np.fromfile(file, np.float32).reshape(-1, layers[0].groups, layers[0].depth)
            file.unlink()
            measured = _moments_of(rows) if len(rows) else None
            if measured and np.isfinite(measured["covariance"]).all():
                results |= dict.fromkeys(keys, workspace.blobs.put(encode(measured)))
    return results


def _input_of(layer: Layer) -> object:
    return layer.node if layer.node.op_type == "Conv" else layer.node.inputs[0]


def _layer_inputs(
    workspace: Workspace, model: ir.Model, readers: Sequence[Sequence[Layer]], samples: Sequence[Blob]
) -> Iterator[Sample]:
    """For each sample, by name."""
    wanted = dict.fromkeys(given(layer.node.inputs[0]) for layers in readers for layer in layers)
    proto = graphs.part(model, list(wanted))
    for first in range(0, len(samples), SAMPLES_AT_ONCE):
        feeds = stored(workspace, samples[first : first + SAMPLES_AT_ONCE])
        with running(workspace, proto, feeds, "disable") as (_, results):
            for result in results:
                if isinstance(result, str):
                    raise Refused(result)
                yield result


def _append_rows(file: Path, layers: Sequence[Layer], inputs: Sample, seed: int, samples: int) -> None:
    """Add one sample's share of the rows."""
    rows = min(max(ROWS_PER_INPUT * layers[0].depth, LEAST_ROWS), MOST_ROWS)
    share, random = math.ceil(rows / samples / len(layers)), np.random.default_rng(seed)
    with file.open("ab") as stream:
        for layer in layers:
            stream.write(layer.rows(inputs[str(given(layer.node.inputs[0]).name)], share, random).tobytes())


def _moments_of(rows: Array) -> dict[str, Array]:
    """For each group."""
    with np.errstate(all="ignore"):
        mean = rows.mean(0, dtype=np.float64).astype(np.float32)
        centred = np.ascontiguousarray((rows - mean).transpose(1, 0, 2))
        covariance = centred.transpose(0, 2, 1) @ centred / np.float32(len(rows))
    return {"mean": mean, "covariance": covariance, "rows": np.array(len(rows))}
