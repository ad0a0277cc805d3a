"""Seeded inputs that a model accepts, for when the user gives none."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ..errors import BadInput, one_line
from ..model import graphs
from ..model.reading import required_inputs, sizes
from ..model.records import Model
from ..runtime.children import Refused
from ..runtime.values import Sample, encode
from ..workspace import Workspace
from .compare import pieces
from .noise import why_random
from .records import Samples
from .roles import Role, role_of
from .running import NATIVE, numpy_type, run

# For dynamic dimensions: (batch, the others, how far those with different names are set apart). The later
# ones are for models that need a multiple of their stride, or the size that they were trained on.
SIZES = [(2, 7, 2), (1, 16, 0), (3, 32, 0), (1, 1, 0), (2, 2, 0), (3, 3, 0), (4, 4, 0)]
SIZES += [(1, size, 0) for size in (64, 128, 224, 256, 384, 512, 640, 1024, 3000)]
MAX_ELEMENTS = 1 << 28
MAX_DYNAMIC_ELEMENTS = 1 << 22
VOCABULARY = 1000
"""A table with so many rows is taken for one."""
WORDS = np.array(["a", "the", "Cat", "sat", "1", "2.5"], object)


@np.errstate(all="ignore")
def inputs(workspace: Workspace, model: Model, seed: int, trials: int) -> Samples:
    opened = graphs.read(workspace, model.graph)
    feeds = why_random(opened) or generate(workspace, opened, seed, trials)
    if isinstance(feeds, str):
        return Samples(error=feeds)
    return Samples(tuple(workspace.blobs.put(encode(feed)) for feed in feeds))


def generate(workspace: Workspace, model: ir.Model, seed: int, trials: int) -> Iterable[Sample] | str:
    """Valid inputs, or why there are none. The model is run only where its declared types leave a doubt."""
    for value in required_inputs(model.graph):
        if not _element_type(value.type):
            return f"no values can be made up for the type of input {value.name!r}"
    maker = _Maker(model, seed)
    if not maker.symbols and not maker.defaults:
        return (maker.feed(number, SIZES[0]) for number in range(trials))
    ladder = [choice for choice in SIZES if maker.elements(choice) <= MAX_DYNAMIC_ELEMENTS] or [(1, 1, 0)]
    proto = graphs.serialize(model)
    try:
        accepted, errors = [], []
        for start in range(0, len(ladder) if maker.symbols else 1, 3):
            batch = ladder[start : start + 3] if maker.symbols else ladder[:1]
            results = run(workspace, proto, [maker.feed(0, choice) for choice in batch], "disable")
            accepted += [choice for choice, result in zip(batch, results, strict=True) if not isinstance(result, str)]
            errors += [result for result in results if isinstance(result, str)]
            if len(accepted) >= min(trials, 2):
                break
        if not accepted:
            return (
                f"the model accepts none of the generated inputs; give it some with --data ({one_line(errors[0], 200)})"
            )
        feeds = [maker.feed(number, accepted[number % len(accepted)]) for number in range(trials)]
        for kinds in ("fbiu", "fb") if maker.defaults else ():  # Another integer may be no valid shape or axis.
            overridden = feeds[-1] | maker.overrides(kinds)
            if not isinstance(run(workspace, proto, [overridden], "disable")[0], str):
                return [*feeds[:-1], overridden]
    except Refused:  # The model does not open, and `outputs` will say why.
        return [maker.feed(number, ladder[number % len(ladder)]) for number in range(trials)]
    return feeds


@dataclass(frozen=True)
class _Draw:
    """The circumstances of one sample."""

    number: int
    random: np.random.Generator
    by_name: dict[str, int]
    length: int


class _Maker:
    def __init__(self, model: ir.Model, seed: int) -> None:
        self._seed = seed
        self._roles = {value: role_of(value, model) for value in required_inputs(model.graph)}
        self._shapes = {value: self._declared(value) for value in self._roles}
        dims = [dim for shape in self._shapes.values() for dim in shape if isinstance(dim, str)]
        self.symbols = list(dict.fromkeys(s for dim in dims for s in re.split("[+*]", dim) if not s.isdecimal()))
        self._batches = {shape[0] for shape in self._shapes.values() if len(shape) > 1}
        defaults = {str(value.name): tensor for value in model.graph.inputs if (tensor := value.const_value)}
        self.defaults = {
            n: t.numpy() for n, t in defaults.items() if t.dtype in NATIVE and not isinstance(t, ir.ExternalTensor)
        }

    def _declared(self, value: ir.Value) -> list[int | str]:
        """Dimensions without a name agree across inputs by their place."""
        shape: list[int | str] = []
        declared = sizes(value.shape)
        for axis, size in enumerate((None, None) if declared is None else declared):
            if isinstance(size, int):
                shape.append(size)
            elif axis == 1 and declared and (channels := self._roles[value].channels):
                shape.append(channels)
            else:
                shape.append(size.replace(" ", "") if size and size != "?" else f"?{axis}")
        return shape

    def _resolve(self, choice: tuple[int, int, int]) -> tuple[dict[str, int], dict[ir.Value, list[int]]]:
        batch, size, step = choice
        others = [symbol for symbol in self.symbols if symbol not in self._batches]
        by_name = dict.fromkeys(self.symbols, batch) | {s: size + step * (n % 4) for n, s in enumerate(others)}
        if parts := [by_name[symbol] for symbol in others if "total" not in symbol]:
            by_name |= {symbol: sum(parts) for symbol in others if "total" in symbol}  # A decoder's past and present.

        def evaluate(dim: int | str) -> int:
            return sum(math.prod(by_name.get(f) or int(f) for f in term.split("*")) for term in str(dim).split("+"))

        return by_name, {value: [evaluate(dim) for dim in shape] for value, shape in self._shapes.items()}

    def elements(self, choice: tuple[int, int, int]) -> int:
        return max(map(math.prod, self._resolve(choice)[1].values()), default=0) if self.symbols else 0

    def feed(self, number: int, choice: tuple[int, int, int]) -> Sample:
        by_name, shapes = self._resolve(choice)
        if sum(map(math.prod, shapes.values())) > MAX_ELEMENTS:
            raise BadInput(f"its inputs have more than {MAX_ELEMENTS:,} values, which is the limit for running it")
        length = min((size for shape in shapes.values() for size in shape[:2] if size > choice[0]), default=1)
        draw = _Draw(number, np.random.default_rng([self._seed, number]), by_name, length)
        return {str(v.name): _value(v.type, shapes[v], role, draw) for v, role in self._roles.items()}

    def overrides(self, kinds: str) -> Sample:
        """Values near the defaults, and never of another sign, since one may be a variance."""
        random, values = np.random.default_rng(self._seed), {}
        for name, default in self.defaults.items():
            if default.dtype.kind == "f":
                moved = default * random.uniform(0.6, 0.9, default.shape) + np.copysign(0.05, default)
                values[name] = np.asarray(moved, default.dtype)
            elif default.dtype.kind in kinds:
                values[name] = np.asarray(default ^ True, default.dtype)
        return values


def _element_type(kind: ir.TypeProtocol | None) -> ir.DataType | None:
    while isinstance(kind, ir.SequenceType | ir.OptionalType):
        kind = kind.elem_type
    return kind.dtype if isinstance(kind, ir.TensorType) else None


def _value(kind: Any, shape: list[int], role: Role, draw: _Draw) -> Any:
    if isinstance(kind, ir.SequenceType):
        return [_value(kind.elem_type, shape, role, draw) for _ in range(2 + draw.number % 2)]
    if isinstance(kind, ir.OptionalType):
        return _value(kind.elem_type, shape, role, draw)
    return np.asarray(_numbers(kind.dtype, shape, role, draw), numpy_type(kind.dtype))


def _numbers(element: ir.DataType, shape: list[int], role: Role, draw: _Draw) -> Any:
    name, random = element.name, draw.random
    if name == "STRING":
        return random.choice(WORDS, shape)
    if name == "BOOL" or role.kind == "mask":
        return _mask(shape, draw)
    if "INT" not in name:
        # Every third sample is positive, so that a logarithm or a root gives something to compare.
        values = np.empty(shape, numpy_type(element))
        for piece in pieces(values):
            piece[:] = (
                random.uniform(0.05, 1, piece.size) if draw.number % 3 == 2 else random.standard_normal(piece.size)
            )
        return values
    limit = min((draw.by_name.get(dim, 2) if isinstance(dim, str) else dim for dim in role.limits), default=None)
    if role.kind == "position":
        return np.broadcast_to(np.arange(shape[-1]) % (limit or shape[-1] or 1) if shape else 0, shape)
    if role.kind == "length":
        lengths = random.integers(1, draw.length + 1, shape)
        np.put(lengths, range(min(lengths.size, 1)), draw.length)  # Models take the longest for the padded size.
        return lengths
    if role.kind == "index":
        return _indices(limit or 2, shape, draw)
    if role.kind == "nonzero":
        return random.integers(1, 3, shape)
    low, high = {"UINT8": (0, 256), "INT8": (-128, 128), "INT2": (-2, 2)}.get(name, (0, 4))
    return random.integers(low, high, shape)


def _indices(limit: int, shape: list[int], draw: _Draw) -> Any:
    """A vocabulary begins with its marks and common words. They set off a language model's largest activations."""
    if limit < VOCABULARY or draw.number % 3 == 1:
        return draw.random.integers(0, limit, shape)
    return np.floor(limit ** draw.random.random(shape)) - 1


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
