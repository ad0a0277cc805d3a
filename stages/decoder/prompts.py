"""The prompts on which a decoder is tried: the user's, seeded ones, or what it generates from an encoder."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from ..errors import BadInput
from ..model import graphs
from ..model.constants import Array
from ..model.draft import dtype
from ..model.reading import rank, sizes
from ..patterns.decoders import is_named
from ..runtime.values import encode
from ..samples.records import Samples
from ..samples.running import numpy_type, stored
from ..samples.spreading import spread
from ..workspace import Workspace
from .records import Interface, Prompt, Prompts, Text

MOST = 16
"""Each step of each is stored with its whole cache."""
GENERATED = 32
"""How many tokens of each prompt are compared."""


def prompts(
    workspace: Workspace, interface: Interface, given: Samples, prefill: int, length: int, seed: int
) -> Prompts:
    """The first is shorter than the prefill. The second is longer, and is the others in a row."""
    long, short = min(prefill * 3 // 2 + 1, (prefill + length + 1) // 2), max(prefill // 2, 1)
    inputs = graphs.read(workspace, interface.prompt.graph).graph.inputs
    samples = list(stored(workspace, given.picked(spread(len(given.samples), MOST)).samples))
    if not samples:
        random = np.random.default_rng(seed)
        samples = [{str(value.name): _seeded(value, interface, length, random) for value in inputs}]
    rows = [sample.pop(interface.tokens)[0] for sample in samples]
    embeddings = None
    if rank(inputs[0]) == 3:
        embeddings = workspace.blobs.put(encode({"rows": np.concatenate(rows)}))
        rows = np.split(np.arange(sum(map(len, rows))), np.cumsum([len(each) for each in rows])[:-1])
    lines = [each.tolist() for each in rows]
    _validate(lines, None if embeddings else interface.vocabulary)

    others = [workspace.blobs.put(encode(sample)) for sample in samples]
    joined = list(itertools.chain(*reversed(lines)))
    usual = [Prompt(tuple(lines[0][:short]), others[0]), Prompt(_repeated(joined, long), others[0])]
    usual += [Prompt(tuple(lines[at][: max(long, length - prefill)]), others[at]) for at in range(1, len(lines))]
    notes = [f"A decoder is run on {MOST} prompts of the data at most."] if len(given.samples) > MOST else []
    filling = Prompt(_repeated(joined, _filling(prefill, length)), others[0])
    return Prompts(tuple(usual), filling, length, prefill, not given.samples, embeddings, tuple(notes))


def generated_prompts(
    workspace: Workspace, texts: tuple[Text, ...], prefill: int, length: int, is_seeded: bool
) -> Prompts:
    """For a decoder with an encoder: its start tokens once alone, and then each with most of its text."""
    chosen = [texts[place] for place in spread(len(texts), MOST)]
    usual = [Prompt(each.prompt.tokens + each.tokens[:-2], each.prompt.given) for each in chosen]
    longest = max(usual, key=lambda each: len(each.tokens))
    filling = Prompt(_repeated(longest.tokens, _filling(prefill, length)), longest.given)
    return Prompts((chosen[0].prompt, *usual), filling, length, prefill, is_seeded)


def _filling(prefill: int, length: int) -> int:
    """The length of a prompt after which the tokens that are compared reach the end of the cache."""
    return max(length + 1 - GENERATED, prefill)


def _repeated(tokens: Iterable[int], count: int) -> tuple[int, ...]:
    return tuple(itertools.islice(itertools.cycle(tokens), count))


def _seeded(value: ir.Value, interface: Interface, length: int, random: np.random.Generator) -> Array:
    shape = [size if isinstance(size, int) else length for size in sizes(value.shape) or ()]
    if is_named(value, "mask"):
        return np.ones(shape, numpy_type(dtype(value)))
    if dtype(value).is_integer():
        return random.integers(interface.vocabulary, size=shape)
    return random.standard_normal(shape).astype(numpy_type(dtype(value)))


def _validate(lines: Sequence[Sequence[int]], vocabulary: int | None) -> None:
    if not all(lines):
        raise BadInput("a prompt in the data has no tokens")
    for token in (token for line in lines for token in line if vocabulary and not 0 <= token < vocabulary):
        raise BadInput(f"the data has the token {token}, and the model knows only {vocabulary:,}")
