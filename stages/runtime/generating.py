"""What the child process does with a decoder, and with its encoder if it has one.

`setup` has the arguments of a `Generator`. A prompt is its tokens, and the file of the tensors that go with them.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .sessions import CPU, open_session, outputs_by_name
from .values import Sample, decode, encode

Setup = Mapping[str, Any]
Prompt = tuple[list[int], str]
Files = dict[str, list[str]]


class Generator:
    """Runs a decoder step by step. Whether its shapes are fixed or not, it keeps only the used part of the cache.

    `models` has a `prefill` and a `decode` model, and may have an `encoder` and a model for the `first` step. `names`
    is their `Interface`. With a `length` their shapes are fixed, and a prompt is read `width` tokens at a time.
    """

    def __init__(
        self,
        models: Mapping[str, str],
        weights: str,
        names: Mapping[str, Any],
        width: int,
        length: int | None,
        embeddings: str | None,
        level: str = "disable",
    ) -> None:
        # At the basic level, weights are then dequantized once, and no QDQ group is fused.
        config = {"session.intra_op.allow_spinning": "0", "session.disable_quant_qdq": "1"}
        opened = {
            path: open_session(path, weights, level, CPU, config, enable_cpu_mem_arena=False)
            for path in set(models.values())
        }
        self._sessions = {role: opened[path] for role, path in models.items()}
        self._names, self._width, self._length = names, width, length
        self._embeddings = _load(embeddings)["rows"] if embeddings else None
        self._given, self._cache, self._used = Sample(), Sample(), 0
        self.feed = Sample()
        """The inputs of the last step."""

    def begin(self, given: str) -> None:
        self._given = _load(given)
        if encoder := self._sessions.get("encoder"):
            self._given |= outputs_by_name(encoder, self._given)
        self.clear()

    def clear(self) -> None:
        self._cache = {past["name"]: np.zeros(past["shape"]) for past in self._names["pasts"]}
        self._used = 0

    def steps_over(self, prompt: Sequence[int]) -> Iterator[Any]:
        """The logits after each step. The short one comes first, so that the past never holds more than it can."""
        for end in reversed(range(len(prompt), 0, -self._width)):
            role = "first" if "first" in self._sessions and not self._used else "prefill"
            yield self._step(role, prompt[max(end - self._width, 0) : end])

    def read(self, prompt: Sequence[int]) -> Any:
        """The logits after its last token."""
        *_, logits = self.steps_over(prompt)
        return logits

    def append(self, token: int) -> Any:
        return self._step("decode", [token])

    def _step(self, role: str, tokens: Sequence[int]) -> Any:
        session, names, count = self._sessions[role], self._names, len(tokens)
        width = self._width if self._length and role == "prefill" else count
        known = self._inputs_for(tokens, width, self._length - width if self._length else self._used)
        self.feed = {each.name: self._fitted(known, each) for each in session.get_inputs()}
        results = outputs_by_name(session, self.feed)
        if role == "first":
            self._given |= results
        for past in names["pasts"]:
            entries, axis = results[past["present"]], past["axis"]
            if self._length:
                old = self._cache[past["name"]].astype(entries.dtype, copy=False)
                entries = np.concatenate([old, entries.take(range(count), axis)], axis)
            self._cache[past["name"]] = entries
        self._used += count
        logits = results[names["logits"]]
        return logits[0, min(count, logits.shape[1]) - 1].copy()

    def _inputs_for(self, tokens: Sequence[int], width: int, slots: int) -> Sample:
        names, places = self._names, np.arange(self._used, self._used + len(tokens))
        rows = tokens if self._embeddings is None else self._embeddings.take(tokens, 0, mode="wrap")
        return {
            **{
                past["name"]: _pad_with_zeros(self._cache[past["name"]], slots, past["axis"]) for past in names["pasts"]
            },
            names["tokens"]: _pad_with_zeros([rows], width, 1),
            names["positions"]: _pad_with_zeros([places], width, 1),
            names["mask"]: np.array([[*(np.arange(slots) < self._used), *(np.arange(width) < len(tokens))]]),
            "cache_position": places,
        }

    def _fitted(self, known: Sample, wanted: Any) -> Any:
        """One input, in its own type."""
        name = wanted.name
        if name == self._names["positions"] and len(wanted.shape) == 3:  # The axes of an image advance more slowly.
            array = np.stack([known[name] // (axis + 1) for axis in range(wanted.shape[0])])
        elif name in known:
            array = known[name]
        else:
            array = self._given[name if name in self._given else self._names["sources"][name]]
        return array.astype(_numpy_type(wanted.type), copy=False)


def greedy(setup: Setup, folder: str, prompts: Sequence[Prompt], counts: list[int]) -> Files:
    """The logits from which each token is chosen."""
    generator = Generator(**setup)
    files: list[str] = []
    for (tokens, given), count in zip(prompts, counts, strict=True):
        generator.begin(given)
        rows = [generator.read(tokens)]
        while len(rows) < count:
            rows.append(generator.append(int(rows[-1].argmax())))
        files.append(_save({"logits": np.stack(rows)}, folder, f"logits{len(files)}"))
    return {"logits": files}


def follow(setup: Setup, folder: str, prompts: Sequence[Prompt], chosen: list[list[int]]) -> Files:
    """The logits before each of the `chosen` tokens."""
    generator = Generator(**setup)
    files: list[str] = []
    for (tokens, given), following in zip(prompts, chosen, strict=True):
        generator.begin(given)
        rows = [generator.read(tokens), *map(generator.append, following[:-1])]
        files.append(_save({"logits": np.stack(rows)}, folder, f"logits{len(files)}"))
    return {"logits": files}


def record(setup: Setup, folder: str, prompts: Sequence[Prompt], counts: list[int], kept: list[list[int]]) -> Files:
    """The feeds of each prompt's `kept` prefill steps and of its last decode step, and of a first token on its own."""
    generator = Generator(**setup)
    files = Files(prefill=[], decode=[])

    def keep(kind: str) -> None:
        files[kind].append(_save(generator.feed, folder, f"{kind}{len(files[kind])}"))

    for (tokens, given), count, steps in zip(prompts, counts, kept, strict=True):
        generator.begin(given)
        for number, logits in enumerate(generator.steps_over(tokens)):
            row = logits
            if number in steps:
                keep("prefill")
        for _ in range(count - 1):
            row = generator.append(int(row.argmax()))
        if count > 1:
            keep("decode")
    generator.begin(prompts[0][1])
    generator.append(prompts[0][0][0])  # Its activations are far larger than any other's.
    keep("decode")
    return files


