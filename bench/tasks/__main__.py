"""Whether a pass means that a model still does its task, and a refusal that it does not.

    python bench/tasks DIR [NAME ...] [--schemes SCHEME ...] [--simulator SAMPLES]

DIR is what export.py wrote. Each model is built in each scheme, with default limits and from its data, and then judged
by its task on samples that the build has not seen. It aims for size, which takes `auto` closest to the limits. With
--simulator the build is a default one, with its device check, and the first SAMPLES unseen ones run on Qualcomm's
simulator. What a model gave is kept in build/tasks, by its digest.
"""

import argparse
import sys
from pathlib import Path

from subjects import HELD_APART, TUNED_ON, built, judged, task_of

SCHEMES = ("w8a16", "w8a8", "w4a16", "auto")
FOR_SIZE = ("build.objective=size", "--no-estimate")
MOST_FOR_A_PASS = {"perplexity": 4.0, "points": 1.5}
LEAST_FOR_A_REFUSAL = {"perplexity": 1.0, "points": 0.3}


def row_for(folder, task, scheme, on_simulator):
    model, job = built(folder, scheme, *(["--no-on-device", *FOR_SIZE] if not on_simulator else []))
    if not model.exists():
        return [folder.name, scheme, job["error"], "", "", "", "", "wrong"]
    checks = [job["verification"], job["verification"]["device"] or {"metrics": []}]
    metric = max((each for check in checks for each in check["metrics"]), key=lambda each: each["noise"])
    before, after, loss, error = judged(folder, task, model, on_simulator)
    unit = "perplexity" if task.figure == "perplexity" else "points"
    passed = job["exit_code"] == 0
    is_right = loss - error <= MOST_FOR_A_PASS[unit] if passed else loss + error >= LEAST_FOR_A_REFUSAL[unit]
    return [
        folder.name,
        scheme,
        f"{metric['name']} {metric['value']:.2g} of {metric['limit']:g}",
        "passes" if passed else "refused",
        f"{job['output']['bytes'] / job['quantization']['float_bytes']:.2f}",
        f"{task.figure} {before:.1f} → {after:.1f}",
        f"{loss:.1f} ± {error:.1f}",
        "right" if is_right and (passed or scheme != "auto") else "wrong",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--schemes", nargs="+", default=SCHEMES)
    parser.add_argument("--simulator", type=int, default=0, metavar="SAMPLES")
    arguments = parser.parse_args()
    print(f"| model | scheme | metric | verdict | size | task | loss | the verdict is |\n|{'---|' * 8}")
    rows = []
    for name in arguments.names or TUNED_ON | HELD_APART:
        folder = arguments.folder / name
        task = task_of(folder)
        for scheme in arguments.schemes:
            rows.append(row_for(folder, task, scheme, arguments.simulator))
            print(f"| {' | '.join(rows[-1])} |", flush=True)
    return int(any(row[-1] == "wrong" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
