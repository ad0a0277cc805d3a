"""What the child process does with a node that a provider took: run it there and on the CPU, and compare."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import onnxruntime as ort

from .sessions import open_session
from .values import decode

LEAST_DB = 20
NOTHING = 0.02
"""The inputs are about 1, so an error below this may be all that is left of a sum that cancels."""
ROUNDED = 0.01
"""The share of comparisons that may tip over when a constant is rounded."""
LARGEST = {"f": 30, "i": 2**24, "u": 2**24}
"""Larger results are not compared: such a float is near a pole, and such an integer is a matter for the range check."""


class Trial(TypedDict):
    samples: Sequence[str | Path]
    grid: tuple[float, float]
    """The scale and zero point of a quantized model's results. The scale is 0 for any other."""
    is_sized_by_values: bool
    """Its shapes depend on its inputs' values, so a sample counts only if it gives those that the model declares."""
    spared: str
    """The name prefix of the nodes that may be on the CPU. With any other there, nothing is run."""


def fault(session: ort.InferenceSession, model: str, weights: str, trial: Trial, restart: str | None) -> str | None:
    """How its results are wrong, if they are. An error with the words `restart` is raised."""
    try:
        reference = open_session(model, weights, "disable", intra_op_num_threads=1)
    except Exception:
        return None
    for feed in (decode(Path(path).read_bytes()) for path in trial["samples"]):
        try:
            expected = reference.run(None, feed)
        except Exception:
            continue
        if trial["is_sized_by_values"] and not _has_declared_shapes(reference, expected):
            continue
        try:
            actual = session.run(None, feed)
        except Exception as error:
            if "alloc" in str(error) or (restart and restart in str(error)):
                raise
            return "It compiles, and then its runs fail."
        for want, got in zip(expected, actual, strict=True):
            if isinstance(want, np.ndarray) and (difference := _difference(want, got, *trial["grid"])):
                return difference
    return None


def _has_declared_shapes(reference: ort.InferenceSession, results: list[Any]) -> bool:
    pairs = zip(reference.get_outputs(), results, strict=True)
    sizes = (pair for output, result in pairs for pair in zip(output.shape, getattr(result, "shape", ()), strict=False))
    return all(declared == size for declared, size in sizes if isinstance(declared, int))


@np.errstate(all="ignore")
def _difference(want: Any, got: Any, step: float, zero: float) -> str | None:
    if want.shape != got.shape:
        return "It runs, and gives another shape than the CPU does."
    kind = want.dtype.kind
    if kind not in "biuf" or (step and (kind == "b" or want.itemsize == 8)):
        return None  # Quantized values tie too often to compare what is chosen among them.
    is_compared = np.abs(want.astype(float)) <= LARGEST.get(kind, 1)
    a, b = want[is_compared].astype(float), got[is_compared].astype(float)
    if kind == "f" or step:
        if kind != "f":
            a, b = (a - zero) * step, (b - zero) * step
        allowed = np.square(a).sum() / 10 ** (LEAST_DB / 10)
        is_right = (abs(a - b) <= max(NOTHING, 2 * step)).all() or np.square(a - b).sum() <= allowed
    else:
        is_right = (a != b).sum() <= a.size * (ROUNDED if kind == "b" else 0)
    return None if is_right else "It runs, and gives other values than the CPU does."
