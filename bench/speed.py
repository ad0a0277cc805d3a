"""Time whole commands, and measure their peak memory with children, against baselines in the same run.

    python bench/speed.py [--work FOLDER] [--repeats N] [CASE ...]

The first run exports the models and installs the peers, each in an environment of its own. It needs 30 GB of disk.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import quantize
import workloads

SWEPT = ("gelu_fusion", "layer_norm_fusion", "matmul_add_fusion", "transpose_optimizer")
Row = tuple[str, str, float, float | None]
"""The work, its figures, their ratio, and the most that the ratio should be."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    bytes: int
    own_bytes: int
    """Without the children, which run the model."""


class Bench:
    def __init__(self, work: Path, repeats: int) -> None:
        self.work, self.repeats, self.scratch = work, repeats, work / "scratch"
        self.bert = workloads.exported(work, "bert_op17")
        # Without bytecode files, every start would compile the sources again.
        self.env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        self.env |= {"ONNXFIT_CACHE": str(self.scratch / "cache"), "ORT_DISABLE_TELEMETRY": "1", "CI": "true"}

    def measure(self, *command: object, fresh: bool = True, repeats: int | None = None) -> Cost:
        """A first run warms the disk cache and has its memory watched. The time is the median of those after it.

        With no repeats it is the first run's own.
        """
        times, peak, own = [], 0, 0
        for run in range(1 + (self.repeats if repeats is None else repeats)):
            if fresh:
                shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir(exist_ok=True)
            began = time.perf_counter()
            process = psutil.Popen(
                list(map(str, command)),
                cwd=self.scratch,
                env=self.env,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            while run == 0 and process.poll() is None:
                with suppress(psutil.Error):
                    sizes = [each.memory_info().rss for each in (process, *process.children(recursive=True))]
                    peak, own = max(peak, sum(sizes)), max(own, sizes[0])
                time.sleep(0.02)
            if process.wait() > (1 if "analyze" in command else 0):  # There, 1 means that nodes fall back.
                raise SystemExit(f"failed: {command}")
            times.append(time.perf_counter() - began)
        return Cost(statistics.median(times[1:] or times), peak, own)

    def onnxfit(self, *words: object, fresh: bool = True, repeats: int | None = None, estimates: bool = False) -> Cost:
        """The tools that it is compared with compile nothing, so it estimates no time unless it is told to."""
        settings = ("ep=qnn", *(() if estimates else ("--no-estimate",)))
        return self.measure(sys.executable, "-m", "onnxfit", *words, *settings, fresh=fresh, repeats=repeats)

    def python(self, code: str) -> Cost:
        return self.measure(sys.executable, "-c", code, fresh=False)


def time_row(work: str, ours: Cost, against: str, theirs: float, most: float | None) -> Row:
    return work, f"{ours.seconds:.2f} s; {against} {theirs:.2f} s", ours.seconds / theirs, most


def memory_row(ours: Cost, against: str, theirs: float, most: float | None) -> Row:
    return "… its memory", f"{ours.bytes / 1e6:,.0f} MB; {against} {theirs / 1e6:,.0f} MB", ours.bytes / theirs, most


def analyze(bench: Bench) -> Iterator[Row]:
    ours, load = bench.onnxfit("analyze", bench.bert), bench.python(f"import onnx; onnx.load({str(bench.bert)!r})")
    yield time_row("analyze BERT-base, empty cache", ours, "`onnx.load`", load.seconds, 1)
    yield memory_row(ours, "the file", bench.bert.stat().st_size, 0.5)


def build(bench: Bench) -> Iterator[Row]:
    slim = bench.measure(workloads.onnxslim(bench.work), bench.bert, "slim.onnx", repeats=0)
    ours = bench.onnxfit("build", bench.bert, "--no-verify")
    yield time_row("build it, empty cache, no verification", ours, "onnxslim", slim.seconds, 0.08)
    yield memory_row(ours, "the file", bench.bert.stat().st_size, 1)


def decoder(bench: Bench) -> Iterator[Row]:
    model = workloads.exported(bench.work, "smollm2_d")
    ours, load = bench.onnxfit("analyze", model), bench.python(f"import onnx; onnx.load({str(model)!r})")
    yield time_row("analyze SmolLM2-135M, empty cache", ours, "`onnx.load`", load.seconds, 1.5)
    ours = bench.onnxfit("analyze", model, "analyze.ranges=false")
    yield time_row("the same, with no range check", ours, "`onnx.load`", load.seconds, None)
    slim = bench.measure(workloads.onnxslim(bench.work), model, "slim.onnx", repeats=0)
    ours = bench.onnxfit("build", model, "--no-verify", repeats=1)
    yield time_row("build it, empty cache, no verification", ours, "onnxslim", slim.seconds, 1)
    ours = bench.onnxfit("build", model, "--no-verify", "analyze.ranges=false", repeats=1)
    yield time_row("the same, with no range check", ours, "onnxslim", slim.seconds, None)


def rounds(bench: Bench) -> Iterator[Row]:
    words = ("build", workloads.flawed(bench.work, 20_000), "--no-verify")
    first = bench.onnxfit(*words, "build.max_optim_iterations=0", repeats=1)
    later = bench.onnxfit(*words, fresh=False, repeats=0)
    yield time_row("a later round that changes one node of 20,000", later, "the first round", first.seconds, 0.3)


def again(bench: Bench) -> Iterator[Row]:
    ours = bench.onnxfit("build", bench.bert, "--no-verify", fresh=False, repeats=9)
    yield time_row(
        "the same build again",
        ours,
        "importing hydra, dask and diskcache",
        bench.python("import hydra, dask, diskcache").seconds,
        2,
    )


def sweep(bench: Bench) -> Iterator[Row]:
    words = ("build", bench.bert, "--no-verify", "--multirun")
    ours, one = bench.onnxfit(*words, *(f"optim.{key}=false,true" for key in SWEPT)), bench.onnxfit(*words)
    yield time_row("16-point sweep, empty cache, no verification", ours, "one point", one.seconds, 4)


def fine_tunes(bench: Bench) -> Iterator[Row]:
    folder = workloads.fine_tunes(bench.work, bench.bert, 20)
    reading = f"for p in {list(map(str, folder.iterdir()))}:\n f = open(p, 'rb', 0)\n while f.read(1 << 20): pass"
    allowed = 3 * bench.onnxfit("analyze", bench.bert).seconds + bench.python(reading).seconds
    yield time_row(
        "analyze 20 fine-tunes", bench.onnxfit("analyze", folder), "3 × one, plus reading the files,", allowed, 1
    )


def large(bench: Bench) -> Iterator[Row]:
    ours = bench.onnxfit("build", model := workloads.large(bench.work), "--no-verify", repeats=0)
    yield "build 5.4 GB, no verification", f"{ours.bytes / 1e6:,.0f} MB in {ours.seconds:.0f} s", ours.bytes / 1e9, 1
    ours = bench.onnxfit("build", model, *quantize.FIXED, "--no-verify", "--data", model.with_suffix(".npz"), repeats=0)
    figures = f"{ours.own_bytes / 1e6:,.0f} MB in {ours.seconds:.0f} s"
    yield "quantize it, without the process that runs it", figures, ours.own_bytes / 1e9, 1


def quantizing(bench: Bench) -> Iterator[Row]:
    data = bench.bert.with_suffix(".calibration.npz")
    bench.onnxfit("build", bench.bert, *quantize.FLOAT, "-o", fitted := bench.work / "fitted.onnx", repeats=0)
    quantize.without_infinities(fitted)
    theirs = bench.measure(sys.executable, "-c", quantize.RECIPE, fitted, data, "vendor.onnx", repeats=0)
    ours = bench.onnxfit("build", bench.bert, *quantize.FIXED, "--no-on-device", "--data", data, repeats=0)
    yield time_row("quantize BERT-base to w8a16, no device check", ours, "the vendor's recipe", theirs.seconds, 1)
    yield memory_row(ours, "the vendor's recipe", theirs.bytes, 0.5)
    ours = bench.onnxfit("build", bench.bert, *quantize.FIXED, "--no-verify", "--data", data, repeats=0)
    yield time_row("the same, with no verification", ours, "the vendor's recipe", theirs.seconds, None)


def estimate(bench: Bench) -> Iterator[Row]:
    without, ours = (bench.onnxfit("build", bench.bert, repeats=0, estimates=each) for each in (False, True))
    yield time_row("a default build of BERT-base", ours, "with --no-estimate", without.seconds, 1.33)


def search(bench: Bench) -> Iterator[Row]:
    model, pins = workloads.exported(bench.work, "minilm"), ("+shapes.batch_size=1", "+shapes.sequence_length=128")
    words = ("build", model, *pins, "--data", model.with_suffix(".calibration.npz"))
    one, first = (bench.onnxfit(*words, f"quantize={each}", repeats=0, estimates=True) for each in ("w8a16", "auto"))
    yield time_row("quantize=auto on MiniLM, with the device check", first, "w8a16", one.seconds, 3)
    for change in ("verify.limit=0.01", "verify.limit=0.001", "build.objective=size"):
        second = bench.onnxfit(*words, "quantize=auto", change, fresh=False, repeats=0, estimates=True)
        yield time_row(f"the same again, with {change}", second, "the first", first.seconds, 0.3)


def scaling(bench: Bench) -> Iterator[Row]:
    few, many = (workloads.deep(bench.work, nodes) for nodes in (5_000, 50_000))
    ours, load = bench.onnxfit("analyze", many), bench.python(f"import onnx_ir; onnx_ir.load({str(many)!r})")
    yield time_row("analyze 50,000 nodes in equal layers", ours, "`onnx_ir.load`", load.seconds, 3)
    yield time_row("the same", ours, "5,000 nodes", bench.onnxfit("analyze", few).seconds, 10)
    less, more = (bench.onnxfit("build", each, "--no-verify", repeats=1) for each in (few, many))
    yield time_row("build them, no verification", more, "5,000 nodes", less.seconds, 10)
    less, more = (bench.onnxfit("analyze", workloads.zoo(bench.work, models), repeats=1) for models in (20, 200))
    yield time_row("analyze 200 different models", more, "20 models", less.seconds, 10)


def winml(bench: Bench) -> Iterator[Row]:
    theirs = bench.measure(
        workloads.winml(bench.work), "analyze", "-m", bench.bert, "--ep", "qnn", "--device", "npu", repeats=0
    )
    ours = bench.onnxfit("analyze", bench.bert)
    yield time_row("analyze BERT-base, empty cache", ours, "winml-cli 0.4", theirs.seconds, None)
    yield memory_row(ours, "winml-cli", theirs.bytes, None)


ALL = (analyze, winml, build, again, sweep, fine_tunes, decoder, scaling, rounds, large, quantizing, estimate, search)
CASES: dict[str, Callable[[Bench], Iterator[Row]]] = {case.__name__: case for case in ALL}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--work", type=Path, default=Path("build/bench"))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    bench = Bench(arguments.work.absolute(), arguments.repeats)
    print("| work | measured | ratio | target |\n|---|---|---|---|")
    for case in arguments.cases or CASES:
        for work, figures, ratio, most in CASES[case](bench):
            target = "" if most is None else f"≤ {most:g}{'' if ratio <= most else ', missed'}"
            print(f"| {work} | {figures} | {ratio:.2f} | {target} |", flush=True)


if __name__ == "__main__":
    main()
