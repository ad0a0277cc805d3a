"""The inputs on which two models are compared: seeded ones that the model accepts, or the user's."""

import math
import re
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from ..errors import BadInput, one_line
from ..model import protos
from ..model.graphs import read_proto
from ..model.records import File, Model
from ..optimize.prepare import name_nodes
from ..runtime.children import Refused
from ..runtime.values import Trial, encode
from ..verify.records import Samples
from ..workspace import Workspace
from .outputs import randomness
from .roles import Role, Roles
from .running import NATIVE, numpy_type, required_inputs, run

# For dynamic dimensions: (batch, the others, how far those with different names are set apart). The later
# ones are for models that need a multiple of their stride, or the size that they were trained on.
SIZES = [(2, 7, 2), (1, 16, 0), (3, 32, 0), (1, 1, 0), (2, 2, 0), (3, 3, 0), (4, 4, 0)]
SIZES += [(1, size, 0) for size in (64, 128, 224, 256, 384, 512, 640, 1024, 3000)]
MAX_DYNAMIC_ELEMENTS = 1 << 22
WORDS = np.array(["a", "the", "Cat", "sat", "1", "2.5"], object)


def inputs(workspace: Workspace, model: Model, seed: int, trials: int, npz: File | None) -> Samples:
    proto = read_proto(workspace, model.graph)
    name_nodes(proto)
    feeds = [_read_npz(npz, proto.graph)] if npz else randomness(proto) or generate(workspace, proto, seed, trials)
    if isinstance(feeds, str):
        return Samples(obstacle=feeds)
    return Samples(tuple(workspace.blobs.put(encode(feed)) for feed in feeds))


def generate(workspace: Workspace, proto: onnx.ModelProto, seed: int, trials: int) -> list[Trial] | str:
    """Valid inputs, or why there are none. The model is run only where its declared types leave a doubt."""
    required = required_inputs(proto.graph)
    for value in required:
        if not _tensor_type(value.type).elem_type:
            return f"no values can be made up for the type of input {value.name!r}"
    maker = _Maker(proto, seed)
    if not maker.symbols and not maker.defaults:
        return [maker.feed(number, SIZES[0]) for number in range(trials)]
    ladder = [sizes for sizes in SIZES if maker.elements(sizes) <= MAX_DYNAMIC_ELEMENTS] or [(1, 1, 0)]
    try:
        accepted, errors = [], []
        for start in range(0, len(ladder) if maker.symbols else 1, 3):
            batch = ladder[start : start + 3] if maker.symbols else ladder[:1]
            results = run(workspace, proto, [maker.feed(0, sizes) for sizes in batch], "disable")
            accepted += [sizes for sizes, result in zip(batch, results, strict=True) if not isinstance(result, str)]
            errors += [result for result in results if isinstance(result, str)]
            if len(accepted) >= min(trials, 2):
                break
        if not accepted:
            return f"the model accepts none of the generated inputs; give it an .npz file ({one_line(errors[0], 200)})"
        feeds = [maker.feed(number, accepted[number % len(accepted)]) for number in range(trials)]
        for kinds in ("fbiu", "fb") if maker.defaults else ():  # Another integer may be no valid shape or axis.
            overridden = feeds[-1] | maker.overrides(kinds)
            if not isinstance(run(workspace, proto, [overridden], "disable")[0], str):
                return [*feeds[:-1], overridden]
    except Refused:  # The model does not open, and `outputs` will say why.
        return [maker.feed(number, ladder[number % len(ladder)]) for number in range(trials)]
    return feeds


