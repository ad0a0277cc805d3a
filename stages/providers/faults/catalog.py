"""The known faults of each compiler."""

from . import intel, qnn
from .fault import Fault

BY_TARGET = {("qnn", "npu"): qnn.FAULTS, ("openvino", "npu"): intel.FAULTS}


def faults_of(provider: str, device: str) -> tuple[Fault, ...]:
    return BY_TARGET.get((provider, device), ())
