"""Compare onnxfit's rules-only verdicts with Qualcomm's real compiler, model by model.

    python bench/agreement.py [--build] [--openvino=PYTHON] MODEL_OR_FOLDER... [DIM=SIZE ...]

With --openvino the provider is OpenVINO on the CPU, in the environment of that Python.
The truth comes from tests/placement.py, which shares no code with onnxfit. A node is scored if the compiler reports
it under its own name or one made from it. A CPU node with a wholly new name, which ONNX Runtime gives to one that it
has moved, matches one predicted fallback of its type. With --build, each model is also built, and the compiler is
asked about the result. The compiler's answers are kept in build/placements.
"""

import hashlib
import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
BAR = 0.95
OPENVINO = next((word.partition("=")[2] for word in sys.argv if word.startswith("--openvino=")), None)


def compiled(model: Path, pins: list[str]) -> dict[str, Any] | None:
    """None if no session opens."""
    pins = pins + ["--openvino"] * bool(OPENVINO)
    with model.open("rb") as file:
        name = "_".join([hashlib.file_digest(file, "sha256").hexdigest()[:24], *pins])
    (kept := ROOT / "build/placements" / f"{name}.json").parent.mkdir(parents=True, exist_ok=True)
    if not kept.exists():
        command = [OPENVINO or sys.executable, ROOT / "tests/placement.py", model, kept, *pins]
        if subprocess.run(command, capture_output=True).returncode:
            kept.write_text("null")
    return json.loads(kept.read_text())


def onnxfit(*words: object) -> list[dict[str, Any]]:
    provider = "ep=openvino" if OPENVINO else "ep=qnn"
    command = [sys.executable, "-m", "onnxfit", *map(str, words), provider, "--json", "--multirun"]
    return json.loads(subprocess.run(command, capture_output=True).stdout)["jobs"]


def own_names(placed: list[list[str]]) -> set[str]:
    return {re.sub(r"(_token_\d+|/\w*Fusion/?|/duplicated)+$", "", name) for name, _ in placed}


def shown(placement: dict[str, Any] | None) -> str:
    return f"{placement['partitions']} / {len(placement['cpu'])}" if placement else "fails"


def is_placed(node: dict[str, Any], causes: list[dict[str, Any]]) -> bool:
    """Whether onnxfit says that the provider takes it. That its values are wrong is not for a compiler to tell."""
    is_miscomputed = node["cause"] is not None and causes[node["cause"]]["kind"] in ("half_precision", "wrong_result")
    return node["level"] == "SUPPORTED" or is_miscomputed


def score(job: dict[str, Any], built: dict[str, Any] | None, pins: list[str]) -> tuple[list[str], bool]:
    truth = compiled(model := Path(job["model"]), pins)
    (analysis,) = job["analysis"]
    names = {node["name"] for node in analysis["nodes"]}
    misplaced = [node for node in analysis["nodes"] if not is_placed(node, analysis["causes"])]
    said = {node["name"] for node in misplaced if node["level"] in ("PARTIAL", "UNSUPPORTED")}
    left, taken = (own_names(truth[side]) & names if truth else set() for side in ("cpu", "npu"))
    if truth:
        renamed = Counter(op_type for name, op_type in truth["cpu"] if not own_names([[name, op_type]]) & names)
        for node in analysis["nodes"]:
            if node["name"] in said & taken and renamed[node["op_type"]]:
                renamed[node["op_type"]] -= 1
                left.add(node["name"])
    said &= left | taken
    recall, precision = (len(said & left) / len(whole) if whole else 1.0 for whole in (left, said))
    unknown = analysis["lint"]["unknown"] / len(analysis["nodes"])
    is_whole = job["exit_code"] == 0 or (bool(analysis["lint"]["errors"]) and not misplaced)
    is_right = is_whole == bool(truth and not truth["cpu"])
    predicted = "fails" if any(node["level"] == "UNSUPPORTED" for node in misplaced) else analysis["partitions"]
    row = [model.stem, shown(truth), predicted, f"{recall:.1%}", f"{precision:.1%}", f"{unknown:.1%}"]
    row.append("right" if is_right else "WRONG")
    if built:
        proof = {True: "same", None: "unverified"}.get((built["verification"] or {}).get("passed"), "DIFFER")
        row += [built["error"], ""] if built["error"] else [shown(compiled(Path(built["output"]["path"]), [])), proof]
    return list(map(str, row)), is_right and min(recall, precision) >= BAR and unknown <= 0.01


def main(words: list[str]) -> int:
    builds, words = "--build" in words, [word for word in words if not word.startswith("--")]
    pins = [word for word in words if "=" in word]
    given = [f"--shape={word}" if word in pins else word for word in words]
    jobs = onnxfit("analyze", *given, "--no-information")
    built = onnxfit("build", *given, "--no-on-device", "-o", ROOT / "build/agreement") if builds else [None] * len(jobs)
    headers = ["model", "compiler: partitions / CPU nodes", "predicted partitions", "recall", "precision", "unknown"]
    headers += ["whole or not", *(["after build", "outputs"] if builds else [])]
    print(f"| {' | '.join(headers)} |\n|{'---|' * len(headers)}")
    good = 0
    for job, result in zip(jobs, built, strict=True):
        row, is_good = score(job, result, pins)
        good += is_good
        print(f"| {' | '.join(row)} |", flush=True)
    print(f"\n{good} of {len(jobs)} models meet the bar.")
    return int(good < len(jobs))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
