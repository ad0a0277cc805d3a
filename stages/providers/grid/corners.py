"""Samples that are asked about as they are. They lie densely where results depend on sizes and on several settings."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ...model.windows import POOLS
from .sample import Input, Sample, schemas
from .seeds import data, index, onnx_cases, use, weight
from .variations import at_edges, at_opset, quantized

NEWEST = 23
"""Beyond this opset ONNX Runtime lacks many kernels, and so the results to compare with."""
FRAMES = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
ROUNDINGS = ("floor", "round_prefer_floor", "round_prefer_ceil", "ceil")


def corners(op_type: str) -> Iterator[Sample]:
    if op_type in POOLS:
        yield from _pools(op_type)
    elif op_type == "ConvTranspose":
        yield from _upconvolutions()
    elif op_type == "Resize":
        yield from _resizes()
    elif op_type == "Gather":
        yield from _embeddings()


def node_tests(op_type: str) -> Iterator[Sample]:
    """ONNX's own cases for an operator."""
    for case in (each for each in onnx_cases() if each.op_type == op_type):
        yield from _as_models(case)


def _as_models(case: Sample) -> Iterator[Sample]:
    """With no constants, with the settings as constants, with the indices too, and with all but the first input."""

    def is_setting(value: Input) -> bool:
        return value.array.ndim < 2 and value.array.size <= 8

    def constant_inputs(choose: Callable[[Input], bool]) -> tuple[bool, ...]:
        return tuple(bool(place > 0 and value and choose(value)) for place, value in enumerate(case.inputs))

    choices = (lambda _: False, is_setting, lambda value: is_setting(value) or value.array.dtype == "int64", bool)
    distinct_choices = dict.fromkeys(constant_inputs(choose) for choose in choices)
    older = [at_opset(case, opset) for opset in schemas(case.op_type) if opset <= NEWEST < case.opset][-1:]
    for sample, constants in itertools.product(filter(None, [case, *older]), distinct_choices):
        inputs = (
            each and replace(each, constant=is_fixed) for each, is_fixed in zip(sample.inputs, constants, strict=False)
        )
        yield at_edges(replace(sample, inputs=tuple(inputs)))


def _pools(op_type: str) -> Iterator[Sample]:
    more: dict[str, Any] = {"count_include_pad": (0, 1)} if op_type == "AveragePool" else {}
    for count, kernel, stride, channels in itertools.product((2, 1, 3), (1, 2, 3, 5), (1, 2, 3), (1, 3, 40)):
        half = (kernel - 1) // 2
        for size in {1: (8,), 2: (5, 8, 13), 3: (5,)}[count]:
            x = data(1, channels, *[size] * count)
            window: dict[str, Any] = {"kernel_shape": [kernel] * count, "strides": [stride] * count}
            for before, after in itertools.product({0, half, kernel - 1}, repeat=2):
                yield from use(op_type, x, pads=[before] * count + [after] * count, **window, **more)
            yield from use(op_type, x, auto_pad=("SAME_UPPER", "SAME_LOWER"), **window, **more)
            if stride > 1 and channels == 3:
                pads = tuple([each] * 2 * count for each in {0, kernel // 2})
                yield from use(op_type, x, pads=pads, ceil_mode=1, **window, **more)


def _upconvolutions() -> Iterator[Sample]:
    for count, kernel, stride, group in itertools.product((2, 1, 3), (2, 3, 4), (1, 2, 3), (1, 3)):
        given = (data(1, 3, *[4] * count), weight(3, 2 if group == 1 else 1, *[kernel] * count))
        for extra in {0, stride - 1}:
            window: dict[str, Any] = {"strides": [stride] * count, "output_padding": [extra] * count, "group": group}
            yield from use("ConvTranspose", *given, pads=([0] * 2 * count, [1] * 2 * count), **window)
            yield from use("ConvTranspose", *given, auto_pad=("SAME_UPPER", "SAME_LOWER"), **window)
            shapes = tuple([3 * stride + kernel + change] * count for change in (-2, -1, 0, 1))
            yield from use("ConvTranspose", *given, output_shape=shapes, **window)


def _embeddings() -> Iterator[Sample]:
    """A quantized table that is read by a model's own input."""
    for rows, ids in itertools.product(((8,), (8, 4), (8, 1)), ((3,), (1, 3))):
        for sample in use("Gather", weight(*rows), index(*ids)):
            for each in quantized(sample):
                yield replace(at_edges(each), at_edge=False)


def _resizes() -> Iterator[Sample]:
    scales: list[dict[str, Any]] = [{"scales": [1.0, 1.0, each, each]} for each in (0.5, 0.6, 1.5, 2.0, 3.0)]
    sizes: list[dict[str, Any]] = [{"sizes": [1, 3, each, each]} for each in (1, 2, 3, 9)]
    for size, change in itertools.product((2, 4, 6, 7), (*scales, *sizes)):
        given: dict[str, Any] = {"coordinate_transformation_mode": FRAMES, **change}
        yield from use("Resize", data(1, 3, size, size), mode=("linear", "cubic"), **given)
        yield from use("Resize", data(1, 3, size, size), nearest_mode=ROUNDINGS, **given)
