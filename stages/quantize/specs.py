"""How each tensor is to be quantized. A spec has all that its scale depends on, so equal specs share one solution."""

from collections import defaultdict
from dataclasses import dataclass

from msgspec import Struct

from onnxfit.cache.blobs import Blob

from ..model.records import StoredTensor
from .records import Bounds


class RangeSpec(Struct, frozen=True, tag=True):
    """One scale, which covers a range. An operator that only moves values shares the spec of its input."""

    bits: int
    bounds: Bounds
    is_signed: bool = False
    constant: StoredTensor | None = None


class FixedSpec(Struct, frozen=True, tag=True):
    """One scale, which the provider dictates."""

    bits: int
    bounds: tuple[int, int]


class LayerInputs(Struct, frozen=True):
    """What is known of the vectors that a weight is multiplied by."""

    moments: Blob
    smoothing_exponents: str = ""
    """The moments are from before each channel was divided by these powers of two."""


class WeightSpec(Struct, frozen=True, tag=True):
    """Symmetric scales: one for each output channel, or for each block of a channel's inputs."""

    bits: int
    constant: StoredTensor
    axis: int
    """That of the output channels."""
    block_size: int = 0
    is_signed: bool = True
    bias: StoredTensor | None = None
    """It has to fit in 32 bits at the product of this scale and that of the `activation`."""
    activation: RangeSpec | FixedSpec | None = None
    inputs: LayerInputs | None = None
    """With these it is rounded with error feedback, and its bias is corrected. Without, it is rounded to nearest."""


class BiasSpec(Struct, frozen=True, tag=True):
    """Derived from two others: an NPU adds a bias straight to the integer sums, so it has their scale."""

    constant: StoredTensor
    activation: RangeSpec | FixedSpec
    weight: RangeSpec | FixedSpec | WeightSpec


class HalfSpec(Struct, frozen=True, tag=True):
    """A weight of a node that stays float, stored in half precision."""

    constant: StoredTensor


ActivationSpec = RangeSpec | FixedSpec
Spec = RangeSpec | FixedSpec | WeightSpec | BiasSpec | HalfSpec


def constant_of(spec: Spec) -> StoredTensor | None:
    return None if isinstance(spec, FixedSpec) else spec.constant


@dataclass(frozen=True)
class NodeSpecs:
    """None stands for a tensor that stays as it is."""

    place: int
    inputs: tuple[Spec | None, ...]
    outputs: tuple[ActivationSpec | None, ...] = ()
    """Empty unless the node becomes a QDQ group."""

    @property
    def specs(self) -> list[Spec]:
        return [each for each in (*self.inputs, *self.outputs) if each is not None]


@dataclass(frozen=True)
class Annotation:
    """Of one block."""

    nodes: tuple[NodeSpecs, ...]
    weight_bytes: int
    left_float: dict[str, int]
    """By operator, the nodes that stay float for want of a quantized form, or of a range that 16 bits hold."""
    widened: dict[str, int]
    """Likewise, those that have more bits than their scheme."""

    @property
    def specs(self) -> tuple[Spec, ...]:
        return tuple(dict.fromkeys(spec for node in self.nodes for spec in node.specs))

    @property
    def specs_by_task(self) -> list[tuple[Spec, ...]]:
        """Error feedback takes long, so each weight that has it is solved alone with its bias. The rest is one task."""
        tasks = defaultdict[WeightSpec | None, list[Spec]](list)
        for spec in self.specs:
            weight = spec.weight if isinstance(spec, BiasSpec) else spec
            tasks[weight if isinstance(weight, WeightSpec) and weight.inputs else None].append(spec)
        return [tuple(each) for each in tasks.values()]

    @property
    def solved_layers(self) -> int:
        return sum(isinstance(spec, WeightSpec) and spec.inputs is not None for spec in self.specs)

    @property
    def groups(self) -> int:
        """How many nodes are quantized."""
        return sum(bool(node.outputs) for node in self.nodes)


@dataclass(frozen=True)
class Solution:
    """For each of some specs, in their order."""

    specs: tuple[Spec, ...]
    scales: Blob
    zero_points: tuple[int, ...]
    constants: tuple[StoredTensor | None, ...]
    """As they are to be stored."""
