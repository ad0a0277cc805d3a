"""Predicted against published times, with each family of architectures left out of the fit in turn.

    python bench/times DIR [--chips CHIP ...] [--write]

DIR is what export.py wrote. Each model is built in each precision that published.csv has for it, in the form in which
Qualcomm measured it, and estimated by the compiler. --write replaces the fits that ship.
"""

import argparse
import csv
import itertools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from onnxfit.stages.estimate.records import CompilerEstimate, TimeFit

ROOT = Path(__file__).parents[2]
WORK = ROOT / "build/times"
SOURCE = "Fitted to the times in qai-hub-models 0.65.0, which are BSD-3-Clause and (c) Qualcomm Technologies, Inc."
AS_PUBLISHED = ("ep=qnn", "--no-estimate", "--disable-fold-attention-scale")
"""With no rewrite for speed, but that a quantized bias is in int32, as a quantizer usually stores it."""
ITERATIONS, SMALL_ERROR = 60, 0.02
TELLING = 1.1
"""The order of two schemes counts if one takes so many times as long as the other."""


@dataclass(frozen=True)
class Point:
    model: str
    family: str
    precision: str
    estimate: CompilerEstimate
    published_ms: float


def onnxfit(*words):
    command = [sys.executable, "-m", "onnxfit", *map(str, words), "--json"]
    return json.loads(subprocess.run(command, capture_output=True).stdout)["jobs"][0]


def with_integer_edges(path):
    """The published models take and give their quantized tensors."""
    model = onnx.load(path)
    graph = model.graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    for value in graph.input:
        readers = [node for node in graph.node if value.name in node.input]
        if [node.op_type for node in readers] == ["QuantizeLinear"]:
            value.name, value.type.tensor_type.elem_type = readers[0].output[0], types[readers[0].input[2]]
            graph.node.remove(readers[0])
    for value in graph.output:
        (maker,) = (node for node in graph.node if value.name in node.output)
        if maker.op_type == "DequantizeLinear":
            value.name, value.type.tensor_type.elem_type = maker.input[0], types[maker.input[2]]
            graph.node.remove(maker)
    onnx.save(model, path)


def estimated(folder, name, precision):
    out, kept = (WORK / f"{name}.{precision}.{suffix}" for suffix in ("onnx", "json"))
    if not kept.exists():
        words = [*AS_PUBLISHED, "--no-verify", "analyze.ranges=false"]
        if precision != "float":
            words += [f"quantize={precision}", "--data", folder / f"{name}.npz"]
        if error := onnxfit("build", folder / f"{name}.onnx", *words, "-o", out)["error"]:
            sys.exit(f"{name} in {precision}: {error}")
        with_integer_edges(out)
        job = onnxfit("analyze", out, "ep=qnn", "--estimate", "--no-information", "analyze.ranges=false")
        kept.write_text(json.dumps(job["estimate"]["compiler"]))
    return CompilerEstimate(**json.loads(kept.read_text()))


def points_by_chip(folder):
    lines = (line for line in Path(__file__).with_name("published.csv").read_text().splitlines() if line[0] != "#")
    rows = list(csv.DictReader(lines))
    with ThreadPoolExecutor(2) as pool:
        estimates = list(pool.map(lambda row: estimated(folder, row["model"], row["precision"]), rows))
    return {
        chip: [
            Point(row["model"], row["family"], row["precision"], estimate, float(row[chip]))
            for row, estimate in zip(rows, estimates, strict=True)
            if row[chip]
        ]
        for chip in list(rows[0])[3:]
    }


def fitted(points):
    """The slopes and the overhead with the least sum of relative errors, by iteratively reweighted least squares."""
    shares, estimates, published = np.array(
        [(each.estimate.quantized_share, each.estimate.ms, each.published_ms) for each in points]
    ).T
    if all(each.precision != "float" for each in points):
        shares = np.ones_like(shares)
    terms = np.stack([estimates * (1 - shares), estimates * shares, np.ones_like(shares)], 1) / published[:, None]
    weights = np.ones_like(shares)
    for _ in range(ITERATIONS):
        numbers = np.linalg.lstsq(terms * weights[:, None], weights)[0]
        weights = np.maximum(np.abs(terms @ numbers - 1), SMALL_ERROR) ** -0.5
    float_slope, quantized_slope, overhead_ms = numbers.round(3).tolist()
    longest_ms = round(float(estimates.max()), 1)
    return TimeFit(float_slope or quantized_slope, quantized_slope, overhead_ms, 1, 1, len(points), longest_ms)


def held_out_predictions(points):
    return {
        each: fitted([other for other in points if other.family != each.family]).ms(each.estimate) for each in points
    }


def fit_of(points, predicted):
    low, high = np.percentile([each.published_ms / predicted[each] for each in points], [10, 90]).round(2).tolist()
    return replace(fitted(points), low=low, high=high)


def summary(chip, points, predicted):
    def median_error(chosen):
        errors = [abs(predicted[each] / each.published_ms - 1) for each in chosen]
        return f"{np.median(errors):.0%} of {len(errors)}" if errors else "-"

    pairs = [
        predicted[slow] > predicted[fast]
        for slow, fast in itertools.permutations(points, 2)
        if slow.model == fast.model and slow.published_ms >= TELLING * fast.published_ms
    ]
    in_float = median_error([each for each in points if each.precision == "float"])
    quantized = median_error([each for each in points if each.precision != "float"])
    fit = fit_of(points, predicted)
    return f"| {chip} | {in_float} | {quantized} | {sum(pairs)} of {len(pairs)} | {fit.low} to {fit.high} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--chips", nargs="*", default=["x_elite", "8_gen3"], help="those whose every model is printed")
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    by_chip = points_by_chip(arguments.folder)
    predicted = {chip: held_out_predictions(points) for chip, points in by_chip.items()}

    for chip in arguments.chips:
        print(f"| {chip} | precision | compiler, ms | predicted | published | error |\n|{'---|' * 6}")
        for point, ms in predicted[chip].items():
            figures = (
                f"{point.estimate.ms:.2f} | {ms:.2f} | {point.published_ms:.2f} | {ms / point.published_ms - 1:+.0%}"
            )
            print(f"| {point.model} | {point.precision} | {figures} |")
        print()
    print(f"| chip | median error in float | quantized | schemes in the right order | range |\n|{'---|' * 5}")
    for chip, points in by_chip.items():
        print(summary(chip, points, predicted[chip]))
    if arguments.write:
        fits = {chip: asdict(fit_of(points, predicted[chip])) for chip, points in by_chip.items()}
        text = json.dumps({"source": SOURCE, "chips": fits}, indent=1)
        (ROOT / "stages/estimate/qnn.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
