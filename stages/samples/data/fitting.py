"""An array of the user's as an input of the model: its type, and which of its axes counts samples."""

import numpy as np
import onnx_ir as ir

from ...errors import BadInput
from ...model.constants import Array
from ..running import numpy_type
from .reading import fixed_sizes


def layout(origin: str, shape: tuple[int, ...], value: ir.Value) -> tuple[int, tuple[int, ...]]:
    """How many samples an array of this shape has, and the shape of one."""
    if not isinstance(value.type, ir.TensorType):
        raise BadInput(f"{origin}: input {value.name!r} is not a tensor, so an array cannot give it")
    sizes = fixed_sizes(value)
    readings = [(1, shape)]
    if shape:
        readings.append((shape[0], shape[1:]))
    if shape and sizes and sizes[0] and shape[0] % sizes[0] == 0:  # Batches, one after another.
        readings.append((shape[0] // sizes[0], (sizes[0], *shape[1:])))
    readings.append((1, (1, *shape)))  # One sample with no batch axis.
    for count, one_shape in readings:
        fits = len(one_shape) == len(sizes) and all(
            size in (None, length) for size, length in zip(sizes, one_shape, strict=True)
        )
        if fits or value.shape is None:
            return count, one_shape
    takes = ", ".join("?" if size is None else str(size) for size in sizes)
    raise BadInput(f"{origin}: {value.name!r} has shape {list(shape)}, but the model takes [{takes}], or many of those")


def converted(origin: str, array: Array, value: ir.Value) -> Array:
    """To the input's type. Floats may be rounded, but no other value may change."""
    wanted = numpy_type(value.dtype or 0)
    if array.dtype.kind == "U" and wanted.kind == "O":
        return array
    mismatch = f"{origin}: {value.name!r} is {array.dtype.name}, but the model takes {wanted}"
    if array.dtype.newbyteorder("=") == wanted:
        return array.astype(wanted)
    if array.dtype.kind not in "biuf" or wanted.kind not in "biuf":
        raise BadInput(mismatch)
    if array.dtype == np.uint8 and wanted.kind == "f" and array.max(initial=0) > 1:
        raise BadInput(f"{mismatch}; bytes are most likely pixels that have yet to be normalized")
    with np.errstate(all="ignore"):
        result = array.astype(wanted)
    changed = np.isfinite(result) != np.isfinite(array) if wanted.kind == array.dtype.kind == "f" else result != array
    if changed.any():
        raise BadInput(f"{mismatch}, which cannot hold {array[changed].flat[0]}")
    return result


def one_sample(origin: str, given: object, value: ir.Value) -> Array:
    try:
        array = np.asarray(given)
    except ValueError:
        raise BadInput(f"{origin}: {value.name!r} has rows of different lengths") from None
    count, shape = layout(origin, array.shape, value)
    if count != 1:
        raise BadInput(f"{origin}: {value.name!r} has shape {list(array.shape)}, which is {count} samples and not one")
    return converted(origin, array, value).reshape(shape)