def texts(
    setup: Setup, prompts: Sequence[tuple[list[int | None], str]], ends: list[int], length: int
) -> list[tuple[list[int], list[int]]]:
    """Each prompt with its gaps filled by the model, and the greedy tokens until an end token or a full cache."""
    generator = Generator(**setup)
    results = []
    for wanted, given in prompts:
        generator.begin(given)
        start: list[int] = []
        for token in wanted:
            start.append(int(generator.read(start).argmax()) if token is None else token)
            generator.clear()
        tokens = [int(generator.read(start).argmax())]
        while tokens[-1] not in ends and len(start) + len(tokens) <= length:
            tokens.append(int(generator.append(tokens[-1]).argmax()))
        results.append((start, [token for token in tokens if token not in ends]))
    return results


def _pad_with_zeros(values: Any, size: int, axis: int) -> Any:
    """Pad the end of `axis` up to `size`."""
    array = np.asarray(values)
    return np.pad(array, [(0, size - length if at == axis else 0) for at, length in enumerate(array.shape)])


def _numpy_type(spelled: str) -> str:
    element = spelled.removeprefix("tensor(").removesuffix(")")
    return "float32" if element == "float" else element


def _load(path: str) -> Sample:
    return decode(Path(path).read_bytes())


def _save(sample: Sample, folder: str, name: str) -> str:
    path = Path(folder, name)
    path.write_bytes(encode(sample))
    return str(path)
