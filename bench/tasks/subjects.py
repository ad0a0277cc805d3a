"""The models of export.py: building one, and judging the result by its task."""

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
TUNED_ON = {
    "resnet50": judges.Classifier,
    "mobilenet_small": judges.Classifier,
    "embedder": judges.Embedder,
    "detr": judges.Detector,
    "gpt2": judges.LanguageModel,
    "tagger": judges.Tagger,
}
HELD_APART = {
    "mobilenet_large": judges.Classifier,
    "sentiment": judges.Classifier,
    "reranker": judges.Reranker,
    "whisper": judges.SpeechEncoder,
    "smollm2": judges.LanguageModel,
}
FOR_OTHER_BENCHES = {
    **dict.fromkeys(("vit", "mobilenet_v2", "efficientnet"), judges.Classifier),
    "smollm2_360m": judges.LanguageModel,
}
SETTINGS = {"reranker": ["data.columns=[query,passage]"], "sentiment": ["data.labels=label"]}
RESAMPLINGS = 200


def task_of(folder):
    return (TUNED_ON | HELD_APART | FOR_OTHER_BENCHES)[folder.name](folder, dict(np.load(folder / "unseen.npz")))


def built(folder, scheme, *words, data=None):
    WORK.mkdir(parents=True, exist_ok=True)
    out = WORK / f"{folder.name}.{scheme}.onnx"
    out.unlink(missing_ok=True)
    settings = [
        "ep=qnn",
        f"quantize={scheme}",
        "--data",
        data or next(folder.glob("data*")),
        *SETTINGS.get(folder.name, ()),
    ]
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

    simulator.OPTIONS |= {"offload_graph_io_quantization": "0", "enable_block_quant_weight_optimization": "1"}
    session = simulator.session(str(model))
    parts = session.get_provider_graph_assignment_info()
    assert [part.ep_name for part in parts] == [simulator.QNN], f"{model} is not one partition"
    return session


def judged(folder, task, model, first=0, place="simulator"):
    """The float model's figure, this one's, the loss, and the half-width of the loss's 95% interval.

    That is on the CPU for all unseen samples, or for so many `first` ones at the `place`.
    """
    reference = results_of(folder / "model.onnx", task)
    chosen = chosen_places(task, len(reference), first)
    results = results_of(model, task, first) if place == "simulator" else [results_of(model, task)[at] for at in chosen]
    reference = [reference[at] for at in chosen]

    if not isinstance(task, judges.Detector):
        reference, results = np.array(reference), np.array(results)

    def figures(places):
        return [task.score(each, reference, places) for each in (reference, results)]

    count, random = task.count(results), np.random.default_rng(0)
    losses = [task.loss(*figures(random.integers(count, size=count))) for _ in range(RESAMPLINGS)]
    before, after = figures(np.arange(count))
    return before, after, task.loss(before, after), 1.96 * np.std(losses)
