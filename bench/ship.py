"""Decoders as two fixed models on QNN's simulator, and the time that a compiled context saves.

    python bench/ship.py decoder MODEL [key=value ...]
    python bench/ship.py context MODEL [key=value ...]

Each exporter of decoders needs an environment of its own:

    optimum-cli export onnx -m HuggingFaceTB/SmolLM2-135M-Instruct --task text-generation-with-past smol_optimum
    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -p fp32 -e cpu -o smol_genai
"""

import runpy
import sys
from itertools import islice
from pathlib import Path
from typing import Any

import onnxruntime as ort
from tokenizers import Tokenizer

from onnxfit import build

ROOT = Path(__file__).parent.parent
PROMPT = "The capital of France is"


def decoder(model: Path, overrides: list[str]) -> None:
    out = ROOT / "build/ship" / f"{model.parent.name}.onnx"
    report = build(model, out, ep="qnn", overrides=["decoder.cache_length=256", *overrides])
    found, weights = report.decoder, sum(file.stat().st_size for file in model.parent.glob(f"{model.name}*"))
    assert found and found.generation and found.prefill and found.decode
    for step in found.steps:
        print(
            f"{step.name}: {step.partitions} partition(s), passed: {step.lint.passed}, {step.bytes / weights:.2f} of "
            f"the size; on the simulator {step.device_snr_db} dB, next tokens {step.device_next_tokens}"
        )
    print(found.generation)
    loaded: Any = Tokenizer.from_file(str(model.with_name("tokenizer.json")))
    tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded
    generate = runpy.run_path(str(ROOT / "examples/generate.py"))["generate"]
    sessions = map(ort.InferenceSession, (found.prefill, found.decode))
    print(repr(PROMPT + tokenizer.decode([*islice(generate(*sessions, tokenizer.encode(PROMPT).ids), 32)])))


def context(model: Path, overrides: list[str]) -> None:
    found = build(model, ROOT / "build/ship" / model.name, ep="qnn", context=True, overrides=overrides).context
    assert found and found.open_seconds and found.plain_open_seconds
    print(found, f"It opens {found.plain_open_seconds / found.open_seconds:.1f} times as fast.", sep="\n")


if __name__ == "__main__":
    {"decoder": decoder, "context": context}[sys.argv[1]](Path(sys.argv[2]), sys.argv[3:])
