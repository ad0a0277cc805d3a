"""What a stage may use besides its arguments. Nothing here may change its result."""

from dataclasses import dataclass

from onnxfit.cache.blobs import Blobs


@dataclass(frozen=True)
class Workspace:
    blobs: Blobs
    timeout: float = 1800.0
    """Seconds that a child process may take over one call."""
