"""Generate text with the two models that `decoder.cache_length` builds, in plain ONNX Runtime.

    python generate.py out.prefill.onnx out.decode.onnx tokenizer.json "The capital of France is"

It runs on the CPU. For the device, open the two sessions as the end of the build's report shows.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime as ort

TYPES = {"tensor(float)": "float32"} | {f"tensor({name})": name for name in ("float16", "uint8", "int64", "int32")}


def generate(
    prefill: ort.InferenceSession,
    decode: ort.InferenceSession,
    prompt: Sequence[int],
    given: Mapping[str, Any] | None = None,
) -> Iterator[int]:
    """The greedy tokens, until the cache is full. `given` has the inputs that are the same in every step."""
    given = given or {}
    shapes = {each.name: each.shape for each in prefill.get_inputs()}
    width, length = shapes["input_ids"][1], shapes["attention_mask"][1]
    # One buffer for each past, of shape [1, heads, length, size]. Its first `used` slots are filled.
    cache = {
        each.name: np.zeros([*each.shape[:2], length, each.shape[3]], TYPES[each.type])
        for each in decode.get_inputs()
        if each.name.startswith("past_key_values") and each.name not in given
    }
    presents, used = [name.replace("past_key_values", "present") for name in cache], 0

    def step(session: ort.InferenceSession, size: int, tokens: Sequence[int]) -> int:
        nonlocal used
        count, slots = len(tokens), length - size
        feed: dict[str, Any] = {**given, **{name: buffer[:, :, :slots] for name, buffer in cache.items()}}
        feed["input_ids"] = [[*tokens, *[0] * (size - count)]]
        feed["position_ids"] = [[*range(used, used + count), *[0] * (size - count)]]
        feed["attention_mask"] = [[*(np.arange(slots) < used), *(np.arange(size) < count)]]
        typed = {each.name: np.asarray(feed[each.name], TYPES[each.type]) for each in session.get_inputs()}
        logits, *entries = session.run(["logits", *presents], typed)
        for buffer, new in zip(cache.values(), entries, strict=True):
            buffer[:, :, used : used + count] = new[:, :, :count]
        used += count
        return int(logits[0, count - 1].argmax())

    if not 0 < len(prompt) <= length:
        raise ValueError(f"a prompt has 1 to {length} tokens")
    for end in reversed(range(len(prompt), 0, -width)):  # The short step comes first, so that the last has room.
        token = step(prefill, width, prompt[max(end - width, 0) : end])
    yield token
    while used < length:
        yield (token := step(decode, 1, [token]))


if __name__ == "__main__":
    from itertools import islice

    from tokenizers import Tokenizer

    *models, vocabulary, text = sys.argv[1:]
    loaded: Any = Tokenizer.from_file(vocabulary)
    tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded  # tokenizers 1.0 has that step.
    first, second = map(ort.InferenceSession, models)
    print(text + tokenizer.decode([*islice(generate(first, second, tokenizer.encode(text).ids), 32)]))
