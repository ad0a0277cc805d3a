"""The estimated time, which is never called anything but an estimate."""

from rich.filesize import decimal

from onnxfit.stages.quantize.records import FLOAT

from ..records import BlockTime, Estimate, Report
from .text import Piece

NAMED_BLOCKS = 3
SAME = 0.01
"""Times that differ by less than this share are as good as equal."""


def milliseconds(ms: float) -> str:
    return f"{ms:,.0f} ms" if ms >= 100 else f"{ms:.3g} ms" if ms >= 10 else f"{ms:.2g} ms"


def brief(estimate: Estimate) -> str:
    """For a headline."""
    text = f"an estimated {milliseconds(estimate.ms)}{' or more' if estimate.high_ms is None else ''}"
    return text if estimate.calibrated else f"{text}, uncalibrated"


def span(estimate: Estimate) -> str:
    if not estimate.calibrated:
        return "the compiler's own figure, not compared with any device"
    if estimate.high_ms is None:
        return f"at least {milliseconds(estimate.low_ms)}"
    return f"likely {milliseconds(estimate.low_ms).removesuffix(' ms')} to {milliseconds(estimate.high_ms)}"


def lines(report: Report) -> dict[str, Piece]:
    """Each with its label."""
    estimate = report.estimate
    assert estimate
    text = f"An estimated {milliseconds(estimate.ms)} on {estimate.chip}, {span(estimate)}"
    if estimate.before_ms is not None and (report.quantization or estimate.speedups):
        what = "in float" if report.quantization else "before the rewrites for speed"
        text += f"; {milliseconds(estimate.before_ms)} {what}"
    said: dict[str, Piece] = {"time": (f"{text}.", "")}
    if advice := _against_float(report, estimate):
        said["speed"] = advice, "yellow"
    if estimate.speedups:
        said["faster by"] = ", ".join(f"{name}, {share:.0%}" for name, share in estimate.speedups.items()), ""
    if estimate.nhwc_gain_ms > SAME * estimate.ms:
        share = estimate.nhwc_gain_ms / estimate.ms
        said["to gain"] = f"io.layout=nhwc would take about {share:.0%} off, with the image's channels last.", ""
    if estimate.table_ms > SAME * estimate.ms:
        counted = f"the compiler counts {milliseconds(estimate.table_ms)} for reading the whole embedding table"
        said["table"] = f"With int64 ids, {counted}. io.ids=int32 avoids that.", ""
    if len(estimate.blocks) > 1:
        said["slowest"] = _slowest(estimate.blocks), ""
    if estimate.compiler.bytes_read:
        read, spilled = map(decimal, (estimate.compiler.bytes_read, estimate.compiler.bytes_spilled))
        said["memory"] = f"A run reads {read} of weights and inputs, and spills {spilled} of activations.", ""
    if estimate.caveats:
        said["caveat"] = " ".join(estimate.caveats), "yellow"
    return said


def _against_float(report: Report, estimate: Estimate) -> str | None:
    quantization = report.quantization
    if quantization is None or estimate.before_ms is None or not estimate.calibrated:
        return None
    if quantization.scheme == "auto" and all(each.scheme == FLOAT for each in quantization.blocks):
        return "Half precision is the fastest that passes, so no block is quantized."
    if estimate.ms > estimate.before_ms * (1 + SAME):
        text = f"It is slower than the float model, at {estimate.ms / estimate.before_ms:.2f} times its time."
        is_auto_for_speed = quantization.scheme == "auto" and "build.objective=size" not in report.overrides
        return text if is_auto_for_speed else f"{text} Try quantize=auto build.objective=speed."
    return None


def _slowest(blocks: tuple[BlockTime, ...]) -> str:
    total = sum(each.ms for each in blocks)

    def described(block: BlockTime) -> str:
        spills = f" (it spills {decimal(block.bytes_spilled)})" if block.bytes_spilled else ""
        return f"{block.name}, {block.ms / total:.0%}{spills}"

    return "; ".join(map(described, sorted(blocks, key=lambda each: -each.ms)[:NAMED_BLOCKS]))
