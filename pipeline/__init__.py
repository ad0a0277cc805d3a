"""Find what an ONNX model leaves on the CPU, rewrite it to fit, and check that the outputs match.

The names in `__all__` are the public API. Everything else may change between releases.
"""
# ruff: noqa: F405

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api import *  # noqa: F403

__all__ = [
    "AnalysisResult", "BadInput", "DoesNotFit", "ONNXStaticAnalyzer", "OnnxfitError", "OutputsDiffer", "Report",
    "SupportLevel", "analyze_onnx", "build", "optimize_onnx", "sweep", "verify",
]  # fmt: skip


def __getattr__(name: str) -> object:
    """Imported on first use, since child processes import this package for its stages alone."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import api

    return getattr(api, name)
