"""The execution providers that onnxfit knows, in a file for each vendor."""

from . import amd, apple, intel, microsoft, nvidia, qualcomm
from .backend import Backend

BY_PREFERENCE = (
    qualcomm.QNN,
    intel.OPENVINO,
    amd.VITISAI,
    nvidia.TENSORRT_RTX,
    nvidia.CUDA,
    amd.MIGRAPHX,
    microsoft.DIRECTML,
    apple.COREML,
    microsoft.CPU,
)
"""`ep=auto` takes the first that is installed."""
BACKENDS = {backend.name: backend for backend in BY_PREFERENCE}
CHIP_NAMES = tuple(chip.name for backend in BY_PREFERENCE for chip in backend.chips)


def canonical(name: str) -> str:
    """The short name for any spelling of a provider. An unknown name comes back in lower case."""
    word = name.strip().lower().removesuffix("executionprovider")
    return next((backend.name for backend in BY_PREFERENCE if word in backend.aliases), word)


def with_chip(name: str) -> Backend:
    return next(backend for backend in BY_PREFERENCE if any(chip.name == name for chip in backend.chips))