def _tensor_type(kind: onnx.TypeProto) -> onnx.TypeProto.Tensor:
    while (case := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
        kind = getattr(kind, str(case)).elem_type
    return kind.tensor_type


@dataclass(frozen=True)
class _Draw:
    """The circumstances of one trial."""

    number: int
    random: np.random.Generator
    sizes: dict[str, int]
    length: int


class _Maker:
    def __init__(self, proto: onnx.ModelProto, seed: int) -> None:
        self._seed = seed
        self._inputs = required_inputs(proto.graph)
        roles = Roles(proto)
        self._roles = {value.name: roles.of(value.name) for value in self._inputs}
        self._shapes = {value.name: self._declared(value) for value in self._inputs}
        dims = [dim for shape in self._shapes.values() for dim in shape if isinstance(dim, str)]
        self.symbols = list(dict.fromkeys(s for dim in dims for s in re.split("[+*]", dim) if not s.isdecimal()))
        self._batches = {shape[0] for shape in self._shapes.values() if len(shape) > 1}
        listed = {value.name for value in proto.graph.input} if proto.ir_version >= 4 else set()
        self.defaults = [
            tensor
            for tensor in proto.graph.initializer
            if tensor.name in listed and tensor.data_type in NATIVE and not protos.is_external(tensor)
        ]

    def _declared(self, value: onnx.ValueInfoProto) -> list[int | str]:
        """Dimensions without a name agree across inputs by their place."""
        tensor = _tensor_type(value.type)
        if not tensor.HasField("shape"):
            return ["?0", "?1"]
        shape: list[int | str] = []
        for axis, dim in enumerate(tensor.shape.dim):
            if dim.HasField("dim_value") and dim.dim_value >= 0:
                shape.append(dim.dim_value)
            elif axis == 1 and (channels := self._roles[value.name].channels):
                shape.append(channels)
            else:
                shape.append(dim.dim_param.replace(" ", "") if dim.dim_param not in ("", "?") else f"?{axis}")
        return shape

    def _resolve(self, choice: tuple[int, int, int]) -> tuple[dict[str, int], dict[str, list[int]]]:
        batch, size, step = choice
        others = [symbol for symbol in self.symbols if symbol not in self._batches]
        sizes = dict.fromkeys(self.symbols, batch) | {s: size + step * (n % 4) for n, s in enumerate(others)}
        if parts := [sizes[symbol] for symbol in others if "total" not in symbol]:
            sizes |= {symbol: sum(parts) for symbol in others if "total" in symbol}  # A decoder's past and present.

        def evaluate(dim: int | str) -> int:
            return sum(math.prod(sizes.get(f) or int(f) for f in term.split("*")) for term in str(dim).split("+"))

        return sizes, {name: [evaluate(dim) for dim in shape] for name, shape in self._shapes.items()}

    def elements(self, choice: tuple[int, int, int]) -> int:
        return max(map(math.prod, self._resolve(choice)[1].values()), default=0) if self.symbols else 0

    def feed(self, number: int, choice: tuple[int, int, int]) -> Trial:
        sizes, shapes = self._resolve(choice)
        length = min((size for shape in shapes.values() for size in shape[:2] if size > choice[0]), default=1)
        draw = _Draw(number, np.random.default_rng([self._seed, number]), sizes, length)
        return {v.name: _value(v.type, shapes[v.name], self._roles[v.name], draw) for v in self._inputs}

    def overrides(self, kinds: str) -> Trial:
        """Values near the defaults, and never of another sign, since one may be a variance."""
        random, values = np.random.default_rng(self._seed), {}
        for tensor in self.defaults:
            default = onnx.numpy_helper.to_array(tensor)
            if default.dtype.kind == "f":
                moved = default * random.uniform(0.6, 0.9, default.shape) + np.copysign(0.05, default)
                values[tensor.name] = np.asarray(moved, default.dtype)
            elif default.dtype.kind in kinds:
                values[tensor.name] = np.asarray(default ^ True, default.dtype)
        return values


def _value(kind: onnx.TypeProto, shape: list[int], role: Role, draw: _Draw) -> Any:
    if kind.HasField("sequence_type"):
        return [_value(kind.sequence_type.elem_type, shape, role, draw) for _ in range(2 + draw.number % 2)]
    if kind.HasField("optional_type"):
        return _value(kind.optional_type.elem_type, shape, role, draw)
    element = kind.tensor_type.elem_type
    return np.asarray(_numbers(element, shape, role, draw), numpy_type(element))


def _numbers(element: int, shape: list[int], role: Role, draw: _Draw) -> Any:
    name, random = TensorProto.DataType.Name(element), draw.random
    if name == "STRING":
        return random.choice(WORDS, shape)
    if name == "BOOL" or role.kind == "mask":
        return _mask(shape, draw)
    if "INT" not in name:
        # Every third trial is positive, so that a logarithm or a root gives something to compare.
        return random.uniform(0.05, 1, shape) if draw.number % 3 == 2 else random.standard_normal(shape)
    limit = min((draw.sizes.get(dim, 2) if isinstance(dim, str) else dim for dim in role.limits), default=None)
    if role.kind == "position":
        return np.broadcast_to(np.arange(shape[-1]) % (limit or shape[-1] or 1) if shape else 0, shape)
    if role.kind == "length":
        lengths = random.integers(1, draw.length + 1, shape)
        np.put(lengths, range(min(lengths.size, 1)), draw.length)  # Models take the longest for the padded size.
        return lengths
    if role.kind == "index":
        return random.integers(0, limit or 2, shape)
    if role.kind == "nonzero":
        return random.integers(1, 3, shape)
    low, high = {"UINT8": (0, 256), "INT8": (-128, 128), "INT2": (-2, 2)}.get(name, (0, 4))
    return random.integers(low, high, shape)


def _mask(shape: list[int], draw: _Draw) -> Any:
    """A flag alternates. A mask has padding at the end or holes anywhere, and each row keeps its first place."""
    if math.prod(shape) <= 1:
        return np.full(shape, draw.number % 2 == 0)
    if shape[-1] == 1:
        return _mask(shape[:-1], draw)[..., None]
    if draw.number % 2 == 0:
        return np.arange(shape[-1]) < draw.random.integers((shape[-1] + 1) // 2, shape[-1], [*shape[:-1], 1])
    mask = draw.random.random(shape) < 0.7
    mask[..., 0], mask.flat[1] = True, False
    return mask


def _read_npz(file: File, graph: onnx.GraphProto) -> Trial:
    try:
        with file.path.open("rb") as handle, np.lib.npyio.NpzFile(handle, allow_pickle=False) as archive:
            arrays = {name: np.asarray(archive[name]) for name in archive.files}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise BadInput(f"{file.path.name} is not an .npz file of plain arrays: {one_line(error)}") from None
    declared = {value.name: value.type.tensor_type for value in graph.input}
    required = [value.name for value in required_inputs(graph)]
    if unknown := [name for name in arrays if name not in declared]:
        raise BadInput(f"{file.path.name}: the model has no input {unknown[0]!r}; it takes {', '.join(required)}")
    if missing := [name for name in required if name not in arrays]:
        raise BadInput(f"{file.path.name} has no array for the input {missing[0]!r}")
    for name, array in arrays.items():
        if not declared[name].elem_type:
            raise BadInput(f"{file.path.name}: input {name!r} is not a tensor, so an .npz file cannot give it")
        if (wanted := numpy_type(declared[name].elem_type)) != ("object" if array.dtype.kind == "U" else array.dtype):
            raise BadInput(f"{file.path.name}: {name!r} is {array.dtype}, but the model takes {wanted}")
        dims = [d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in declared[name].shape.dim]
        fits = len(dims) == array.ndim and all(d in (None, size) for d, size in zip(dims, array.shape, strict=True))
        if declared[name].HasField("shape") and not fits:
            shown = ", ".join("?" if size is None else str(size) for size in dims)
            raise BadInput(f"{file.path.name}: {name!r} has shape {list(array.shape)}, but the model takes [{shown}]")
    return arrays
