"""How fast `quantize=auto` makes a model, by the compiler's own estimate, and whether it keeps its task.

    python bench/tasks/faster.py DIR [NAME ...]

DIR is what export.py wrote. The float model is a default build's. The vendor's recipe is that of bench/quantize.py.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from subjects import ROOT, WORK, built, judged, task_of

sys.path.append(str(ROOT / "bench"))

from quantize import FLOAT, RECIPE, without_infinities

NAMES = ("embedder", "tagger", "sentiment", "vit", "whisper", "resnet50", "mobilenet_large")
VENDOR_SAMPLES = 2
"""The ranges do not change the time."""


def compiler_ms(model):
    words = ["analyze", model, "ep=qnn", "--estimate", "--no-information", "analyze.ranges=false", "--json"]
    printed = subprocess.run([sys.executable, "-m", "onnxfit", *words], capture_output=True).stdout
    return json.loads(printed)["jobs"][0]["estimate"]["compiler"]["ms"]


def by_vendor(folder, task):
    fitted, _ = built(folder, "none", *FLOAT, "--no-estimate", "analyze.ranges=false")
    without_infinities(fitted)
    samples, out = WORK / "vendor.npz", WORK / f"{folder.name}.vendor.onnx"
    np.savez(samples, **{name: array[:VENDOR_SAMPLES, None] for name, array in task.unseen.items()})
    subprocess.run([sys.executable, "-c", RECIPE, fitted, samples, out], capture_output=True, check=True)
    return out


def main(root, names):
    print("| model | float, ms | vendor's recipe | auto | of float | of the vendor's | size | task | loss |")
    print(f"|{'---|' * 9}")
    against_vendor = []
    for folder in (root / name for name in names):
        task = task_of(folder)
        float_ms = built(folder, "none", "--no-verify", "analyze.ranges=false")[1]["estimate"]["compiler"]["ms"]
        vendor_ms = compiler_ms(by_vendor(folder, task))
        model, job = built(folder, "auto", "--no-on-device")
        ms, size = job["estimate"]["compiler"]["ms"], job["output"]["bytes"] / job["quantization"]["float_bytes"]
        before, after, loss, error = judged(folder, task, model)
        against_vendor.append(ms / vendor_ms)
        times = f"{float_ms:.2f} | {vendor_ms:.2f} | {ms:.2f} | {ms / float_ms:.2f} | {ms / vendor_ms:.2f}"
        kept = f"{task.figure} {before:.1f} → {after:.1f} | {loss:.1f} ± {error:.1f}"
        print(f"| {folder.name} | {times} | {size:.2f} | {kept} |", flush=True)
    print(f"\n{np.exp(-np.log(against_vendor).mean()):.2f} times as fast as the vendor's recipe, as a geometric mean")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or NAMES)
