"""What quantizing did, and what each block costs."""

from collections import Counter

from ..records import Quantization
from .checks import decibels
from .text import Cell, Printer, count, table


def lines(found: Quantization, size: int) -> dict[str, str]:
    schemes = Counter(each.scheme for each in found.blocks).most_common()
    plan = ", ".join(f"{count(number, 'block')} in {scheme}" for scheme, number in schemes)
    said = {"quantized": f"{plan}; {size / found.float_bytes:.2f} of the float model's size"}
    said["samples"] = f"{found.calibrated_on:,} to calibrate on, and {found.held_back:,} held back to measure on"
    for label, nodes, otherwise in (
        ("left float", found.left_float, ", or whose values 16 bits cannot hold"),
        ("more bits", found.widened, ""),
    ):
        if listed := ", ".join(f"{number} {op_type}" for op_type, number in nodes.items()):
            said[label] = f"{listed}, which the provider is not known to take in their scheme{otherwise}"
    if found.top1_agreement is not None:
        said["top-1"] = f"The float model's class for {found.top1_agreement:.1%} of those held back, on the CPU"
    if found.provider_options:
        options = ", ".join(f"{name}={value}" for name, value in found.provider_options.items())
        said["options"] = f"The application must give the provider {options}"
    return said


def blocks(say: Printer, found: Quantization) -> None:
    rows: list[list[Cell]] = [[each.name, each.scheme, decibels(each.snr_db)] for each in found.blocks]
    say()
    say.show(table(["block", "scheme", "with it alone quantized"], rows))
