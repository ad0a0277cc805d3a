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
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import quantize
import workloads

SWEPT = ("gelu_fusion", "layer_norm_fusion", "matmul_add_fusion", "transpose_optimizer")
Row = tuple[str, str, float, float | None]
"""The work, its figures, their ratio, and the most that the ratio should be."""


@dataclass(frozen=True)
class Command:
    words: tuple[object, ...]
    keeps_cache: bool = False


@dataclass(frozen=True)
class Peak:
    bytes: int
    own_bytes: int
    """Without the children, which run the model."""


def onnxfit(*words: object, keeps_cache: bool = False, estimates: bool = False) -> Command:
    """The tools that it is compared with compile nothing, so it estimates no time unless it is told to."""
    settings = ("ep=qnn", *(() if estimates else ("--no-estimate",)))
    return Command((sys.executable, "-m", "onnxfit", *words, *settings), keeps_cache)


def python(code: str, *arguments: object) -> Command:
    return Command((sys.executable, "-c", code, *arguments), keeps_cache=True)


class Bench:
    def __init__(self, work: Path, repeats: int) -> None:
        self.work, self.repeats, self.scratch = work, repeats, work / "scratch"
        self.bert = workloads.exported(work, "bert_op17")
        # Without bytecode files, every start would compile the sources again.
        self.env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        self.env |= {"ONNXFIT_CACHE": str(self.scratch / "cache"), "ORT_DISABLE_TELEMETRY": "1", "CI": "true"}

    def seconds(self, *commands: Command, repeats: int | None = None) -> list[float]:
        """The median time of each command. They take turns, so that a machine whose speed drifts treats them alike."""
        turns = [[self._timed(each) for each in commands] for _ in range(repeats or self.repeats)]
        return [statistics.median(times) for times in zip(*turns, strict=True)]

    def peak(self, command: Command) -> Peak:
        """Peak resident memory, from a separate run, since polling takes time from a command that uses every core."""
        together, own = 0, 0
        with self._running(command) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    sizes = [each.memory_info().rss for each in (process, *process.children(recursive=True))]
                    together, own = max(together, sum(sizes)), max(own, sizes[0])
                time.sleep(0.02)
        return Peak(together, own)

    def _timed(self, command: Command) -> float:
        with self._running(command):
            began = time.perf_counter()
        return time.perf_counter() - began

    @contextmanager
    def _running(self, command: Command) -> Iterator[psutil.Popen]:
        if not command.keeps_cache:
            shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir(exist_ok=True)
        words, quiet = list(map(str, command.words)), subprocess.DEVNULL
        process = psutil.Popen(words, cwd=self.scratch, env=self.env, stdout=quiet, stderr=quiet)
        yield process
        if process.wait() > (1 if "analyze" in words else 0):  # There, 1 means that nodes fall back.
            raise SystemExit(f"failed: {words}")


def time_row(work: str, ours: float, against: str, theirs: float, most: float | None) -> Row:
    return work, f"{ours:.2f} s; {against} {theirs:.2f} s", ours / theirs, most


def memory_row(ours: Peak, against: str, theirs: float, most: float | None) -> Row:
    return "… its memory", f"{ours.bytes / 1e6:,.0f} MB; {against} {theirs / 1e6:,.0f} MB", ours.bytes / theirs, most


def loading(model: Path) -> Command:
    return python(f"import onnx; onnx.load({str(model)!r})")


def slimming(bench: Bench, model: Path) -> Command:
    return Command((workloads.onnxslim(bench.work), model, "slim.onnx"))


def analyze(bench: Bench) -> Iterator[Row]:
    command = onnxfit("analyze", bench.bert)
    peak = bench.peak(command)
    ours, load = bench.seconds(command, loading(bench.bert))
    yield time_row("analyze BERT-base, empty cache", ours, "`onnx.load`", load, 1)
    yield memory_row(peak, "the file", bench.bert.stat().st_size, 0.5)


def build(bench: Bench) -> Iterator[Row]:
    command = onnxfit("build", bench.bert, "--no-verify")
    peak = bench.peak(command)
    ours, slim = bench.seconds(command, slimming(bench, bench.bert), repeats=1)
    yield time_row("build it, empty cache, no verification", ours, "onnxslim", slim, 0.08)
    yield memory_row(peak, "the file", bench.bert.stat().st_size, 1)


def decoder(bench: Bench) -> Iterator[Row]:
    model = workloads.exported(bench.work, "smollm2_d")

    def with_and_without_ranges(*words: object) -> tuple[Command, Command]:
        return onnxfit(*words), onnxfit(*words, "analyze.ranges=false")

    ours, unchecked, load = bench.seconds(*with_and_without_ranges("analyze", model), loading(model))
    yield time_row("analyze SmolLM2-135M, empty cache", ours, "`onnx.load`", load, 1.5)
    yield time_row("the same, with no range check", unchecked, "`onnx.load`", load, None)
    builds = with_and_without_ranges("build", model, "--no-verify")
    ours, unchecked, slim = bench.seconds(*builds, slimming(bench, model))
    yield time_row("build it, empty cache, no verification", ours, "onnxslim", slim, 1)
    yield time_row("the same, with no range check", unchecked, "onnxslim", slim, None)


def rounds(bench: Bench) -> Iterator[Row]:
    words = ("build", workloads.flawed(bench.work, 20_000), "--no-verify")
    first, later = bench.seconds(onnxfit(*words, "build.max_optim_iterations=0"), onnxfit(*words, keeps_cache=True))
    yield time_row("a later round that changes one node of 20,000", later, "the first round", first, 0.3)


