"""From specs to scales, zero points and integer weights. It sees no graph, so any plan can reuse a solution."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ..model import graphs
from ..model.constants import Array, values_of
from ..model.records import StoredTensor
from ..runtime.values import encode
from ..workspace import Workspace
from . import feedback, params
from .feedback import Moments
from .layers import as_matrices, from_matrices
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
        self._integers: dict[WeightSpec, Array] = {}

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
        chosen = self.params_of(spec)
        if isinstance(spec, WeightSpec) and spec.inputs:
            integers = self._with_feedback(spec) + chosen.zero_point
            return graphs.store_tensor(self._workspace, ir.Tensor(integers.astype(chosen.dtype.numpy())))
        if isinstance(spec, BiasSpec) and isinstance(spec.weight, WeightSpec) and spec.weight.inputs:
            values = values + self._lost_mean(spec.weight)
        return graphs.store_tensor(self._workspace, chosen.quantize(values))

    def _solve(self, spec: Spec) -> QuantParams:
        match spec:
            case RangeSpec() | FixedSpec():
                return params.of_activation(spec)
            case WeightSpec():
                return self._solve_weight(spec)
            case BiasSpec():
                scale = np.asarray(self.params_of(spec.activation).scale * self.params_of(spec.weight).channel_scale)
                return replace(params.unsolved(spec), scale=scale)
            case HalfSpec():
                return params.unsolved(spec)

    def _solve_weight(self, spec: WeightSpec) -> QuantParams:
        weight = self._values(spec.constant)
        if spec.block_size:
            importance = self._moments(spec).rms[0] if spec.inputs else 1.0
            signed = params.per_block(
                weight, spec.axis, spec.block_size, spec.bits, self._least_scale(spec), importance
            )
        else:
            signed = params.per_channel(weight, spec.axis, spec.bits, self._least_scale(spec))
        return replace(params.unsolved(spec), scale=signed.scale)

    def _with_feedback(self, spec: WeightSpec) -> Array:
        """Its integers, around 0."""
        if spec not in self._integers:
            weight, moments = self._values(spec.constant), self._moments(spec)
            steps = np.broadcast_to(self.params_of(spec).scale_for(weight), weight.shape)
            weights, steps = (as_matrices(each, spec.axis, len(moments.mean)) for each in (weight, steps))
            integers = feedback.rounded(weights, steps, moments.hessian(bool(spec.bias)), params.SIGNED[spec.bits])
            self._integers[spec] = from_matrices(integers, weight.shape, spec.axis)
        return self._integers[spec]

    def _lost_mean(self, spec: WeightSpec) -> Array:
        """For bias correction: what the rounding of the weights takes from each output, on average."""
        weight, mean = self._values(spec.constant), self._moments(spec).mean
        error = weight - self._with_feedback(spec) * self.params_of(spec).scale_for(weight)
        return np.asarray(mean[:, None, :] @ as_matrices(error, spec.axis, len(mean))).ravel()

    def _moments(self, spec: WeightSpec) -> Moments:
        assert spec.inputs
        return Moments.read(self._workspace, spec.inputs.moments, spec.inputs.smoothing_exponents)

    def _least_scale(self, spec: WeightSpec) -> Array | float:
        """Below it, the bias of a channel whose weights are next to nothing would not fit in 32 bits."""
        if spec.bias is None or spec.activation is None:
            return 0.0
        channels = spec.constant.shape[spec.axis]
        largest = np.abs(self._values(spec.bias)).reshape(-1, channels).max(0)
        return np.asarray(largest / (self.params_of(spec.activation).scale * LARGEST_BIAS))

    def _values(self, stored: StoredTensor) -> Array:
        return values_of(graphs.read_tensor(self._workspace, stored))
