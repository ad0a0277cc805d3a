"""How right each model is on Qualcomm's simulator, before and after a build.

    python bench/accuracy.py MODELS INPUTS [NAME ...] [DIM=SIZE ...]

MODELS and INPUTS are the folders that make_zoo.py and make_inputs.py wrote. Each model is built with default settings,
without its data and without the simulator. Then tests/on_npu.py, which shares no code with onnxfit, runs it on the
real test inputs, and so does `onnxfit verify`. The oracle's answers are kept in build/accuracy.
"""

import hashlib
import json
import math
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
WORK = ROOT / "build/accuracy"
LEAST_DB, RIGHT_DB, AGREEMENT_DB = 30, 20, 1
"""A model that was right as given must only lose nothing."""


def onnxfit(*words: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "onnxfit", *map(str, words), "ep=qnn", "--json"]
    return json.loads(subprocess.run(command, capture_output=True).stdout)["jobs"][0]


def oracle(*files: Path) -> tuple[int, int, float]:
    """The partitions, the nodes on the CPU, and the lowest ratio, which is NaN if it does not run."""
    digest = hashlib.sha256(b"".join(hashlib.sha256(file.read_bytes()).digest() for file in files))
    if not (kept := WORK / f"{digest.hexdigest()[:24]}.json").exists():
        subprocess.run([sys.executable, ROOT / "tests/on_npu.py", *files, kept], capture_output=True)
    if not kept.exists():
        return 0, 0, math.nan
    found = json.loads(kept.read_text())
    return found["partitions"], len(found["cpu"]), min(each["snr_db"] for each in found["outputs"].values())


def measure(model: Path, inputs: Path, pins: list[str]) -> tuple[list[object], bool]:
    job = onnxfit("build", model, *pins, "--no-on-device", "-o", built := WORK / model.name)
    if job["error"]:
        return [model.stem, "", job["error"], "", "", ""], False
    repairs = [name for name in job["output"]["capabilities"] if name.startswith(("scale-", "finite-"))]
    (*_, before), (partitions, on_cpu, after) = oracle(model, model, inputs), oracle(model, built, inputs)
    own = onnxfit("verify", model, built, *pins, "--on-device", "--data", inputs)["verification"]["device"]["snr_db"]
    row = [
        model.stem,
        f"{before:.1f}".replace("nan", "fails"),
        ", ".join(repairs) or "none",
        f"{partitions} / {on_cpu}",
        f"{after:.1f}",
    ]
    is_good = (
        (partitions, on_cpu) == (1, 0)
        and after >= min(LEAST_DB, before if before > RIGHT_DB else LEAST_DB)
        and abs(after - own) <= AGREEMENT_DB
    )
    return [*row, f"{own:.1f}"], is_good


def main(models: Path, inputs: Path, words: list[str]) -> int:
    WORK.mkdir(parents=True, exist_ok=True)
    names = [word for word in words if "=" not in word] or sorted(each.stem for each in models.glob("*.onnx"))
    headers = ["model", "as given, dB", "repairs", "partitions / CPU nodes", "built, dB", "onnxfit says, dB"]
    print(f"| {' | '.join(headers)} |\n|{'---|' * len(headers)}")
    good = []
    for name in (name for name in names if (inputs / f"{name}.test.npz").exists()):
        pins = [f"--shape={word}" for word in words if "=" in word]
        row, is_good = measure(models / f"{name}.onnx", inputs / f"{name}.test.npz", pins)
        good.append(is_good)
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print(f"\n{sum(good)} of {len(good)} models meet the bar.")
    return int(not all(good))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