def again(bench: Bench) -> Iterator[Row]:
    command = onnxfit("build", bench.bert, "--no-verify", keeps_cache=True)
    bench.seconds(command, repeats=1)
    ours, imports = bench.seconds(command, python("import hydra, dask, diskcache"), repeats=15)
    yield time_row("the same build again", ours, "importing hydra, dask and diskcache", imports, 2)


def sweep(bench: Bench) -> Iterator[Row]:
    words = ("build", bench.bert, "--no-verify", "--multirun")
    ours, one = bench.seconds(onnxfit(*words, *(f"optim.{key}=false,true" for key in SWEPT)), onnxfit(*words))
    yield time_row("16-point sweep, empty cache, no verification", ours, "one point", one, 4)


def fine_tunes(bench: Bench) -> Iterator[Row]:
    folder = workloads.fine_tunes(bench.work, bench.bert, 20)
    reading = f"for p in {list(map(str, folder.iterdir()))}:\n f = open(p, 'rb', 0)\n while f.read(1 << 20): pass"
    read, one, ours = bench.seconds(python(reading), onnxfit("analyze", bench.bert), onnxfit("analyze", folder))
    yield time_row("analyze 20 fine-tunes", ours, "3 × one, plus reading the files,", 3 * one + read, 1)


def large(bench: Bench) -> Iterator[Row]:
    words = ("build", model := workloads.large(bench.work), "--no-verify")
    peak = bench.peak(onnxfit(*words)).bytes
    yield "build 5.4 GB, no verification", f"{peak / 1e6:,.0f} MB", peak / 1e9, 1
    peak = bench.peak(onnxfit(*words, *quantize.FIXED, "--data", model.with_suffix(".npz"))).own_bytes
    yield "quantize it, without the process that runs it", f"{peak / 1e6:,.0f} MB", peak / 1e9, 1


def quantizing(bench: Bench) -> Iterator[Row]:
    data, fitted = bench.bert.with_suffix(".calibration.npz"), bench.work / "fitted.onnx"
    bench.seconds(onnxfit("build", bench.bert, *quantize.FLOAT, "-o", fitted), repeats=1)
    quantize.without_infinities(fitted)
    words = ("build", bench.bert, *quantize.FIXED, "--data", data)
    command, recipe = onnxfit(*words, "--no-on-device"), python(quantize.RECIPE, fitted, data, "vendor.onnx")
    ours, unverified, theirs = bench.seconds(command, onnxfit(*words, "--no-verify"), recipe)
    yield time_row("quantize BERT-base to w8a16, no device check", ours, "the vendor's recipe", theirs, 1)
    yield memory_row(bench.peak(command), "the vendor's recipe", bench.peak(recipe).bytes, 0.5)
    yield time_row("the same, with no verification", unverified, "the vendor's recipe", theirs, None)


def estimate(bench: Bench) -> Iterator[Row]:
    without, ours = bench.seconds(*(onnxfit("build", bench.bert, estimates=each) for each in (False, True)), repeats=1)
    yield time_row("a default build of BERT-base", ours, "with --no-estimate", without, 1.33)


def search(bench: Bench) -> Iterator[Row]:
    model, pins = workloads.exported(bench.work, "minilm"), ("+shapes.batch_size=1", "+shapes.sequence_length=128")
    words = ("build", model, *pins, "--data", model.with_suffix(".calibration.npz"))
    one, first = bench.seconds(
        *(onnxfit(*words, f"quantize={each}", estimates=True) for each in ("w8a16", "auto")), repeats=1
    )
    yield time_row("quantize=auto on MiniLM, with the device check", first, "w8a16", one, 3)
    for change in ("verify.limit=0.01", "verify.limit=0.001", "build.objective=size"):
        (second,) = bench.seconds(onnxfit(*words, "quantize=auto", change, keeps_cache=True, estimates=True), repeats=1)
        yield time_row(f"the same again, with {change}", second, "the first", first, 0.3)


def scaling(bench: Bench) -> Iterator[Row]:
    few, many = models = [workloads.deep(bench.work, nodes) for nodes in (5_000, 50_000)]
    opening = python(f"import onnx_ir; onnx_ir.load({str(many)!r})")
    less, more, load = bench.seconds(onnxfit("analyze", few), onnxfit("analyze", many), opening)
    yield time_row("analyze 50,000 nodes in equal layers", more, "`onnx_ir.load`", load, 3)
    yield time_row("the same", more, "5,000 nodes", less, 10)
    less, more = bench.seconds(*(onnxfit("build", each, "--no-verify") for each in models))
    yield time_row("build them, no verification", more, "5,000 nodes", less, 10)
    less, more = bench.seconds(*(onnxfit("analyze", workloads.zoo(bench.work, count)) for count in (20, 200)))
    yield time_row("analyze 200 different models", more, "20 models", less, 10)


def winml(bench: Bench) -> Iterator[Row]:
    peer = Command((workloads.winml(bench.work), "analyze", "-m", bench.bert, "--ep", "qnn", "--device", "npu"))
    command = onnxfit("analyze", bench.bert)
    our_peak, their_peak = bench.peak(command), bench.peak(peer)
    ours, theirs = bench.seconds(command, peer, repeats=1)
    yield time_row("analyze BERT-base, empty cache", ours, "winml-cli 0.4", theirs, None)
    yield memory_row(our_peak, "winml-cli", their_peak.bytes, None)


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
