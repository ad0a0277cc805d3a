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
    """One model. Whether its shapes are fixed or not, it is given a cache that holds only what is in use."""

    def __init__(self, model: str, weights: str, names: Names, is_fixed: bool = True) -> None:
        config = {"session.intra_op.allow_spinning": "0"}
        self._session = open_session(model, weights, "disable", CPU, config, enable_cpu_mem_arena=False)
        self._inputs, self._names = {each.name: each for each in self._session.get_inputs()}, names
        self.tokens = self._inputs[names["tokens"]].shape[1] if is_fixed else 0
        self._length = self._inputs[names["mask"]].shape[1] if is_fixed else 0
        self.feed = Sample()
        """The last one."""

    def empty(self) -> Sample:
        return {past["name"]: np.zeros(past["shape"]) for past in self._names["pasts"]}

    def step(self, tokens: Sequence[int], cache: Sample) -> tuple[Any, Sample]:
        """The logits after the last token, and the cache with them in it."""
        names, pasts, count = self._names, self._names["pasts"], len(tokens)
        used = cache[pasts[0]["name"]].shape[pasts[0]["axis"]]
        width, slots = self.tokens or count, self._length - self.tokens if self.tokens else used
        feed = {past["name"]: _filled(cache[past["name"]], slots, past["axis"]) for past in pasts}
        feed[names["tokens"]] = _filled([tokens], width, 1)
        feed[names["positions"]] = _filled([range(used, used + count)], width, 1)
        feed[names["mask"]] = np.hstack(
            [_filled(np.ones((1, n)), room, 1) for n, room in ((used, slots), (count, width))]
        )
        self.feed = {name: feed[name].astype(_type(each.type)) for name, each in self._inputs.items()}
        logits, *presents = self._session.run([names["logits"], *(past["present"] for past in pasts)], self.feed)
        for place, past in enumerate(pasts if self.tokens else ()):
            old, new = (
                each.take(range(n), past["axis"])
                for each, n in ((self.feed[past["name"]], used), (presents[place], count))
            )
            presents[place] = np.concatenate([old, new], past["axis"])
        return logits[0, min(count, logits.shape[1]) - 1], {
            past["name"]: p for past, p in zip(pasts, presents, strict=True)
        }

    def chunks(self, prompt: Sequence[int]) -> list[Sequence[int]]:
        """The short one comes first, so that the past never holds more than it can."""
        width = self.tokens or len(prompt)
        return [prompt[max(end - width, 0) : end] for end in reversed(range(len(prompt), 0, -width))]


def growing(
    models: Sequence[str], weights: str, names: Names, folder: str, prompts: Sequence[Sequence[int]], counts: list[int]
) -> Files:
    original, files = Stepper(models[0], weights, names, is_fixed=False), list[str]()
    for prompt, count in zip(prompts, counts, strict=True):
        rows, cache = list[Any](), original.empty()
        for _ in range(count):
            row, cache = original.step([int(rows[-1].argmax())] if rows else prompt, cache)
            rows.append(row.copy())
        files.append(_saved({"logits": np.stack(rows)}, folder, f"logits{len(files)}"))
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
    (prefill, decode), files = (Stepper(each, weights, names) for each in models), list[str]()
    for prompt, tokens in zip(prompts, chosen, strict=True):
        cache = prefill.empty()
        for chunk in prefill.chunks(prompt):
            row, cache = prefill.step(chunk, cache)
        rows = [row]
        for token in tokens[:-1]:
            row, cache = decode.step([token], cache)
            rows.append(row)
        files.append(_saved({"logits": np.stack(rows)}, folder, f"logits{len(files)}"))
    return {"logits": files}


def record(
    models: Sequence[str], weights: str, names: Names, folder: str, prompts: Sequence[Sequence[int]], counts: list[int]
) -> Files:
    """The feeds of each prefill step and of each prompt's last decode step, and of a first token on its own."""
    (prefill, decode), files = (Stepper(each, weights, names) for each in models), Files(prefill=[], decode=[])

    def keep(kind: str, stepper: Stepper) -> None:
        files[kind].append(_saved(stepper.feed, folder, f"{kind}{len(files[kind])}"))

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


def _filled(values: Any, size: int, axis: int) -> Any:
    """With zeros at the end."""
    array = np.asarray(values)
    return np.pad(array, [(0, size - own if at == axis else 0) for at, own in enumerate(array.shape)])


def _type(spelled: str) -> str:
    element = spelled.removeprefix("tensor(").removesuffix(")")
    return "float32" if element == "float" else element


def _saved(sample: Sample, folder: str, name: str) -> str:
    (path := Path(folder, name)).write_bytes(encode(sample))
    return str(path)
