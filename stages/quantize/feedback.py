"""Rounding with error feedback, known as GPTQ: the weights that are still to be rounded make up for those that were.

It lowers the error of a layer's output, where rounding to nearest lowers that of its weights. This is the LDLQ form,
which needs no inverse. Weights are [groups, depth, outputs], as `layers.as_matrices` gives them.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..model.constants import Array
from ..runtime.values import decode
from ..workspace import Workspace

LEAST_DAMPING, MOST_DAMPING = 0.01, 1.0
PANEL = 64
"""So many inputs take the feedback of all earlier ones in one product."""


@dataclass(frozen=True)
class Moments:
    """Of a layer's inputs, for each of its groups."""

    mean: Array
    covariance: Array
    rows: int

    @classmethod
    def read(cls, workspace: Workspace, blob: Blob, smoothing_exponents: str = "") -> "Moments":
        stored = decode(workspace.blobs.read(blob))
        mean, covariance = stored["mean"], stored["covariance"]
        if smoothing_exponents:
            factors = np.array([0.5 ** int(digit) for digit in smoothing_exponents], np.float32)
            mean, covariance = mean * factors, covariance * factors * factors[:, None]
        return cls(mean, covariance, int(stored["rows"]))

    @property
    def variance(self) -> Array:
        return np.diagonal(self.covariance, axis1=1, axis2=2)

    @property
    def rms(self) -> Array:
        return np.asarray(np.sqrt(self.variance + np.square(self.mean)))

    def hessian(self, has_bias: bool) -> Array:
        """Of the output's squared error. A bias will take up the mean of that error, which then costs nothing.

        Few rows show correlations that are not there, so the diagonal is raised by the inputs for each row.
        """
        depth = self.mean.shape[1]
        hessian = self.covariance.astype(np.float64)
        if not has_bias:
            hessian += self.mean[:, :, None].astype(np.float64) * self.mean[:, None, :]
        damping = np.clip(depth / self.rows, LEAST_DAMPING, MOST_DAMPING)
        energy = np.square(self.rms, dtype=np.float64).mean(1, keepdims=True)
        for_idle_inputs = LEAST_DAMPING * np.median(self.variance, axis=1, keepdims=True) + 1e-9 * energy + 1e-30
        hessian[:, np.arange(depth), np.arange(depth)] += damping * self.variance + for_idle_inputs
        return hessian


def rounded(weights: Array, steps: Array, hessian: Array, dtype: ir.DataType) -> Array:
    """The signed integers, still as floats. `steps` has the scale of each weight."""
    # Rounding goes from the end. The inputs of most energy come first, while most others can still make up for them.
    order = np.argsort(np.diagonal(hessian, axis1=1, axis2=2), axis=1, kind="stable")
    groups = np.arange(len(order))[:, None]
    weights, steps = weights[groups, order], steps[groups, order]
    lower = np.linalg.cholesky(hessian[groups[:, :, None], order[:, :, None], order[:, None, :]])
    feedback = (
        (lower / np.diagonal(lower, axis1=1, axis2=2)[:, None, :]).transpose(0, 2, 1).astype(np.float32, order="C")
    )

    integers, errors = np.empty_like(weights), np.empty_like(weights)
    for end in range(weights.shape[1], 0, -PANEL):
        start = max(end - PANEL, 0)
        targets = weights[:, start:end] + feedback[:, start:end, end:] @ errors[:, end:]
        for at in reversed(range(start, end)):
            target = targets[:, at - start] + (feedback[:, at, None, at + 1 : end] @ errors[:, at + 1 : end])[:, 0]
            integers[:, at] = np.rint(target / steps[:, at]).clip(dtype.min, dtype.max)
            errors[:, at] = weights[:, at] - integers[:, at] * steps[:, at]
    return np.asarray(integers[groups, np.argsort(order, axis=1)])
