"""Time whole commands, and measure their peak memory with children, against baselines in the same run.

    python bench/speed.py [--work FOLDER] [--repeats N] [CASE ...]

The first run exports BERT-base and installs the peers, each in an environment of its own. It needs 25 GB of disk.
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
import workloads

SWEPT = ("gelu_fusion", "layer_norm_fusion", "matmul_add_fusion", "transpose_optimizer")
Row = tuple[str, str, float, float | None]
"""The work, its figures, their ratio, and the most that the ratio should be."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    bytes: int


class Bench:
    def __init__(self, work: Path, repeats: int) -> None:
        self.work, self.repeats, self.scratch = work, repeats, work / "scratch"
        self.bert = workloads.bert(work)
        # Without bytecode files, every start would compile the sources again.
        self.env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        self.env |= {"ONNXFIT_CACHE": str(self.scratch / "cache"), "ORT_DISABLE_TELEMETRY": "1", "CI": "true"}

    def measure(self, *command: object, fresh: bool = True, repeats: int | None = None) -> Cost:
        """A first run warms the disk cache and has its memory watched. The time is the median of those after it."""
        times, peak = [], 0
        for run in range(1 + (repeats or self.repeats)):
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
                    peak = max(
                        peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
                    )
                time.sleep(0.005)
            if process.wait() > 1:
                raise SystemExit(f"failed: {command}")
            times.append(time.perf_counter() - began)
        return Cost(statistics.median(times[1:]), peak)

    def onnxfit(self, *words: object, fresh: bool = True, repeats: int | None = None) -> Cost:
        return self.measure(sys.executable, "-m", "onnxfit", *words, "ep=qnn", fresh=fresh, repeats=repeats)

    def python(self, code: str) -> Cost:
        return self.measure(sys.executable, "-c", code, fresh=False)


def time_row(work: str, ours: Cost, against: str, theirs: float, most: float | None) -> Row:
    return work, f"{ours.seconds:.2f} s; {against} {theirs:.2f} s", ours.seconds / theirs, most


def memory_row(ours: Cost, against: str, theirs: float, most: float | None) -> Row:
    return "… its memory", f"{ours.bytes / 1e6:,.0f} MB; {against} {theirs / 1e6:,.0f} MB", ours.bytes / theirs, most


def analyze(bench: Bench) -> Iterator[Row]:
    ours, load = bench.onnxfit("analyze", bench.bert), bench.python(f"import onnx; onnx.load({str(bench.bert)!r})")
    yield time_row("analyze BERT-base, empty cache", ours, "`onnx.load`", load.seconds, 1.5)
    yield memory_row(ours, "the file", bench.bert.stat().st_size, 0.6)


def build(bench: Bench) -> Iterator[Row]:
    slim = bench.measure(workloads.onnxslim(bench.work), bench.bert, "slim.onnx", repeats=1)
    ours = bench.onnxfit("build", bench.bert, "--no-verify")
    yield time_row("build it, empty cache, no verification", ours, "onnxslim", slim.seconds, 0.5)
    yield memory_row(ours, "the file", bench.bert.stat().st_size, 1)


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
    ours = bench.onnxfit("build", workloads.large(bench.work), "--no-verify", repeats=1)
    yield (
        "build 5.4 GB with external data",
        f"{ours.bytes / 1e6:,.0f} MB of 1,000, in {ours.seconds:.0f} s",
        ours.bytes / 1e9,
        1,
    )


def scaling(bench: Bench) -> Iterator[Row]:
    for words in (["analyze"], ["build", "--no-verify"]):
        few, many = (bench.onnxfit(*words, workloads.deep(bench.work, nodes), repeats=1) for nodes in (5_000, 50_000))
        yield time_row(f"{words[0]} 50,000 nodes", many, "5,000 nodes", few.seconds, 12)
    few, many = (bench.onnxfit("analyze", workloads.zoo(bench.work, models), repeats=1) for models in (20, 200))
    yield time_row("analyze 200 different models", many, "20 models", few.seconds, 12)


def winml(bench: Bench) -> Iterator[Row]:
    theirs = bench.measure(
        workloads.winml(bench.work), "analyze", "-m", bench.bert, "--ep", "qnn", "--device", "npu", repeats=1
    )
    ours = bench.onnxfit("analyze", bench.bert)
    yield time_row("analyze BERT-base, empty cache", ours, "winml-cli 0.4", theirs.seconds, None)
    yield memory_row(ours, "winml-cli", theirs.bytes, None)


CASES: dict[str, Callable[[Bench], Iterator[Row]]] = {
    case.__name__: case for case in (analyze, winml, build, again, sweep, fine_tunes, large, scaling)
}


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
