"""Whole applications, each built in one command: speech, translation, three sizes of MiniLM, and Piper's vocoder.

    python bench/tasks/applications.py DIR [ROW ...] [key=value ...]

DIR is what export.py wrote. The rows of speech and translation need optimum's exports there too:

    optimum-cli export onnx -m openai/whisper-tiny --task automatic-speech-recognition-with-past DIR/speech
    optimum-cli export onnx -m google-t5/t5-small --task text2text-generation-with-past DIR/translation

Their texts, from the loop in examples/, are set against those of the export itself on 20 inputs that the build has not
seen. The first tokens of two of those are then generated on the simulator, which must take each model whole.
"""

import json
import shutil
import subprocess
import sys
import time
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from judges import cpu_session
from subjects import ROOT, WORK, simulator_session

from onnxfit.stages.decoder.texts import edit_distance

sys.path.append(str(ROOT / "examples"))
from generate import generate
from transcribe import text_for

CACHE_LENGTH, MOST_WORD_ERRORS = 64, 0.03
SIMULATED_INPUTS, SIMULATED_TOKENS = 2, 5
SPECIAL_TOKENS = {"speech": ([50258, 50259, 50359, 50363], 50257), "translation": ([0], 1)}
BUCKETS = (64, 128, 256)


def build(model, name, *words):
    """Returns the job's report, and the seconds that it took."""
    command = [sys.executable, "-m", "onnxfit", "build", model, "ep=qnn", *words, "-o", WORK / f"{name}.onnx", "--json"]
    began = time.monotonic()
    job = json.loads(subprocess.run(command, capture_output=True).stdout)["jobs"][0]
    if job["exit_code"]:
        raise SystemExit(f"{name}: {job['error']}")
    return job, time.monotonic() - began


def original_text(encoder, decoder, inputs, start, end):
    """With no cache: each token comes of the whole text so far."""
    (encoded,) = encoder.run(None, inputs)
    pasts = {
        each.name: np.zeros([1, each.shape[1], 0, each.shape[3]], np.float32)
        for each in decoder.get_inputs()
        if len(each.shape) == 4
    }
    feed = pasts | {"encoder_hidden_states": encoded, "use_cache_branch": [False]}
    if "attention_mask" in inputs:
        feed["encoder_attention_mask"] = inputs["attention_mask"]
    tokens = list(start)
    while len(tokens) <= CACHE_LENGTH:
        token = int(decoder.run(["logits"], feed | {"input_ids": [tokens]})[0][0, -1].argmax())
        if token == end:
            break
        tokens.append(token)
    return tokens[len(start) :]


def words_of(folder):
    from tokenizers import Tokenizer

    loaded = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded
    return lambda tokens: tokenizer.decode(tokens).split()


def simulated_tokens(sessions, inputs, start):
    encoder, *steps = sessions
    given = dict(zip((each.name for each in encoder.get_outputs()), encoder.run(None, inputs), strict=True))
    given["encoder_attention_mask"] = inputs.get("attention_mask")
    return list(islice(generate(*steps, start, given), SIMULATED_TOKENS))


