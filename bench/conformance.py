"""ONNX's own node tests on Qualcomm's simulator, against what `analyze` says of them and what `build` makes of them.

    python bench/conformance.py [PATTERN] [WORD ...]

PATTERN chooses cases by name. The words go to `build`, which runs with --no-verify, since its checks would hide a
wrong rewrite. A case counts if ONNX Runtime gives its
expected outputs on the CPU, and if half precision can: its types are plain, its values finite and in range, and its
outputs survive the rounding of its inputs. Axes, shapes, scales and other settings become constants, as in real
exports. The truth comes from tests/simulator.py, and is kept in build/conformance.
"""

import contextlib
import hashlib
import json
import multiprocessing
import re
import shutil
import subprocess
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

ROOT = Path(__file__).parent.parent
WORK = ROOT / "build/conformance"
sys.path.append(str(ROOT / "tests"))

import simulator  # noqa: E402

OLDEST = 21
"""A case is moved back as far as this opset, if ONNX Runtime has no kernel for it in its own."""
SETTINGS = re.compile(
    "axes|axis|.*shape|starts|ends|steps|pads|constant_value|scales|sizes?|roi|split|repeats|k|K|depth|values|min|max"
    "|.*_scale|.*_zero_point|ratio|training_mode|max_output_boxes_per_class|.*_threshold|frame_step|.*_length"
)


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    feeds: dict[str, Any]
    expected: list[Any]

    @property
    def steps(self) -> int:
        """A quantizer's rounding may differ by one."""
        return int(bool(re.search("Quantize|QLinear", self.model.graph.node[0].op_type)))


def fits(array: Any) -> bool:
    is_plain = isinstance(array, np.ndarray | np.generic) and array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1
    limit = 65504 if is_plain and array.dtype.kind == "f" else 2**31 - 1
    return is_plain and array.dtype != np.float64 and bool((np.abs(np.float64(array)) <= limit).all())


def prepared(given: Any) -> Case | None:
    model, (inputs, expected) = given.model, given.data_sets[0]
    if len(model.graph.node) != 1 or not all(map(fits, (*inputs, *expected))):
        return None
    node, feeds = (
        model.graph.node[0],
        dict(zip((v.name for v in model.graph.input), map(np.asarray, inputs), strict=True)),
    )
    formals = onnx.defs.get_schema(node.op_type, model.opset_import[0].version, node.domain).inputs
    for name, formal in [*zip(node.input, formals, strict=False)][1:]:
        if name in feeds and SETTINGS.fullmatch(formal.name) and (node.op_type, formal.name) != ("Attention", "K"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(name), name))
            model.graph.input.remove(next(value for value in model.graph.input if value.name == name))
    rounded = {name: a.astype(np.float16).astype(a.dtype) if a.dtype.kind == "f" else a for name, a in feeds.items()}
    case, newest = Case(model, feeds, list(expected)), model.opset_import[0].version
    for model.opset_import[0].version in range(newest, min(newest, OLDEST) - 1, -1):
        with contextlib.suppress(Exception):
            onnx.checker.check_model(model)
            results = [simulator.on_cpu(model.SerializeToString(), each) for each in (feeds, rounded)]
            pairs = (pair for each in results for pair in zip(expected, each, strict=True))
            return case if feeds and all(simulator.is_right(*pair, case.steps) for pair in pairs) else None
    return None


def cases(pattern: str) -> dict[str, Case]:
    with warnings.catch_warnings(action="ignore"):
        chosen = [each for each in collect_testcases() if each.model and re.search(pattern, each.name)]
        found = {each.name: prepared(each) for each in chosen if "_expanded" not in each.name}
    return {name: case for name, case in found.items() if case}


def _judge(pending: list[tuple[Path, Case, Path]]) -> None:
    for model, case, kept in pending:
        kept.write_text("fails")  # In case it crashes.
        kept.write_text(simulator.outcome(str(model), case.feeds, case.expected, case.steps))


def outcomes(models: dict[str, Path], given: dict[str, Case]) -> dict[str, str]:
    kept = {
        name: WORK / "truth" / f"{name}.{hashlib.sha256(m.read_bytes()).hexdigest()[:16]}" for name, m in models.items()
    }
    while pending := [(models[name], given[name], path) for name, path in kept.items() if not path.exists()]:
        (worker := multiprocessing.get_context("fork").Process(target=_judge, args=(pending,))).start()
        worker.join()
    return {name: path.read_text() for name, path in kept.items()}


def onnxfit(*words: object) -> dict[str, dict[str, Any]]:
    command = [sys.executable, "-m", "onnxfit", *map(str, words), "ep=qnn", "--json", "--multirun"]
    return {
        Path(job["model"]).stem: job for job in json.loads(subprocess.run(command, capture_output=True).stdout)["jobs"]
    }


def main(pattern: str = "", *words: str) -> int:
    for folder in ("given", "built"):
        shutil.rmtree(WORK / folder, ignore_errors=True)
    for folder in ("given", "truth"):
        (WORK / folder).mkdir(parents=True, exist_ok=True)
    given = cases(pattern)
    for name, case in given.items():
        onnx.save(case.model, WORK / f"given/{name}.onnx")
    analyzed = onnxfit("analyze", WORK / "given", "--no-information")
    built = onnxfit("build", WORK / "given", "-o", WORK / "built", "--no-verify", *words)
    before = outcomes({name: Path(job["model"]) for name, job in analyzed.items()}, given)
    after = outcomes({name: Path(job["output"]["path"]) for name, job in built.items() if not job["exit_code"]}, given)
    (WORK / "results.json").write_text(json.dumps({n: [before[n], after.get(n), analyzed[n], built[n]] for n in given}))

    missed = [name for name in given if not analyzed[name]["exit_code"] and before[name] != "right"]
    alarms = [name for name in given if analyzed[name]["exit_code"] and before[name] == "right"]
    wrong = [name for name, found in after.items() if found in ("wrong", "fails")]
    share = [*after.values()].count("right") / len(given)
    print(f"""| Of {len(given)} cases | | Bar |
|---|---|---|
| `analyze` passes it, but it falls back, fails or computes wrongly | {len(missed)} | 0 |
| `analyze` fails it, but it runs whole and right | {len(alarms)} | 1% |
| `build` exits 0, and the result is wrong or fails on the NPU | {len(wrong)} | 0 |
| whole and right as given | {[*before.values()].count("right") / len(given):.1%} | |
| whole and right after `build` | {share:.1%} | 80% |
""")
    for label, names in {"Passed": missed, "False alarms": alarms, "Built wrongly": wrong}.items():
        print(f"{label}: {' '.join(names)}\n" * bool(names), end="")
    return int(bool(missed or wrong or len(alarms) > len(given) / 100 or share < 0.8))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
