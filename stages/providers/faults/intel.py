"""The faults of Intel's NPU compiler for Lunar Lake, as onnxruntime-ep-openvino 1.8.1 has them."""

import math

import onnx_ir as ir

from ...model.constants import constant
from ...model.qdq import dequantizer
from ...model.reading import attribute, static
from ...model.windows import Window, windows
from .fault import Fault

FEWEST_ROWS = 4


def lacks_a_clear_window(pool: ir.Node) -> bool:
    """It leaves its padding out of the averages, and along some axis every window has padding."""
    shape = static(pool.inputs[0])
    if not shape or attribute(pool, "count_include_pad", 0):
        return False
    return any((axis.before or axis.after) and not _has_a_clear_window(axis) for axis in windows(pool, shape))


def _has_a_clear_window(axis: Window) -> bool:
    first_start = -axis.before % axis.stride
    return first_start + axis.span <= axis.size


def reads_a_short_table_of_bytes(gather: ir.Node) -> bool:
    """It reads a short 8-bit table, such as that of token types, by computed indices of rank 2 or more."""
    table, indices = gather.inputs
    source = dequantizer(table)
    stored = source.inputs[0] if source else table
    shape, wanted = static(table), static(indices)
    if not (stored and shape and wanted) or constant(indices) is not None:
        return False
    is_bytes = stored.dtype in (ir.DataType.INT8, ir.DataType.UINT8)
    return is_bytes and shape[attribute(gather, "axis", 0)] < FEWEST_ROWS and len(wanted) > 1 and math.prod(wanted) > 1


# fmt: off
FAULTS = (
    Fault("no clear window", ("AveragePool",), "An AveragePool whose every window has padding that it leaves out",
          of_float=lacks_a_clear_window, of_group=lambda group: lacks_a_clear_window(group.core), outcome="fails"),
    Fault("short table", ("Gather",), f"A Gather from an 8-bit table of fewer than {FEWEST_ROWS} rows",
          of_float=reads_a_short_table_of_bytes, of_group=lambda group: reads_a_short_table_of_bytes(group.core),
          outcome="fails"),
)
# fmt: on
