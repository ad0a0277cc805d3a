"""The axes of the grid. Each is a function from a sample to the samples that differ from it in that one way."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from .sample import Input, Quantization, Sample, literal, schemas

COMMON_TYPES = ("float16", "int32", "int64", "bool")
TYPES = ("float", *COMMON_TYPES, "double", "bfloat16", "int8", "uint8", "int16", "uint16", "uint32", "uint64")
WEIGHTS = tuple(range(1, 9))
SCHEMES = (
    Quantization("uint8", "uint8"),
    Quantization("uint16", "uint8"),
    Quantization("uint8", "int8"),
    Quantization("uint8", "int8", per_channel=WEIGHTS),
    Quantization("int8", "int8"),
    Quantization("int8", "int8", per_channel=WEIGHTS),
    Quantization("uint16", "int8", per_channel=WEIGHTS),
    Quantization("uint16", "int4", per_channel=WEIGHTS),
    Quantization("uint16", "int8"),
    Quantization("uint16", "uint16"),
    Quantization("int16", "int8"),
    *(Quantization(each, "int8", per_channel=(1,), across=True) for each in ("uint8", "uint16")),
)
# ONNX Runtime's quantizer can give a norm's bias many scales, or treat it as one more weight.
NORM_SCHEMES = (
    *(Quantization(each, "int8", per_channel=(2,)) for each in ("uint8", "int8")),
    *(Quantization(each, weights, bias=weights) for each in ("uint8", "uint16") for weights in ("uint8", each)),
)
CROSSINGS = 120
SIZES = ({2: 3, 6: 5, 8: 7}, {4: 36, 8: 40})
"""What the seeds' sizes become: odd, and past the 32 channels of an NPU's tile."""
MAX_ELEMENTS = 60_000


def grid(seeds: Sequence[Sample]) -> Iterator[Sample]:
    """The first seed along all axes, every seed along those that interact most, then seeded random crossings."""
    yield from seeds[:3]
    for axis in AXES:
        yield from axis(seeds[0])
    for seed in seeds:
        yield in_half_precision(seed)
        if seed.op_type.endswith("Normalization"):
            yield from quantized(seed, NORM_SCHEMES)
    for typed in (*types(seeds[0]), *quantized(seeds[0], SCHEMES[:1])):
        yield from (*edges(typed), replace(typed, requantized=False))
    for seed in seeds:
        yield from (
            seed,
            replace(seed, dynamic="size"),
            *types(seed, COMMON_TYPES),
            *kinds(seed),
            *quantized(seed, SCHEMES[:2]),
            *map(at_edges, (seed, *types(seed, ["int64"]))),
        )
    for opset in schemas(seeds[0].op_type):
        moved = [moved for seed in seeds if (moved := at_opset(seed, opset))]
        yield from (*moved[:3], *moved[:: len(moved) // 20 + 1])
    chance = random.Random(0)
    for _ in range(CROSSINGS):
        sample = chance.choice(seeds)
        for axis in chance.sample(CROSSED_AXES, k=3):
            # Each step is asked about, so that a refusal has a close neighbour to be told apart from.
            sample = chance.choice(list(axis(sample)) or [sample])
            yield sample


def types(sample: Sample, choices: Sequence[str] = TYPES) -> Iterator[Sample]:
    if sample.quantization is not None:
        return
    for constraint in sample.schema.type_constraints:
        for name in choices:
            if f"tensor({name})" in constraint.allowed_type_strs:
                dtype = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(name.upper()))
                inputs = (
                    replace(value, array=_cast(value.array, dtype))
                    if value and parameter.type_str == constraint.type_param_str and value.array.dtype.kind not in "OU"
                    else value
                    for value, parameter in zip(sample.inputs, sample.parameters, strict=True)
                )
                yield replace(sample, inputs=tuple(inputs))


def in_half_precision(sample: Sample) -> Sample:
    """All its floats at once, which `types` never gives where an operator has several type parameters."""
    inputs = (
        replace(value, array=_cast(value.array, np.dtype(np.float16)))
        if value and value.array.dtype == np.float32 and "tensor(float16)" in parameter.types
        else value
        for value, parameter in zip(sample.inputs, sample.parameters, strict=True)
    )
    return replace(sample, inputs=tuple(inputs))


def _cast(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):  # Some of ONNX's cases hold NaN, and values do not matter here.
        return array.astype(dtype)


def kinds(sample: Sample) -> Iterator[Sample]:
    """Each input constant where it was variable or the reverse, all of them variable, and the last one left out."""
    for flipped in [*({place} for place in range(len(sample.inputs))), {0, 1}]:
        inputs = (v and replace(v, constant=v.constant != (place in flipped)) for place, v in enumerate(sample.inputs))
        yield replace(sample, inputs=tuple(inputs))
    yield replace(sample, inputs=tuple(value and replace(value, constant=False) for value in sample.inputs))
    yield replace(sample, inputs=sample.inputs[:-1])


def edges(sample: Sample) -> Iterator[Sample]:
    """At the model's inputs, at its outputs, and both."""
    variable = [place for place, value in enumerate(sample.inputs) if value and not value.constant]
    for chosen in ([], *([place] for place in variable), variable):
        inputs = tuple(v and replace(v, at_edge=place in chosen) for place, v in enumerate(sample.inputs))
        yield from (replace(sample, inputs=inputs, at_edge=at_edge) for at_edge in (False, True))


