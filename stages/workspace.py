"""What a stage may use besides its arguments. Nothing here may change its result."""

import sys
from dataclasses import dataclass
from typing import Any

from onnxfit.cache.blobs import Blobs

from .runtime import children


@dataclass(frozen=True)
class Workspace:
    blobs: Blobs
    timeout: float = 1800.0
    provider_python: str | None = None
    """The Python that has the provider in question, if this one does not."""

    def runtime(self, function: str, python: str | None = None, /, **arguments: object) -> Any:
        """Call a function of `runtime/sessions.py` in a child process, which has ONNX Runtime.

        Raises `children.Refused` if the function raises, and `children.Crashed` if the child dies or hangs.
        """
        return children.call(python or sys.executable, f"sessions:{function}", arguments, self.timeout)
