"""What the child process does with a decoder. `names` is its `Interface`, and each function returns files by kind."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .sessions import CPU, open_session
from .values import Sample, encode

Names = Mapping[str, Any]
Files = dict[str, list[str]]


class Stepper:
    """Runs a decoder step by step. Whether its shapes are fixed or not, it is given only the used part of the cache."""

    def __init__(self, model: str, weights: str, names: Names, is_fixed: bool = True) -> None:
        config = {"session.intra_op.allow_spinning": "0"}
        self._session = open_session(model, weights, "disable", CPU, config, enable_cpu_mem_arena=False)
        self._inputs = {each.name: each for each in self._session.get_inputs()}
        self._names = names
        self.tokens = self._inputs[names["tokens"]].shape[1] if is_fixed else 0
        self._length = self._inputs[names["mask"]].shape[1] if is_fixed else 0
        self.feed = Sample()
        """The inputs of the last step."""

    def empty(self) -> Sample:
        return {past["name"]: np.zeros(past["shape"]) for past in self._names["pasts"]}

    def step(self, tokens: Sequence[int], cache: Sample) -> tuple[Any, Sample]:
        """The logits after the last token, and the cache with them in it."""
        names = self._names
        pasts = names["pasts"]
        count = len(tokens)
        used = cache[pasts[0]["name"]].shape[pasts[0]["axis"]]
        width = self.tokens or count
        slots = self._length - self.tokens if self.tokens else used
        feed = {past["name"]: _pad_with_zeros(cache[past["name"]], slots, past["axis"]) for past in pasts}
        feed[names["tokens"]] = _pad_with_zeros([tokens], width, 1)
        feed[names["positions"]] = _pad_with_zeros([range(used, used + count)], width, 1)
        past_mask = _pad_with_zeros(np.ones((1, used)), slots, 1)
        token_mask = _pad_with_zeros(np.ones((1, count)), width, 1)
        feed[names["mask"]] = np.hstack([past_mask, token_mask])
        self.feed = {name: feed[name].astype(_numpy_type(each.type)) for name, each in self._inputs.items()}
        logits, *presents = self._session.run([names["logits"], *(past["present"] for past in pasts)], self.feed)
        if self.tokens:
            for place, past in enumerate(pasts):
                old = self.feed[past["name"]].take(range(used), past["axis"])
                new = presents[place].take(range(count), past["axis"])
                presents[place] = np.concatenate([old, new], past["axis"])
        grown = {past["name"]: present for past, present in zip(pasts, presents, strict=True)}
        return logits[0, min(count, logits.shape[1]) - 1], grown

    def chunks(self, prompt: Sequence[int]) -> list[Sequence[int]]:
        """Split a prompt into steps. The short one comes first, so that the past never holds more than it can."""
        width = self.tokens or len(prompt)
        return [prompt[max(end - width, 0) : end] for end in reversed(range(len(prompt), 0, -width))]


def growing(
    models: Sequence[str], weights: str, names: Names, folder: str, prompts: Sequence[Sequence[int]], counts: list[int]
) -> Files:
    original = Stepper(models[0], weights, names, is_fixed=False)
    files: list[str] = []
    for prompt, count in zip(prompts, counts, strict=True):
        rows: list[Any] = []
        cache = original.empty()
        for _ in range(count):
            row, cache = original.step([int(rows[-1].argmax())] if rows else prompt, cache)
            rows.append(row.copy())
        files.append(_save_sample({"logits": np.stack(rows)}, folder, f"logits{len(files)}"))
    return {"logits": files}


def follow(
    models: Sequence[str],
    weights: str,
    names: Names,
    folder: str,
    prompts: Sequence[Sequence[int]],
    chosen: list[list[int]],
) -> Files:
    """The logits before each of the `chosen` tokens."""
    prefill, decode = (Stepper(model, weights, names) for model in models)
    files: list[str] = []
    for prompt, tokens in zip(prompts, chosen, strict=True):
        cache = prefill.empty()
        for chunk in prefill.chunks(prompt):
            row, cache = prefill.step(chunk, cache)
        rows = [row]
        for token in tokens[:-1]:
            row, cache = decode.step([token], cache)
            rows.append(row)
        files.append(_save_sample({"logits": np.stack(rows)}, folder, f"logits{len(files)}"))
    return {"logits": files}


def record(
    models: Sequence[str], weights: str, names: Names, folder: str, prompts: Sequence[Sequence[int]], counts: list[int]
) -> Files:
    """The feeds of each prefill step and of each prompt's last decode step, and of a first token on its own."""
    prefill, decode = (Stepper(model, weights, names) for model in models)
    files = Files(prefill=[], decode=[])

    def keep(kind: str, stepper: Stepper) -> None:
        files[kind].append(_save_sample(stepper.feed, folder, f"{kind}{len(files[kind])}"))

    for prompt, count in zip(prompts, counts, strict=True):
        cache = prefill.empty()
        for chunk in prefill.chunks(prompt):
            row, cache = prefill.step(chunk, cache)
            keep("prefill", prefill)
        for _ in range(count - 1):
            row, cache = decode.step([int(row.argmax())], cache)
        if count > 1:
            keep("decode", decode)
    decode.step(prompts[0][:1], decode.empty())  # Its activations are far larger than any other's.
    keep("decode", decode)
    return files


def _pad_with_zeros(values: Any, size: int, axis: int) -> Any:
    """Pad the end of `axis` up to `size`."""
    array = np.asarray(values)
    return np.pad(array, [(0, size - length if at == axis else 0) for at, length in enumerate(array.shape)])


def _numpy_type(spelled: str) -> str:
    element = spelled.removeprefix("tensor(").removesuffix(")")
    return "float32" if element == "float" else element


def _save_sample(sample: Sample, folder: str, name: str) -> str:
    path = Path(folder, name)
    path.write_bytes(encode(sample))
    return str(path)
