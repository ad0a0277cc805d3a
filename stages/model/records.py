from dataclasses import dataclass, field
from pathlib import Path

from onnxfit.cache.blobs import Blob

# A dimension's size by its name, or an input's whole shape by the input's name.
CUT_LENGTH = "cut_length"
"""The name of the dimension that the tensors at a cut are left with."""
Pins = dict[str, int | list[int]]
Value = bool | int | float | list[bool | int | float]
SMALLEST_NORMAL = 2.0**-14
"""Below this, half precision loses digits. An NPU takes the reciprocal of a number above 1 / this for 0."""
BINARY = ".bin"
"""A compiled context is called by its digest and this, in the store and beside a model that we write."""


class File:
    """A user's file. A task's key sees its digest, never its path."""

    __slots__ = ("digest", "path", "stamp")

    def __init__(self, path: Path, digest: str, stamp: str) -> None:
        self.path = path
        self.digest = digest
        self.stamp = stamp


@dataclass(frozen=True)
class Outline:
    """A file's graph, with each large tensor replaced by where it lies in that file or in a data file."""

    graph: Blob
    data_files: tuple[str, ...]


@dataclass(frozen=True)
class Model:
    graph: Blob
    """Refers to each weight by digest, so the digest of this blob is the model's content digest."""
    weights: tuple[Blob, ...]
    structure: Blob
    """The graph with stand-ins for its weights. This is all that analysis is given."""
    binaries: tuple[Blob, ...] = ()
    """The compiled contexts that its EPContext nodes name."""
    has_integer_kernels: bool = False
    """It multiplies 8-bit integers, and what that gives depends on the kind of CPU."""


@dataclass(frozen=True)
class StoredTensor:
    """A constant apart from its graph."""

    data: Blob
    element_type: int
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Repeat:
    """A layer of the main graph, by the places of its nodes, and how many equal ones right after it are left out."""

    start: int
    length: int
    copies: int

    @property
    def layer(self) -> range:
        return range(self.start, self.start + self.length)

    @property
    def left_out(self) -> range:
        return range(self.layer.stop, self.layer.stop + self.copies * self.length)

    @property
    def span(self) -> range:
        """The places of this layer, of those left out, and of the equal layers that are kept around them."""
        return range(self.start - 2 * self.length, self.left_out.stop + self.length)


@dataclass(frozen=True)
class Layers:
    repeats: tuple[Repeat, ...] = ()
    steady: tuple[Repeat, ...] = ()
    """Those without shape arithmetic. ONNX Runtime folds that in a limited number of rounds, so depth can matter."""


@dataclass(frozen=True)
class Limits:
    """What new nodes must stay within for a provider to take them, as its rules say."""

    ranks: dict[str, tuple[int, int]] = field(default_factory=dict)
    """By operator: the highest rank that is always taken for floats, and for other types."""

    def rank(self, op_type: str, is_float: bool) -> int:
        """The highest rank for an operator. One taken only within a pattern, as Erf is, has the limit of any tensor."""
        for_floats, for_others = self.ranks.get(op_type) or self.ranks.get("Reshape") or (0, 0)
        return for_floats if is_float else for_others


NO_LIMITS = Limits()


@dataclass(frozen=True)
class Summary:
    nodes: int
    operators: dict[str, int]
    domains: tuple[str, ...]
    """Those of the nodes themselves: an opset import that no node uses costs nothing."""
    bytes: int
    main_nodes: int = 0
    """Without those in bodies and functions."""

    @property
    def has_random_operators(self) -> bool:
        return any(op_type.startswith(("Bernoulli", "Multinomial", "Random")) for op_type in self.operators)

    @property
    def foreign_domains(self) -> tuple[str, ...]:
        """The domains that only some runtimes know."""
        return tuple(domain for domain in self.domains if domain not in ("", "ai.onnx.ml"))
