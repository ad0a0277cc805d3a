"""Rule books from the vendors' operator tables, for the providers that cannot be probed without their hardware."""

from collections.abc import Callable, Mapping

from ...errors import BadInput
from ...model.records import File
from ...workspace import Workspace
from ..records import RULES_FORMAT, Outcome, RuleBook, Target
from . import coreml, kernels, migraphx, openvino, ryzen, tensorrt
from .terms import Rules

READERS: Mapping[str, tuple[Callable[[Target, str], Rules], str, Outcome]] = {
    "cuda": (kernels.read, "ONNX Runtime's OperatorKernels.md", "refuses"),
    "dml": (kernels.read, "ONNX Runtime's OperatorKernels.md", "refuses"),
    "nvtensorrtrtx": (tensorrt.read, "onnx-tensorrt's operators.md", "refuses"),
    "migraphx": (migraphx.read, "MIGraphX's onnx_operators.rst", "unknown"),  # It leaves out most newer operators.
    "vitisai": (ryzen.read, "Ryzen AI's ops_support.rst", "refuses"),
    "coreml": (coreml.read, "ONNX Runtime's coreml_supported_mlprogram_ops.md", "refuses"),
    "openvino": (openvino.read, "ONNX Runtime's data_ops.cc", "refuses"),
}
"""By provider: the reader, the file that it reads, and what it means when that file leaves an operator out."""


def import_table(workspace: Workspace, target: Target, file: File, origin: str) -> RuleBook:
    return read_table(target, file.path.read_text(encoding="utf-8-sig", errors="replace"), origin)


def read_table(target: Target, text: str, origin: str) -> RuleBook:
    """`origin` says where `text` is from, and becomes the book's basis."""
    if target.provider not in READERS:
        raise BadInput(f"{target.provider} has no operator table; these have one: {', '.join(READERS)}")
    read, name, unlisted = READERS[target.provider]
    if not (rules := read(target, text)):
        raise BadInput(f"{origin}: no operators found for {target}; expected {name}")
    devices = [target.device] if target.provider == "openvino" else list(target.backend.devices)
    return RuleBook(RULES_FORMAT, target.provider, devices, "documented", origin, rules, unlisted=unlisted)
