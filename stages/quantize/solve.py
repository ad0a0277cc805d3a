"""From specs to scales, zero points and integer weights. It sees no graph, so any plan can reuse a block's solution."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ..model import graphs
from ..model.constants import Array, values_of
from ..model.records import StoredTensor
from ..runtime.values import encode
from ..workspace import Workspace
from . import params
from .params import LARGEST_BIAS, QuantParams
from .specs import BiasSpec, FixedSpec, HalfSpec, RangeSpec, Solution, Spec, WeightSpec, constant_of


def solve(workspace: Workspace, specs: tuple[Spec, ...]) -> Solution:
    solver = Solver(workspace)
    solved = [solver.params_of(spec) for spec in specs]
    return Solution(
        specs,
        scales=workspace.blobs.put(encode({"scales": [each.scale for each in solved]})),
        zero_points=tuple(each.zero_point for each in solved),
        constants=tuple(solver.rounded(spec) for spec in specs),
    )


class Solver:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._solved: dict[Spec, QuantParams] = {}

    def params_of(self, spec: Spec) -> QuantParams:
        if spec not in self._solved:
            self._solved[spec] = self._solve(spec)
        return self._solved[spec]

    def rounded(self, spec: Spec) -> StoredTensor | None:
        if (constant := constant_of(spec)) is None:
            return None
        values = self._values(constant)
        if isinstance(spec, HalfSpec):
            return graphs.store_tensor(self._workspace, ir.Tensor(values.astype(np.float16)))
        return graphs.store_tensor(self._workspace, self.params_of(spec).quantize(values))

    def _solve(self, spec: Spec) -> QuantParams:
        match spec:
            case RangeSpec() | FixedSpec():
                return params.of_activation(spec)
            case WeightSpec():
                return self._solve_weight(spec)
            case BiasSpec():
                scale = np.asarray(self.params_of(spec.activation).scale * self.params_of(spec.weight).scale)
                return replace(params.unsolved(spec), scale=scale)
            case HalfSpec():
                return params.unsolved(spec)

    def _solve_weight(self, spec: WeightSpec) -> QuantParams:
        weight = self._values(spec.constant)
        if spec.block_size:
            signed = params.per_block(weight, spec.axis, spec.block_size, spec.bits)
        else:
            signed = params.per_channel(weight, spec.axis, spec.bits, self._least_scale(spec))
        return replace(params.unsolved(spec), scale=signed.scale)

    def _least_scale(self, spec: WeightSpec) -> Array | float:
        """Below it, the bias of a channel whose weights are next to nothing would not fit in 32 bits."""
        if spec.bias is None or spec.activation is None:
            return 0.0
        channels = spec.constant.shape[spec.axis]
        largest = np.abs(self._values(spec.bias)).reshape(-1, channels).max(0)
        return np.asarray(largest / (self.params_of(spec.activation).scale * LARGEST_BIAS))

    def _values(self, stored: StoredTensor) -> Array:
        return values_of(graphs.read_tensor(self._workspace, stored))
