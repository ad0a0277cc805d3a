"""Compare onnxfit's rules-only verdicts with a vendor's real compiler, model by model and on ONNX's node tests.

    python bench/agreement.py [--target NAME] [--python PYTHON] [--build] [--node-tests] [MODEL ...] [DIM=SIZE ...]

A MODEL may be a folder. PYTHON has the provider: for an Intel chip, a Windows Python, under Wine on Linux.
The truth comes from tests/placement.py, which shares no code with onnxfit. A node is scored if the compiler reports
it under its own name or one made from it. A CPU node with a wholly new name, which ONNX Runtime gives to one that it
has moved, matches one predicted fallback of its type. With --build, each model is also built, and the compiler is
asked about the result. The node tests are those of conformance.py. The compiler's answers are kept in build/placements.
"""

import argparse
import hashlib
import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import conformance
import onnx

ROOT = Path(__file__).resolve().parent.parent
KEPT = ROOT / "build/placements"
BAR = 0.95
MOST_FALSE_ALARMS = 0.03
INTEL_CHIPS = {"lunar_lake": "4000", "panther_lake": "5010", "wildcat_lake": "5020", "nova_lake": "6010"}
TARGETS = {
    "qnn": ("ep=qnn", "qnn"),
    "openvino": ("ep=openvino", "CPU"),
    **{chip: (f"ep.chip={chip}", platform) for chip, platform in INTEL_CHIPS.items()},
}
"""Each as onnxfit is told it, and as the oracle is."""
Placement = dict[str, Any] | None
"""None if no session opens."""


@dataclass(frozen=True)
class Compiler:
    target: str
    python: str

    def placements(self, models: list[Path], pins: list[str]) -> list[Placement]:
        """The oracle is started again for as long as models crash it."""
        KEPT.mkdir(parents=True, exist_ok=True)
        results = {str(model.resolve()): self._result_of(model, pins) for model in models}
        wine = ["wine"] if self.python.endswith(".exe") and sys.platform != "win32" else []
        jobs = KEPT / f"{self.target}.jobs"
        while pending := {model: str(result) for model, result in results.items() if not result.exists()}:
            jobs.write_text(json.dumps(pending))
            command = [*wine, self.python, ROOT / "tests/placement.py", TARGETS[self.target][1], jobs, *pins]
            printed = subprocess.run(command, capture_output=True).stderr
            if not any(Path(result).exists() for result in pending.values()):
                sys.exit(printed.decode())
        return [json.loads(results[str(model.resolve())].read_text()) for model in models]

    def _result_of(self, model: Path, pins: list[str]) -> Path:
        with model.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:24]
        return KEPT / f"{'_'.join([digest, self.target, *pins])}.json"

    def onnxfit(self, *words: object) -> list[dict[str, Any]]:
        """By the rules alone, so it is not told where the provider is."""
        command = [sys.executable, "-m", "onnxfit", *map(str, words), TARGETS[self.target][0], "--json", "--multirun"]
        return json.loads(subprocess.run(command, capture_output=True).stdout)["jobs"]


def own_names(placed: list[list[str]]) -> set[str]:
    return {re.sub(r"(_token_\d+|/\w*Fusion/?|/duplicated)+$", "", name) for name, _ in placed}


def shown(placement: Placement) -> str:
    return f"{placement['partitions']} / {len(placement['cpu'])}" if placement else "fails"


def is_placed(node: dict[str, Any], causes: list[dict[str, Any]]) -> bool:
    """Whether onnxfit says that the provider takes it. That its values are wrong is not for a compiler to tell."""
    if node["level"] == "SUPPORTED" or node["cause"] is None:
        return node["level"] == "SUPPORTED"
    cause = causes[node["cause"]]
    return cause["kind"] in ("half_precision", "wrong_result") and "does not compile" not in cause["reason"]


def is_called_whole(job: dict[str, Any]) -> bool:
    if job["exit_code"] == 0 or not job["analysis"]:
        return job["exit_code"] == 0
    (analysis,) = job["analysis"]
    return bool(analysis["lint"]["errors"]) and all(is_placed(node, analysis["causes"]) for node in analysis["nodes"])


def is_whole(truth: Placement) -> bool:
    return bool(truth and not truth["cpu"])


def score(job: dict[str, Any], truth: Placement) -> tuple[list[str], bool]:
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
    is_right = is_called_whole(job) == is_whole(truth)
    predicted = "fails" if any(node["level"] == "UNSUPPORTED" for node in misplaced) else analysis["partitions"]
    row = [Path(job["model"]).stem, shown(truth), predicted, f"{recall:.1%}", f"{precision:.1%}", f"{unknown:.1%}"]
    row.append("right" if is_right else "WRONG")
    return list(map(str, row)), is_right and min(recall, precision) >= BAR and unknown <= 0.01


