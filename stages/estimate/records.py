from dataclasses import dataclass


@dataclass(frozen=True)
class CompilerEstimate:
    """What a compiler expects of the partitions that it takes, on the one chip for which it estimates."""

    ms: float = 0.0
    partitions: int = 0
    cpu_nodes: int = 0
    bytes_read: int = 0
    """Of weights and inputs."""
    bytes_spilled: int = 0
    """Of activations that do not fit in the chip's own memory."""
    uncosted_operators: int = 0
    """How many of the compiler's internal operators have no cost, and so are missing from `ms`."""
    quantized_share: float = 0.0
    """Of the model's Convs and products."""
    error: str | None = None


@dataclass(frozen=True)
class TimeFit:
    """From the compiler's estimates to the times that were measured on one chip."""

    float_slope: float
    quantized_slope: float
    overhead_ms: float
    """Of one call to the device."""
    low: float
    """With `high`: the 10th and 90th percentiles of measured over predicted time, for models left out of the fit."""
    high: float
    points: int
    longest_ms: float
    """The largest of the compiler's estimates among them."""

    def ms(self, estimate: CompilerEstimate) -> float:
        return self.computing_ms(estimate) + self.overhead_ms * estimate.partitions

    def computing_ms(self, estimate: CompilerEstimate) -> float:
        """Without the calls to the device."""
        share = estimate.quantized_share
        return estimate.ms * (share * self.quantized_slope + (1 - share) * self.float_slope)
