"""Whether few bits keep the task, beside ONNX Runtime's quantizer and llama.cpp's.

    python bench/tasks/few_bits.py DIR [ROW ...]

DIR is what export.py wrote. The row `pair` also needs DIR/smollm2_pair, and the row `smollm2` llama.cpp on the PATH:

    optimum-cli export onnx -m HuggingFaceTB/SmolLM2-135M-Instruct --task text-generation-with-past DIR/smollm2_pair
    micromamba create -p llama -c conda-forge llama.cpp

Each model is built with default settings and no device check, and judged on the CPU by all its unseen samples. A few of
those then run on the simulator, which must take the model as one partition. The pair is a default build, with its
device check, and is judged on the simulator alone.
"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import peers
import psutil
from judges import cpu_session, log_softmax
from subjects import WORK, built, judged, simulator_session, task_of


@dataclass(frozen=True)
class Row:
    model: str
    scheme: str
    most_loss: float
    """In points, or in percent of perplexity."""
    on_simulator: int
    """How many samples."""
    words: tuple[str, ...] = ()
    most_size: float = 0.35


ROWS = {
    "mobilenet_large": Row("mobilenet_large", "w8a8", 2, 50),
    "mobilenet_small": Row("mobilenet_small", "auto", 2, 50, ("--chip", "qcs6490")),
    "embedder": Row("embedder", "w8a8", 1, 30),
    "smollm2": Row("smollm2", "w4a16", 8, 2, most_size=0.25),
    # No default was chosen on these.
    "mobilenet_v2": Row("mobilenet_v2", "w8a8", 2, 30),
    "efficientnet": Row("efficientnet", "w8a8", 2, 30),
    "gpt2": Row("gpt2", "w4a16", 8, 2, most_size=0.25),
}
PAIR, MOST_LOSS_OF_THE_PAIR = "pair", 3
WINDOWS, PREFILL, DECODED = 4, 64, 4
CACHE_LENGTH = 128
MOST_BYTES = 6e9


def size_of(model):
    return sum(each.stat().st_size for each in (model, *model.parent.glob(f"{model.name}[._]data")))


def in_words(figures):
    before, after, loss, error = figures
    return f"{before:.1f} → {after:.1f} | {loss:.1f} ± {error:.1f}"


def measure(root, row):
    """Prints its lines. Returns whether it is met."""
    folder, began = root / row.model, time.monotonic()
    model, job = built(folder, row.scheme, "--no-on-device", *row.words)
    seconds, task, float_size = time.monotonic() - began, task_of(folder), size_of(folder / "model.onnx")
    figures, size = judged(folder, task, model), size_of(model) / float_size
    on_cpu, on_simulator = (
        judged(folder, task, model, row.on_simulator, "cpu"),
        judged(folder, task, model, row.on_simulator),
    )
    is_met = figures[2] <= row.most_loss and size <= row.most_size
    verdict = f"{'met' if is_met else 'MISSED'}; {'refused' if job['exit_code'] else 'written'} in {seconds:.0f} s"
    confirmed = f"{on_simulator[1]:.1f}, and {on_cpu[1]:.1f} on the CPU"
    print(f"| {row.model} | {row.scheme} | {in_words(figures)} | {size:.2f} | {confirmed} | {verdict} |", flush=True)

    theirs = peers.by_onnx_runtime(folder, row.scheme)
    print(f"| | ONNX Runtime | {in_words(judged(folder, task, theirs))} | {size_of(theirs) / float_size:.2f} | | |")
    for kind in ("Q4_0", "Q4_K_M") if (folder / "model.gguf").exists() else ():
        before, after, size = peers.by_llama_cpp(folder, kind)
        loss = 100 * (after / before - 1)
        print(f"| | {kind} | {before:.1f} → {after:.1f} | {loss:.1f} | {size / float_size:.2f} | | |")
    return is_met


def surprisals(prefill, decode, tokens):
    """Of each token but the first: from one step of the prefill model, and then from some of the decode model."""
    pasts = {each.name: each.shape for each in decode.get_inputs() if each.name.startswith("past_key_values")}
    cache = {name: np.zeros(shape, np.float32) for name, shape in pasts.items()}
    rows, used = [], 0
    for session, count in [(prefill, PREFILL), *[(decode, 1)] * DECODED]:
        slots = CACHE_LENGTH - count
        feed = {name: np.ascontiguousarray(buffer[:, :, :slots]) for name, buffer in cache.items()}
        feed["input_ids"] = tokens[None, used : used + count]
        feed["position_ids"] = np.arange(used, used + count)[None]
        feed["attention_mask"] = np.int64([[*(np.arange(slots) < used), *[1] * count]])
        logits, *entries = session.run(
            ["logits", *(each.replace("past_key_values", "present") for each in cache)], feed
        )
        for buffer, new in zip(cache.values(), entries, strict=True):
            buffer[:, :, used : used + count] = new
        rows.append(logits[0])
        used += count
    return -log_softmax(np.concatenate(rows))[np.arange(used), tokens[1 : used + 1]]


def measure_the_pair(root):
    data, began = root / "smollm2", time.monotonic()
    words = [f"decoder.cache_length={CACHE_LENGTH}", f"decoder.prefill={PREFILL}"]
    _, job = built(root / "smollm2_pair", "w8a16", *words, data=data / "data.txt")
    verdict = f"{'refused' if job['exit_code'] else 'written'} in {time.monotonic() - began:.0f} s"
    models = [WORK / f"smollm2_pair.w8a16.{name}.onnx" for name in ("prefill", "decode")]
    windows, count = np.load(data / "unseen.npz")["input_ids"][:WINDOWS], PREFILL + DECODED

    original, sessions = cpu_session(data / "model.onnx"), [simulator_session(each) for each in models]
    expected = []
    for tokens in windows:
        (logits,) = original.run(None, {"input_ids": tokens[None], "attention_mask": np.ones_like(tokens[None])})
        expected.append(-log_softmax(logits[0])[np.arange(count), tokens[1 : count + 1]])
    rises = np.concatenate([surprisals(*sessions, each) for each in windows]) - np.concatenate(expected)
    before, loss = np.exp(np.mean(expected)), 100 * np.expm1(rises.mean())
    figures = before, before * (1 + loss / 100), loss, 196 * rises.std() / np.sqrt(rises.size)
    is_met = not job["exit_code"] and loss <= MOST_LOSS_OF_THE_PAIR
    size = size_of(models[1]) / size_of(data / "model.onnx")
    print(f"| {PAIR} | w8a16 | {in_words(figures)} | {size:.2f} | all | {'met' if is_met else 'MISSED'}; {verdict} |")
    return is_met


def measure_the_memory(root):
    """The summed resident memory of a build and its children, with an empty cache."""
    began, peak = time.monotonic(), 0
    with tempfile.TemporaryDirectory(dir=root) as cache, ThreadPoolExecutor() as pool:
        building = pool.submit(built, root / "smollm2_360m", "w4a16", "--no-on-device", f"cache.dir={cache}")
        while not building.done():
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in psutil.Process().children(recursive=True)))
            time.sleep(0.1)
    model, _ = building.result()
    size, is_met = size_of(model) / size_of(root / "smollm2_360m/model.onnx"), peak <= MOST_BYTES
    verdict = f"{'met' if is_met else 'MISSED'}; {peak / 1e9:.1f} GB, in {time.monotonic() - began:.0f} s"
    print(f"| smollm2_360m | w4a16 | | | {size:.2f} | | {verdict} |")
    return is_met


def main(root, names):
    print(f"| model | scheme | task | loss | size | on the simulator | |\n|{'---|' * 7}")
    rows = {name: partial(measure, row=row) for name, row in ROWS.items()}
    rows |= {PAIR: measure_the_pair, "memory": measure_the_memory}
    met = [rows[name](root) for name in names or rows]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
