"""Whether a pass means that a model still does its task, and a refusal that it does not.

    python bench/tasks DIR [NAME ...] [--schemes SCHEME ...] [--simulator SAMPLES]

DIR is what export.py wrote. Each model is built in each scheme, with default limits and from its data, and then judged
by its task on samples that the build has not seen. With --simulator, the build has its device check, and the first
SAMPLES unseen ones run on Qualcomm's simulator. What a model gave is kept in build/tasks, by its digest.
"""

import argparse
import hashlib
import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests"))

import judges  # noqa: E402
import numpy as np  # noqa: E402

WORK = ROOT / "build/tasks"
SCHEMES = ("w8a16", "w8a8", "w4a16", "auto")
TUNED_ON = {
    "resnet50": judges.Classifier,
    "mobilenet_small": judges.Classifier,
    "embedder": judges.Embedder,
    "detr": judges.Detector,
    "gpt2": judges.LanguageModel,
}
HELD_APART = {
    "mobilenet_large": judges.Classifier,
    "sentiment": judges.Classifier,
    "reranker": judges.Reranker,
    "tagger": judges.Tagger,
    "whisper": judges.SpeechEncoder,
    "smollm2": judges.LanguageModel,
}
SETTINGS = {"reranker": ["data.columns=[query,passage]"], "sentiment": ["data.labels=label"]}
MOST_FOR_A_PASS = {"perplexity": 4.0, "points": 1.5}
LEAST_FOR_A_REFUSAL = {"perplexity": 1.0, "points": 0.3}
RESAMPLINGS = 200


def built(folder, scheme, *words):
    out = WORK / f"{folder.name}.{scheme}.onnx"
    out.unlink(missing_ok=True)
    settings = ["ep=qnn", f"quantize={scheme}", "--data", next(folder.glob("data*")), *SETTINGS.get(folder.name, ())]
    command = [sys.executable, "-m", "onnxfit", "build", folder / "model.onnx", *settings, *words]
    printed = subprocess.run([*command, "--keep-failed", "-o", out, "--json"], capture_output=True).stdout
    return out, json.loads(printed)["jobs"][0]


def results_of(model, task, on_simulator=0):
    with model.open("rb") as file:
        kept = WORK / f"{hashlib.file_digest(file, 'sha256').hexdigest()[:24]}.{on_simulator}.json"
    if not kept.exists():
        session = simulator_session(model) if on_simulator else judges.cpu_session(model)
        names = [each.name for each in session.get_inputs()]
        places = chosen_places(task, len(task.unseen[names[0]]), on_simulator)
        runs = ((at, session.run(None, {name: task.unseen[name][at : at + 1] for name in names})) for at in places)
        kept.write_text(json.dumps([task.summary(outputs, at) for at, outputs in runs]))
    return json.loads(kept.read_text())


def chosen_places(task, count, most):
    if most and isinstance(task, judges.Embedder):
        return [*range(most), *range(count // 2, count // 2 + most)]
    return range(most or count)


def simulator_session(model):
    import simulator

    simulator.OPTIONS["offload_graph_io_quantization"] = "0"
    return simulator.session(str(model))


def judged(folder, task, model, on_simulator=0):
    """The float model's figure, this one's, the loss, and the half-width of the loss's 95% interval."""
    reference, results = results_of(folder / "model.onnx", task), results_of(model, task, on_simulator)
    reference = [reference[place] for place in chosen_places(task, len(reference), on_simulator)]

    if not isinstance(task, judges.Detector):
        reference, results = np.array(reference), np.array(results)

    def figures(places):
        return [task.score(each, reference, places) for each in (reference, results)]

    count, random = task.count(results), np.random.default_rng(0)
    losses = [task.loss(*figures(random.integers(count, size=count))) for _ in range(RESAMPLINGS)]
    before, after = figures(np.arange(count))
    return before, after, task.loss(before, after), 1.96 * np.std(losses)


def row_for(folder, task, scheme, on_simulator):
    model, job = built(folder, scheme, *([] if on_simulator else ["--no-on-device"]))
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
    WORK.mkdir(parents=True, exist_ok=True)
    tasks = TUNED_ON | HELD_APART
    print(f"| model | scheme | metric | verdict | size | task | loss | the verdict is |\n|{'---|' * 8}")
    rows = []
    for name in arguments.names or tasks:
        folder = arguments.folder / name
        task = tasks[name](folder, dict(np.load(folder / "unseen.npz")))
        for scheme in arguments.schemes:
            rows.append(row_for(folder, task, scheme, arguments.simulator))
            print(f"| {' | '.join(rows[-1])} |", flush=True)
    return int(any(row[-1] == "wrong" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
