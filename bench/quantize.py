"""onnxfit's quantized models beside those of the vendor's recipe, on Qualcomm's simulator.

    python bench/quantize.py MODELS INPUTS [NAME ...] [DIM=SIZE ...] [--only=fixed,auto,vendor,speed]

MODELS and INPUTS are the folders that make_zoo.py and make_inputs.py wrote. Each model is made from the calibration
samples, and judged on the test samples by tests/on_npu.py, which shares no code with onnxfit. The vendor's recipe is
given the model as a float build leaves it, with a finite mask. Its results stay in build/quantize/vendor, where
agreement.py can judge the verdicts on them.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import psutil
from accuracy import WORK as ANSWERS
from accuracy import oracle
from onnx import numpy_helper

WORK = Path(__file__).parent.parent / "build/quantize"
LEAST_DB = 25
RECIPE = """
import sys, numpy as np, onnx
from onnxruntime import quantization as q
from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config
model, data, out = sys.argv[1:]
names = [each.name for each in onnx.load(model, load_external_data=False).graph.input]
arrays = np.load(data)
feeds = (dict(zip(names, row)) for row in zip(*(arrays[name] for name in names)))
class Reader(q.CalibrationDataReader):
    def get_next(self):
        return next(feeds, None)
config = get_qnn_qdq_config(model, Reader(), activation_type=q.QuantType.QUInt16, weight_type=q.QuantType.QUInt8)
q.quantize(model, out, config)
"""


def size(model: Path) -> int:
    return sum(each.stat().st_size for each in (model, model.with_name(f"{model.name}.data")) if each.exists())


def without_infinities(path: Path) -> None:
    """A build leaves -inf in a mask, behind a Max. The recipe would take it for a range."""
    graph = (model := onnx.load(path)).graph
    for tensor in (*graph.initializer, *(each.t for node in graph.node for each in node.attribute)):
        if tensor.data_type == tensor.FLOAT and np.isinf(array := numpy_helper.to_array(tensor)).any():
            tensor.CopyFrom(numpy_helper.from_array(np.nan_to_num(array, neginf=-1e4, posinf=1e4), tensor.name))
    onnx.save(model, path)


def run(*command: object) -> tuple[bytes, float, int]:
    """What it prints, its seconds, and its peak memory with its children's."""
    with (WORK / "printed").open("w+b") as printed:
        began, peak = time.perf_counter(), 0
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        process = psutil.Popen(
            [sys.executable, *map(str, command)], stdout=printed, stderr=subprocess.DEVNULL, env=environment
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
            time.sleep(0.05)
        printed.seek(0)
        return printed.read(), time.perf_counter() - began, peak


class Subject:
    def __init__(self, model: Path, inputs: Path, pins: list[str]) -> None:
        self.model = model
        inputs_of = onnx.load(model, load_external_data=False).graph.input
        dimensions = {dim.dim_param for each in inputs_of for dim in each.type.tensor_type.shape.dim}
        self.pins = [f"--shape={pin}" for pin in pins if pin.partition("=")[0] in dimensions]
        self.calibration, self.test = (inputs / f"{model.stem}.{each}.npz" for each in ("calibration", "test"))

    def build(self, kind: str, *words: str) -> tuple[Path, dict, float, int]:
        out = WORK / kind / self.model.name
        out.unlink(missing_ok=True)
        command = ["-m", "onnxfit", "build", self.model, "ep=qnn", *self.pins, *words, "-o", out, "--json"]
        printed, seconds, peak = run(*command, *(["--data", self.calibration] * (kind != "float")))
        return out, json.loads(printed), seconds, peak

    def fixed(self, *words: str) -> tuple[Path, dict, float, int]:
        return self.build("fixed", "quantize=w8a16", "verify.min_snr_db=0", *words)

    def auto(self, *words: str, least: int = LEAST_DB) -> tuple[Path, dict, float, int]:
        return self.build("auto", "quantize=auto", f"verify.min_snr_db={least}", *words)

    def vendor(self) -> tuple[Path, dict, float, int]:
        fitted, *_ = self.build("float", "--enable-finite-attention-mask", "--no-verify")
        without_infinities(fitted)
        (out := WORK / "vendor" / self.model.name).parent.mkdir(exist_ok=True)
        _, seconds, peak = run("-c", RECIPE, fitted, self.calibration, out)
        return out, {}, seconds, peak

    def judged(self, kind: str) -> str:
        out, *_ = self.fixed("--no-on-device") if kind == "fixed" else getattr(self, kind)()
        if not out.exists():
            return "not written | |"
        partitions, _, snr_db = oracle(self.model, out, self.test)
        return f"{snr_db:.1f} | {size(out) / size(self.model):.3f} | {partitions}"


def speed(subject: Subject) -> None:
    """Each with an empty cache."""
    shutil.rmtree(WORK / "cache", ignore_errors=True)
    name, cache = subject.model.stem, f"cache.dir={WORK / 'cache'}"
    (*_, ours, our_peak), (*_, theirs, their_peak) = subject.fixed("--no-on-device", cache), subject.vendor()
    work = f"{name}: w8a16 without the device, against the vendor's recipe"
    print(f"| {work} | {ours:.0f} s; {theirs:.0f} s | {ours / theirs:.2f} |")
    print(f"| … its memory | {our_peak / 1e6:,.0f} MB; {their_peak / 1e6:,.0f} MB | {our_peak / their_peak:.2f} |")
    if name == "minilm":
        shutil.rmtree(WORK / "cache")
        one = subject.fixed(cache)[2]
        shutil.rmtree(WORK / "cache")
        search = subject.auto(cache)[2]
        print(
            f"| {name}: auto, against w8a16, both with the device | {search:.0f} s; {one:.0f} s | {search / one:.2f} |"
        )
        _, again, seconds, _ = subject.auto(cache, least=20)
        ran = sum(task["stage"] in ("ranges", "calibrate") and not task["cached"] for task in again["tasks"])
        print(f"| … again for 20 dB, with {ran} tasks of calibration | {seconds:.0f} s | {seconds / one:.2f} |")


def main(models: Path, inputs: Path, words: list[str]) -> None:
    for folder in (WORK, ANSWERS):
        folder.mkdir(parents=True, exist_ok=True)
    only = next((word[7:] for word in words if word.startswith("--only=")), "vendor,fixed,auto,speed").split(",")
    names = [word for word in words if "=" not in word] or [each.stem for each in sorted(models.glob("*.onnx"))]
    pins = [word for word in words if "=" in word]
    subjects = [
        Subject(models / f"{name}.onnx", inputs, pins) for name in names if (inputs / f"{name}.test.npz").exists()
    ]
    if kinds := [kind for kind in only if kind != "speed"]:
        print(f"| model | {' | '.join(f'{kind}, dB | size | partitions' for kind in kinds)} |")
        print("|---" * (1 + 3 * len(kinds)) + "|")
        for subject in subjects:
            print(f"| {subject.model.stem} | {' | '.join(map(subject.judged, kinds))} |", flush=True)
    if "speed" in only:
        print("\n| work | measured | ratio |\n|---|---|---|")
        for subject in (each for each in subjects if each.model.stem in ("bert_op17", "minilm")):
            speed(subject)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
