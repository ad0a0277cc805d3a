"""The prompts on which a decoder is tried: the user's, or else seeded tokens."""

import itertools

import numpy as np

from ..errors import BadInput
from ..samples.records import Samples
from ..samples.running import stored
from ..samples.spreading import spread
from ..workspace import Workspace
from .records import Interface, Prompts

MOST = 16
"""Each step of each is stored with its whole cache."""


def prompts(
    workspace: Workspace, interface: Interface, given: Samples, prefill: int, length: int, seed: int
) -> Prompts:
    """The long one is the others in a row. It leaves room in the cache, so that something can be generated."""
    long, short = min(prefill * 3 // 2 + 1, (prefill + length + 1) // 2), max(prefill // 2, 1)
    chosen_samples = given.picked(spread(len(given.samples), MOST)).samples
    lines = [each[interface.tokens].ravel().tolist() for each in stored(workspace, chosen_samples)]
    if not given.samples:
        lines = [np.random.default_rng(seed).integers(interface.vocabulary, size=long).tolist()]
    for token in (token for line in lines for token in line if not 0 <= token < interface.vocabulary):
        raise BadInput(f"the data has the token {token}, and the model knows only {interface.vocabulary:,}")
    if not all(lines):
        raise BadInput("a prompt in the data has no tokens")
    joined = itertools.islice(itertools.cycle(itertools.chain(*reversed(lines))), long)
    chosen = (lines[0][:short], joined, *(line[: max(long, length - prefill)] for line in lines[1:]))
    notes = [f"A decoder is run on {MOST} prompts of the data at most."] if len(given.samples) > MOST else []
    return Prompts(tuple(map(tuple, chosen)), length, not given.samples, tuple(notes))
