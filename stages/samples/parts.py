"""The parts of one output that are of very different sizes, such as a detector's boxes and its scores."""

import numpy as np

from ..model.constants import Array

GAP = 16
"""So many times smaller, a part has lost half of 8 bits, and adds next to nothing to the whole's energy."""
FEWEST = 4
"""With fewer values in a slice, a gap may be chance."""


def quiet_part(values: Array) -> tuple[int, range] | None:
    """An axis, and the run of slices at one end of it that all the others dwarf.

    Probabilities are spared, of which all but a few are meant to be small.
    """
    if values.dtype.kind != "f" or not values.size or not np.isfinite(values).all():
        return None
    magnitudes, gaps = np.abs(values), []
    for axis, length in enumerate(values.shape):
        if length < 2 or values.size < FEWEST * length:
            continue
        peaks = magnitudes.max(tuple(each for each in range(values.ndim) if each != axis)).astype(float)
        for is_last, order in ((False, peaks), (True, peaks[::-1])):
            quiet, loud = np.maximum.accumulate(order)[:-1], np.minimum.accumulate(order[::-1])[::-1][1:]
            for count in 1 + np.flatnonzero((loud > np.maximum(GAP * quiet, 1)) & (quiet > 0)):
                gaps.append((count / length, axis, *((length - count, length) if is_last else (0, count))))
    if not gaps:
        return None
    _, axis, start, stop = max(gaps)
    return axis, range(start, stop)