def encoder_and_decoder(name, scheme, root, words):
    folder, (start, end) = root / name, SPECIAL_TOKENS[name]
    settings = [
        f"decoder.encoder={folder / 'encoder_model.onnx'}",
        f"decoder.cache_length={CACHE_LENGTH}",
        f"quantize={scheme}",
    ]
    job, seconds = build(
        folder / "decoder_model_merged.onnx",
        f"{name}.{scheme}",
        *settings,
        "--data",
        next(folder.glob("data*")),
        *words,
    )
    paths = [job["components"][each] for each in ("encoder", "prefill", "decode")]

    unseen = dict(np.load(folder / "unseen.npz"))
    inputs = [
        dict(zip(unseen, (row[None] for row in rows), strict=True)) for rows in zip(*unseen.values(), strict=True)
    ]
    originals = [cpu_session(folder / f"{each}.onnx") for each in ("encoder_model", "decoder_model_merged")]
    expected = [original_text(*originals, each, start, end) for each in inputs]
    sessions, split = [cpu_session(each) for each in paths], words_of(folder)
    actual = [text_for(sessions, each, start, [end]) for each in inputs]
    errors = [edit_distance(split(old), split(new)) for old, new in zip(expected, actual, strict=True)]
    rate = sum(errors) / sum(len(split(each)) for each in expected)

    sessions = [simulator_session(each) for each in paths]
    simulated = [simulated_tokens(sessions, each, start) for each in inputs[:SIMULATED_INPUTS]]
    wanted = [[*each, end][:SIMULATED_TOKENS] for each in expected[:SIMULATED_INPUTS]]
    same = sum(new == old for pair in zip(simulated, wanted, strict=True) for new, old in zip(*pair, strict=False))
    tried = sum(map(len, wanted))
    reports = job["by_component"].values()
    size = sum(each["output"]["bytes"] for each in reports) / 1e6
    print(
        f"{name}, quantize={scheme}: {errors.count(0)} of {len(errors)} texts are the same, and the word error rate is "
        f"{rate:.1%}; {same} of {tried} tokens on the simulator; {size:.0f} MB in {seconds:.0f} s"
    )
    return (actual == expected if scheme == "none" else rate <= MOST_WORD_ERRORS) and same == tried


def buckets(root, words):
    """Each build has an empty cache."""
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    data = ["--data", root / "embedder/data.txt", f"data.tokenizer={root / 'embedder/tokenizer.json'}"]
    seconds = []
    for sizes in (
        f"+shapes.sequence_length={BUCKETS[-1]}",
        f"+buckets.sequence_length={list(BUCKETS)}".replace(" ", ""),
    ):
        shutil.rmtree(WORK / "cache", ignore_errors=True)
        job, taken = build(model, "minilm", "+shapes.batch_size=1", sizes, *data, f"cache.dir={WORK / 'cache'}", *words)
        seconds.append(taken)
    ratio = seconds[1] / seconds[0]
    partitions = [each["analysis"][0]["partitions"] for each in job["by_component"].values()]
    print(f"MiniLM in buckets: {ratio:.2f} of the largest's {seconds[0]:.0f} s; partitions {partitions}")
    return ratio <= 2 and partitions == [1] * len(BUCKETS)


def vocoder(root, words):
    """By the command that `analyze` suggests. The phonemes are seeded, and the scales are the voice's own."""
    model = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    printed = subprocess.run(
        [sys.executable, "-m", "onnxfit", "analyze", model, "ep=qnn", "--json"], capture_output=True
    ).stdout
    fix = dict.fromkeys(
        word for cause in json.loads(printed)["jobs"][0]["analysis"][0]["causes"] for word in cause["fix"]
    )
    phonemes = np.random.default_rng(0).integers(3, 130, (8, 1, 60))
    np.savez(WORK / "phonemes.npz", input=phonemes, input_lengths=[[60]] * 8, scales=np.float32([[0.667, 1, 0.8]] * 8))
    job, seconds = build(model, "piper", *fix, "--data", WORK / "phonemes.npz", *words)
    simulator_session(job["components"]["after"])
    device = job["verification"]["device"]
    print(
        f"Piper, with {' '.join(fix)}: one partition, at {device['snr_db']:.1f} dB on the simulator, in {seconds:.0f} s"
    )
    return device["passed"]


ROWS = {
    **{
        name + suffix: partial(encoder_and_decoder, name, scheme)
        for name in SPECIAL_TOKENS
        for suffix, scheme in (("", "none"), ("_auto", "auto"))
    },
    "buckets": buckets,
    "vocoder": vocoder,
}

if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    root, *arguments = sys.argv[1:]
    names = [each for each in arguments if each in ROWS]
    met = [ROWS[name](Path(root), [each for each in arguments if each not in ROWS]) for name in names or ROWS]
    sys.exit(int(not all(met)))
