"""Pinning dynamic dimensions to fixed sizes, and inputs to fixed values."""

import difflib
from collections.abc import Collection, Mapping

import onnx

from ..errors import BadInput
from ..workspace import Workspace
from . import protos
from .dimensions import derived, misfits, parts
from .editor import Editor
from .graphs import read_proto, store_proto, to_ir
from .reading import static
from .records import Model, Pins, Value
from .values import make_constant


def pin(
    workspace: Workspace, model: Model, shapes: Pins, strict: bool, values: Mapping[str, Value] | None = None
) -> Model:
    """Pin shapes and values. Unless `strict`, a name that this model lacks is skipped, as meant for another model."""
    proto = read_proto(workspace, model.graph)
    sizes = pin_inputs(proto.graph, shapes, strict)
    inputs = [value.name for value in proto.graph.input]
    for name, value in (values or {}).items():
        if name in inputs:
            make_constant(proto.graph, name, value)
        elif strict:
            raise _unknown_name_error(f"values.{name}", "input", inputs)
    if failures := misfits(to_ir(workspace, proto)):
        old = misfits(to_ir(workspace, read_proto(workspace, model.graph)))  # These are not the pins' doing.
        for why in (why for place, why in failures.items() if place not in old):
            given = ", ".join(f"{name}={size}" for name, size in {**shapes, **sizes, **(values or {})}.items())
            raise BadInput(f"the pins {given} contradict the model: {why}")
    _propagate_sizes(workspace, proto, sizes)
    return store_proto(workspace, proto)


def pin_inputs(graph: onnx.GraphProto, shapes: Pins, strict: bool) -> dict[str, int]:
    """Pin the shapes of a graph's inputs. Returns the size of each named dimension that is now fixed."""
    inputs = {value.name: value.type.tensor_type.shape for value in graph.input}
    dimensions = sorted({dim.dim_param for shape in inputs.values() for dim in shape.dim if dim.dim_param})
    names = sorted({*dimensions, *(part for name in dimensions for part in parts(name))})
    sizes: dict[str, int] = {}
    for name, size in shapes.items():
        if isinstance(size, int) and name in names:
            sizes[name] = size
        elif isinstance(size, list) and name in inputs:
            sizes |= _pin_input(name, inputs[name], size)
        elif strict and isinstance(size, int):
            raise _unknown_name_error(f"shapes.{name}", "dimension", dimensions)
        elif strict:
            raise _unknown_name_error(f"shapes.{name}", "input", inputs)
    for name in dimensions:
        due = derived(name, sizes)
        if due is None:
            continue
        sizes.setdefault(name, due)
        # With one part, the formula is often wrong: optimum calls the past and all new tokens `past + 1`.
        if sizes[name] != due and len(parts(name)) > 1:
            pinned = ", ".join(f"{part}={sizes[part]}" for part in parts(name))
            raise BadInput(f"the pins contradict each other: {pinned} make {name!r} {due}, and not {sizes[name]}")
    for dim in (dim for shape in inputs.values() for dim in shape.dim if dim.dim_param in sizes):
        dim.dim_value = sizes[dim.dim_param]
    return sizes


def _unknown_name_error(key: str, kind: str, known: Collection[str]) -> BadInput:
    near = difflib.get_close_matches(key.partition(".")[2], known, 1)
    hint = f"did you mean {near[0]}?" if near else f"it has {', '.join(known) or 'none'}"
    return BadInput(f"{key}: the model has no {kind} of that name; {hint}")


def _propagate_sizes(workspace: Workspace, proto: onnx.ModelProto, sizes: dict[str, int]) -> None:
    """Pin the same names elsewhere. An exporter may give one name to two sizes, so what is inferred goes first."""
    formulas = {dim.dim_param for kind in protos.types(proto) for dim in kind.tensor_type.shape.dim if dim.dim_param}
    sizes = {name: size for name in formulas if (size := derived(name, sizes)) is not None} | sizes
    shapes = ((value.name, value.type.tensor_type.shape.dim) for value in protos.declarations(proto))
    named = [(name, axis, dim) for name, dims in shapes for axis, dim in enumerate(dims) if dim.dim_param in sizes]
    if not named:
        return
    model = to_ir(workspace, proto)
    Editor(model).infer()
    inferred = {value.name: static(value) or () for node in model.graph for value in node.outputs}
    inferred_sizes = [(dim, next(iter(inferred.get(name, ())[axis:]), None)) for name, axis, dim in named]
    reused = {dim.dim_param for dim, size in inferred_sizes if size not in (None, sizes[dim.dim_param])}
    for dim, size in inferred_sizes:
        if size is None and dim.dim_param in reused:
            dim.ClearField("dim_param")
        else:
            dim.dim_value = sizes[dim.dim_param] if size is None else size


def _pin_input(name: str, shape: onnx.TensorShapeProto, sizes: list[int]) -> dict[str, int]:
    """Give an input its whole shape. Returns the sizes that this implies for named dimensions."""
    if not shape.dim:
        shape.dim.extend(onnx.TensorShapeProto.Dimension() for _ in sizes)
    declared = [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in shape.dim]
    if len(declared) != len(sizes) or any(old not in (None, new) for old, new in zip(declared, sizes, strict=True)):
        shown = ",".join("?" if size is None else str(size) for size in declared)
        raise BadInput(f"shapes.{name}: {sizes} does not fit the input's shape [{shown}]")
    named = {dim.dim_param: size for dim, size in zip(shape.dim, sizes, strict=True) if dim.dim_param}
    for dim, size in zip(shape.dim, sizes, strict=True):
        dim.dim_value = size
    return named