def after_build(compiler: Compiler, built: dict[str, Any]) -> list[str]:
    if built["error"]:
        return [built["error"], ""]
    (truth,) = compiler.placements([Path(built["output"]["path"])], [])
    return [shown(truth), {True: "same", None: "unverified"}.get((built["verification"] or {}).get("passed"), "DIFFER")]


def on_models(compiler: Compiler, words: list[str], builds: bool) -> tuple[str, bool]:
    """Print a row for each model. Returns the row of the summary, and whether it meets its bar."""
    pins = [word for word in words if "=" in word]
    given = [f"--shape={word}" if word in pins else word for word in words]
    jobs = compiler.onnxfit("analyze", *given, "--no-information")
    built = compiler.onnxfit("build", *given, "--no-on-device", "-o", ROOT / "build/agreement") if builds else []
    truths = compiler.placements([Path(job["model"]) for job in jobs], pins)
    headers = ["model", "compiler: partitions / CPU nodes", "predicted partitions", "recall", "precision", "unknown"]
    headers += ["whole or not", *(["after build", "outputs"] if builds else [])]
    print(f"| {' | '.join(headers)} |\n|{'---|' * len(headers)}")
    good = 0
    for place, (job, truth) in enumerate(zip(jobs, truths, strict=True)):
        row, is_good = score(job, truth)
        good += is_good
        row += after_build(compiler, built[place]) if builds else []
        print(f"| {' | '.join(row)} |", flush=True)
    return f"| models that meet the bar, of {len(jobs)} | {good} | all |", good == len(jobs)


def node_tests() -> Path:
    folder = ROOT / "build/node_tests"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, case in conformance.cases("").items():
        onnx.save(case.model, folder / f"{name}.onnx")
    return folder


def among_chips(python: str) -> None:
    """Print the node tests that another of Intel's chips takes whole and Lunar Lake does not, or the reverse."""
    models = sorted(node_tests().iterdir())
    whole = {}
    for chip in INTEL_CHIPS:
        placements = Compiler(chip, python).placements(models, [])
        whole[chip] = {model.stem for model, each in zip(models, placements, strict=True) if is_whole(each)}
        gained, lost = sorted(whole[chip] - whole["lunar_lake"]), sorted(whole["lunar_lake"] - whole[chip])
        print(f"{chip}: {len(whole[chip])} of {len(models):,}\n  also {gained}\n  not {lost}", flush=True)


def on_node_tests(compiler: Compiler) -> tuple[str, bool]:
    """Print the cases that onnxfit gets wrong. Returns the rows of the summary, and whether they meet their bars."""
    jobs = compiler.onnxfit("analyze", node_tests(), "--no-information")
    models = [Path(job["model"]) for job in jobs]
    cases = list(zip(models, map(is_called_whole, jobs), map(is_whole, compiler.placements(models, [])), strict=True))
    missed = [model.stem for model, said, truth in cases if said and not truth]
    alarms = [model.stem for model, said, truth in cases if truth and not said]
    print(f"\nPassed wrongly: {' '.join(missed)}\nFalse alarms: {' '.join(alarms)}")
    rows = (
        f"| node tests that it takes whole, of {len(cases):,} | {sum(truth for *_, truth in cases):,} | |\n"
        f"| passes among them that fall back or do not compile | {len(missed)} | 0 |\n"
        f"| false alarms | {len(alarms)}, or {len(alarms) / len(cases):.1%} | at most {MOST_FALSE_ALARMS:.0%} |"
    )
    return rows, not missed and len(alarms) <= MOST_FALSE_ALARMS * len(cases)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--target", choices=TARGETS, default="qnn")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--build", action="store_true")
    parser.add_argument("--node-tests", action="store_true")
    parser.add_argument("--among-chips", action="store_true", help="only compare Intel's chips with each other")
    arguments = parser.parse_intermixed_args()
    if arguments.among_chips:
        among_chips(arguments.python)
        return 0
    compiler = Compiler(arguments.target, arguments.python)
    results = [on_models(compiler, arguments.words, arguments.build)] if arguments.words else []
    if arguments.node_tests:
        results.append(on_node_tests(compiler))
    print(f"\n| {arguments.target} | | wanted |\n|---|---|---|", *(rows for rows, _ in results), sep="\n")
    return int(not all(is_met for _, is_met in results))


if __name__ == "__main__":
    sys.exit(main())
