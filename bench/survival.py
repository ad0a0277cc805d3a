"""Put ONNX's own test models through analyze and optimize: nothing may crash, and no output may change.

    python bench/survival.py [EVERY_NTH [OVERRIDE ...]]

These are the nine classic networks and the node test cases. Wherever ONNX Runtime gives a case's expected outputs
for the original, it must give them for the optimized model too. The tests run a sample of this.
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.node import collect_testcases

CLASSICS = Path(onnx.__file__).parent / "backend/test/data/light"


def onnxfit(*words: object) -> list[dict[str, Any]]:
    command = [sys.executable, "-m", "onnxfit", *map(str, words), "--json"]
    return json.loads(subprocess.run(command, capture_output=True).stdout)["jobs"]


def gives_expected(path: str, case: Any) -> bool:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    inputs, expected = case.data_sets[0]
    try:
        arrays = (np.asarray(each) if isinstance(each, np.generic) else each for each in inputs)
        feeds = dict(zip((value.name for value in case.model.graph.input), arrays, strict=True))
        for got, wanted in zip(onnxruntime.InferenceSession(path, options).run(None, feeds), expected, strict=True):
            if np.asarray(wanted).dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, case.rtol, case.atol)
            else:
                np.testing.assert_equal(got, wanted)
    except Exception:
        return False
    return True


def check(every: int, overrides: list[str], classics: list[Path]) -> tuple[Counter[str], list[str]]:
    """The counts, and a line for each fault."""
    with warnings.catch_warnings(action="ignore"):
        cases = {case.name: case for case in collect_testcases()[::every] if case.model}
    tally, faults = Counter[str](), []
    with tempfile.TemporaryDirectory() as folder:
        (given := Path(folder, "given")).mkdir()
        for name, case in cases.items():
            onnx.save(case.model, given / f"{name}.onnx")
        cache = f"cache.dir={Path(folder, 'cache')}"
        analyzed = onnxfit("analyze", given, *classics, "ep=qnn", cache)
        optimized = onnxfit("optimize", given, *classics, *overrides, "-o", Path(folder, "out"), cache)
        faults += [f"{Path(job['model']).stem}: {job['error']}" for job in analyzed + optimized if job["error"]]
        for job in optimized:
            case = cases.get(Path(job["model"]).stem)
            tally["models"] += 1
            tally["verified"] += bool(job["verification"] and job["verification"]["passed"])
            if case and not job["error"] and gives_expected(job["model"], case):
                tally["with expected outputs"] += 1
                faults += [] if gives_expected(job["output"]["path"], case) else [f"{case.name}: wrong outputs"]
    return tally, faults


if __name__ == "__main__":
    counts, found = check(int(sys.argv[1]) if sys.argv[1:] else 1, sys.argv[2:], sorted(CLASSICS.glob("*.onnx")))
    print(*found, dict(counts), f"{len(found)} faults", sep="\n")
    sys.exit(bool(found))
