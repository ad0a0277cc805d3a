"""A search for small models that Qualcomm's simulator computes wrongly, and whether onnxfit knew.

    python bench/fuzz FIRST_SEED MINUTES [--keep FOLDER] [--steps NAME ...]

Each seed gives a graph of one to four nodes, float or QDQ, with sizes that real models have and with awkward values.
It runs on the CPU and on the simulator. If they differ, `analyze` is given the model and its input, and should call it
UNSUPPORTED. Whatever is not whole and right is also built without the device check, and a result with status 0 must
be right. So is every tenth of the others, to count false alarms. A fault that onnxfit missed is shrunk, and saved.
"""

import argparse
import itertools
import json
import os
import sys
import tempfile
import time
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests"))

import command  # noqa: E402
import numpy as np  # noqa: E402
import onnx  # noqa: E402
from cases import Case, Feeds, draw, first_input, float_model, simpler  # noqa: E402
from operators import STEPS  # noqa: E402
from oracle import Oracle, Outcome  # noqa: E402
from qdq import Quantizer  # noqa: E402

CALIBRATION_SAMPLES = 6
HEADROOMS = (1, 1, 1.3, 2)
"""Calibration on other samples would leave some tensors more room than they use here."""
CONTROLS = 10
"""One in so many of the right cases is given to onnxfit too."""
MAX_SHRINKS = 16


@dataclass(frozen=True)
class Finding:
    case: Case
    given: Outcome
    is_flagged: bool | None = None
    """`analyze` calls it UNSUPPORTED or UNKNOWN. None if it was not asked."""
    built: Outcome | None = None
    """Its kind is "refused" if the build wrote nothing."""

    @property
    def is_missed(self) -> bool:
        is_unflagged = self.given.is_fault and not self.is_flagged
        return is_unflagged or bool(self.built and self.built.is_fault)


class Search:
    def __init__(self, scratch: Path) -> None:
        self._oracle = Oracle()
        self._model, self._data, self._built = (scratch / name for name in ("m.onnx", "m.npz", "built.onnx"))

    def model_of(self, case: Case) -> tuple[onnx.ModelProto, Feeds] | None:
        if (found := float_model(case)) is None or case.scheme == "float":
            return found
        model, feeds = found
        if not case.scheme.startswith("w"):
            random = np.random.default_rng(case.seed)
            headrooms = (random.choice(HEADROOMS) for _ in itertools.count())
            return Quantizer(model, feeds, case.scheme, case.per_channel, headrooms).quantized(), feeds
        samples = [feeds | {"x": first_input(case, sample)} for sample in range(CALIBRATION_SAMPLES)]
        save(model, samples, self._model)
        quantized = self._build(f"quantize={case.scheme}", "verify.min_snr_db=0")
        return (quantized, feeds) if quantized else None

    def examine(self, case: Case, is_control: bool = False) -> Finding:
        if (found := self.model_of(case)) is None:
            return Finding(case, Outcome("not valid"))
        model, feeds = found
        given = self._oracle.outcome(model, model, feeds, case.edges_on_npu)
        if case.scheme.startswith("w"):  # onnxfit wrote it, and so it has passed it.
            return Finding(case, given)
        if not (given.is_fault or given.kind == "falls back" or (is_control and given.kind == "right")):
            return Finding(case, given)
        save(model, [feeds], self._model)
        options = ["+ep.options.offload_graph_io_quantization=0"] if case.edges_on_npu else []
        job = command.onnxfit("analyze", self._model, "ep=qnn", "--data", self._data, "--no-information", *options).job
        is_flagged = any(each["lint"]["errors"] or each["lint"]["unknown"] for each in job["analysis"])
        result = self._build(*options)
        built = self._oracle.outcome(model, result, feeds, case.edges_on_npu) if result else Outcome("refused")
        return Finding(case, given, is_flagged, built)

    def shrunk(self, finding: Finding) -> Finding:
        """A case that onnxfit misses too, and that is as simple as a few tries can make it."""

        def keeps_the_fault(case: Case) -> bool:
            if not finding.given.is_fault:
                return self.examine(case).is_missed
            found = self.model_of(case)
            outcome = found and self._oracle.outcome(found[0], *found, case.edges_on_npu)
            return bool(outcome) and outcome.kind == finding.given.kind

        smallest, tried = finding.case, set[Case]()
        while len(tried) < MAX_SHRINKS:
            case = next((each for each in simpler(smallest) if each not in tried), None)
            if case is None:
                break
            tried.add(case)
            if keeps_the_fault(case):
                smallest = case
        again = finding if smallest == finding.case else self.examine(smallest)
        return again if again.is_missed else finding

    def _build(self, *words: str) -> onnx.ModelProto | None:
        words = ("ep=qnn", "--no-on-device", "--data", str(self._data), "-o", str(self._built), *words)
        return None if command.onnxfit("build", self._model, *words).status else onnx.load(self._built)


def save(model: onnx.ModelProto, samples: list[Feeds], path: Path) -> None:
    onnx.save(model, path)
    np.savez(path.with_suffix(".npz"), **{name: np.stack([each[name] for each in samples]) for name in samples[0]})


def summary(findings: list[Finding]) -> str:
    counted = [each for each in findings if each.given.is_fault or each.given.kind in ("right", "falls back")]
    faults = [each for each in counted if each.given.is_fault]
    controls = [each for each in counted if each.given.kind == "right" and each.is_flagged is not None]
    repairs = Counter(each.built.kind for each in faults if each.is_flagged and each.built)
    missed = sum(each.is_missed for each in counted)
    rows = {
        "Cases, without those that are ill-conditioned or invalid": f"{len(counted)} of {len(findings)}",
        "Wrong or failing on the simulator as given": len(faults),
        "… which `analyze` flags": sum(bool(each.is_flagged) for each in faults),
        "… which `build` then makes right": repairs["right"] + repairs["falls back"],
        "… which `build` refuses": repairs["refused"],
        "Unknown faults: not flagged, or built wrongly": f"{missed} ({missed / len(counted):.2%})",
        "Right, and flagged all the same": f"{sum(bool(each.is_flagged) for each in controls)} of {len(controls)}",
    }
    return "| | |\n|---|---|\n" + "\n".join(f"| {label} | {figure} |" for label, figure in rows.items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("minutes", type=float)
    parser.add_argument("--keep", type=Path, default=ROOT / "build/fuzz", help="for the log and the missed faults")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=[*STEPS], metavar="NAME", help="only these")
    arguments = parser.parse_args()
    arguments.keep.mkdir(parents=True, exist_ok=True)
    findings: list[Finding] = []
    deadline = time.monotonic() + 60 * arguments.minutes
    with tempfile.TemporaryDirectory() as scratch, (arguments.keep / "log.jsonl").open("a", buffering=1) as log:
        os.environ["ONNXFIT_CACHE"] = str(Path(scratch, "cache"))
        search = Search(Path(scratch))
        while time.monotonic() < deadline:
            seed = arguments.first_seed + len(findings)
            finding = search.examine(draw(seed, arguments.steps), is_control=seed % CONTROLS == 0)
            findings.append(finding)
            log.write(json.dumps(asdict(finding)) + "\n")
            if finding.is_missed:
                small = search.shrunk(finding)
                model, feeds = search.model_of(small.case)
                save(model, [feeds], arguments.keep / f"{seed}.onnx")
                print(f"{seed}: {small.case}: {small.given} as given, {small.built} when built", flush=True)
    print(summary(findings))
    return int(any(each.is_missed for each in findings))


if __name__ == "__main__":
    sys.exit(main())