def at_edges(sample: Sample) -> Sample:
    """The sample with all its inputs and outputs at the model's edge."""
    return replace(sample, inputs=tuple(each and replace(each, at_edge=True) for each in sample.inputs), at_edge=True)


def sizes(sample: Sample) -> Iterator[Sample]:
    """Settings and constant indices stay as they are, so some of these are not valid."""

    def resized(value: Input | None, mapping: dict[int, int]) -> Input | None:
        if value is None or (value.constant and not value.is_weight):
            return value
        shape: list[int] = [*value.array.shape]
        return replace(value, array=np.resize(value.array, [mapping.get(size, size) for size in shape]))

    for mapping in SIZES:
        inputs = tuple(resized(value, mapping) for value in sample.inputs)
        old, new = ([value.array.size for value in each if value] for each in (sample.inputs, inputs))
        if old != new and max(new) <= MAX_ELEMENTS:
            yield replace(sample, inputs=inputs)


def shapes(sample: Sample) -> Iterator[Sample]:
    yield from (replace(sample, dynamic="size"), replace(sample, dynamic="rank"))
    if (first := next(iter(sample.inputs), None)) and first.array.ndim:
        yield replace(sample, inputs=(replace(first, array=first.array[:0]), *sample.inputs[1:]))


def attributes(sample: Sample) -> Iterator[Sample]:
    for name, attribute in sorted(sample.schema.attributes.items()):
        default = helper.get_attribute_value(attribute.default_value) if attribute.default_value.type else None
        values: Sequence[Any] = ()
        if name == "axis":
            values = (0, 1, -1)
        elif isinstance(default, float):
            values = (default, default / 2 + 0.25)
        elif default in (0, 1) and name not in ("group", "stash_type", "output_dtype", "precision", "block_size"):
            values = (0, 1)
        yield from (replace(sample, attributes={**sample.attributes, name: value}) for value in values)


def quantized(sample: Sample, schemes: Sequence[Quantization] = SCHEMES) -> Iterator[Sample]:
    """The sample as a QDQ group in each scheme. With no float input there is no such group."""
    has_floats = any(value and value.array.dtype == np.float32 for value in sample.inputs)
    if not has_floats or sample.op_type in ("QuantizeLinear", "DequantizeLinear"):
        return
    for scheme in schemes:
        opset = max(opset for opset in (0, *schemas(sample.op_type)) if opset <= max(scheme.opset, sample.opset))
        if opset and (moved := at_opset(sample, opset)):
            yield replace(moved, quantization=scheme)


def opsets(sample: Sample) -> Iterator[Sample]:
    if sample.quantization is None:
        yield from filter(None, (at_opset(sample, opset) for opset in schemas(sample.op_type)))


def at_opset(sample: Sample, opset: int) -> Sample | None:
    """The same use in another opset, where a setting may have moved between an attribute and an input."""
    old, new = sample.schema, schemas(sample.op_type)[opset]
    if len(sample.inputs) > len(old.inputs):
        return replace(sample, opset=opset)
    if len(new.inputs) == len(old.inputs) and sample.attributes.keys() <= new.attributes.keys():
        return replace(sample, opset=opset)
    named = {formal.name: value for formal, value in zip(old.inputs[1:], sample.inputs[1:], strict=False) if value}
    moved = arrange(new, opset, sample.inputs[:1], named | sample.attributes, sample.outputs)
    return moved and replace(sample, opset=opset, inputs=moved.inputs, attributes=moved.attributes)


def arrange(
    schema: onnx.defs.OpSchema, opset: int, leading: Sequence[Input | None], named: dict[str, Any], outputs: int
) -> Sample | None:
    """Put each named argument where this version of the operator wants it. None if it has no place for one."""
    inputs = dict(enumerate(leading))
    attributes = {}
    places = {formal.name.lower(): place for place, formal in enumerate(schema.inputs)}
    for name, value in named.items():
        if name.lower() in places:
            inputs[places[name.lower()]] = value if isinstance(value, Input) else literal(value)
        elif name not in schema.attributes:
            return None
        elif isinstance(value, Input):
            is_list = str(schema.attributes[name].type).endswith("S")
            if not value.array.size or not (is_list or value.array.size == 1):
                return None
            attributes[name] = value.array.ravel().tolist() if is_list else value.array.item()
        else:
            attributes[name] = value
    ordered = tuple(inputs.get(place) for place in range(max(inputs, default=-1) + 1))
    return Sample(schema.name, opset, ordered, attributes, outputs)


Axis = Callable[[Sample], Iterator[Sample]]
CROSSED_AXES: tuple[Axis, ...] = (partial(types, choices=COMMON_TYPES), kinds, edges, opsets, attributes, quantized)
AXES: tuple[Axis, ...] = (types, kinds, edges, shapes, attributes, quantized, opsets)
