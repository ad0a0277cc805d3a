"""What quantizing did, and what each block costs."""

from collections import Counter
from collections.abc import Iterator

from rich.filesize import decimal

from onnxfit.conf.backends import BACKENDS
from onnxfit.stages.analyze.records import Analysis
from onnxfit.stages.quantize.records import FLOAT

from ..records import BlockPrecision, Estimate, Quantization
from .checks import decibels
from .text import Cell, Printer, count, table
from .timing import milliseconds


def lines(result: Quantization, size: int) -> dict[str, str]:
    """Each with its label."""
    schemes = Counter(each.scheme for each in result.blocks).most_common()
    plan = ", ".join(f"{count(number, 'block')} in {scheme}" for scheme, number in schemes)
    text = {
        "quantized": f"{plan}; {size / result.float_bytes:.2f} of the float model's size",
        "weights": ", ".join(f"{decimal(number)} in {dtype}" for dtype, number in result.weight_bytes.items()),
        "samples": f"{result.calibrated_on:,} for calibration, and {result.held_back:,} held out for evaluation",
        "methods": "; ".join(_methods(result)),
    }
    not_taken = "which the provider is not known to take in their scheme"
    if result.left_float:
        text["left float"] = f"{_listed(result.left_float)}, {not_taken}, or whose values 16 bits cannot hold"
    if result.widened:
        why = f"since it fails with 8 bits for {count(len(result.wide_tensors), 'tensor')}"
        text["more bits"] = f"{_listed(result.widened)}, {why if result.wide_tensors else not_taken}"
    if result.provider_options:
        options = ", ".join(f"{name}={value}" for name, value in result.provider_options.items())
        text["options"] = f"The application must give the provider {options}"
    return {label: line for label, line in text.items() if line}


def _methods(result: Quantization) -> Iterator[str]:
    if result.equalized_spans:
        yield f"channels equalized in {count(result.equalized_spans, 'place')}"
    if result.solved_layers:
        yield f"error feedback for {count(result.solved_layers, 'layer')}, so `rebuild` needs the data or the cache"


def _listed(nodes_by_type: dict[str, int]) -> str:
    return ", ".join(f"{number} {op_type}" for op_type, number in nodes_by_type.items())


def blocks(say: Printer, quantization: Quantization, estimate: Estimate | None) -> None:
    headers = ["block", "scheme", "share of the allowed error", "SNR with it alone quantized"]
    rows: list[list[Cell]] = [
        [each.name, each.scheme, share(each.noise), decibels(each.snr_db)] for each in quantization.blocks
    ]
    if estimate:
        times = {each.name: milliseconds(each.ms) for each in estimate.blocks}
        headers.append("estimated time")
        rows = [[*row, times.get(each.name)] for row, each in zip(rows, quantization.blocks, strict=True)]
    say()
    say.show(table(headers, rows))
    if quantization.blocks_measured_on:
        say((f"Each is measured on {count(quantization.blocks_measured_on, 'held-out sample')}.", "dim"))


def by_cost(quantization: Quantization) -> list[BlockPrecision]:
    """The block that loses the most comes first."""
    return sorted(quantization.blocks, key=lambda each: -(each.noise or 0))


def wider_scheme(block: BlockPrecision, analysis: Analysis) -> str | None:
    """The next step up for a block that loses too much. None if its chip has none."""
    if block.scheme != "w8a16":
        return "w8a16"
    takes_floats = analysis.chip is None or BACKENDS[analysis.ep].chip_named(analysis.chip).takes_floats
    return FLOAT if takes_floats else None


def share(noise: float | None) -> str:
    if noise is None:
        return "–"
    if noise < 0.001:
        return "< 0.1%"
    return f"{noise:.1%}" if noise < 0.1 else f"{noise:,.0%}"
