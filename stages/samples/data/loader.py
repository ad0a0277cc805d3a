"""Samples from a function of the user's. What it reads is not known, so it is called in every run."""

import itertools
import random
from collections.abc import Iterator, Mapping

import numpy as np

from onnxfit.cache.blobs import Blob

from ...errors import BadInput
from ...model import graphs
from ...model.records import File
from ...workspace import Workspace
from ..records import DataSettings, Samples
from ..users_code import function_in, running_users_code
from .arrays import check_names
from .fitting import one_sample
from .read import stored_examples
from .reading import Example, Reading

KEY = "data.loader"
MOST_DRAWN = 100
"""For each sample that is used. A loader may never end."""


def load(workspace: Workspace, structure: Blob, file: File, name: str, settings: DataSettings) -> Samples:
    reading = Reading(graphs.read(workspace, structure).graph, settings)
    limit, seeded = settings.limit, random.Random(0)
    kept: dict[int, tuple[int, Example]] = {}
    count = 0
    for count, given in enumerate(_drawn(file, name, limit * MOST_DRAWN), 1):
        slot = count - 1 if count <= limit else int(seeded.random() * count)  # Reservoir sampling.
        if slot < limit:
            kept[slot] = count, _example(given, f"sample {count} of the loader", reading)
    if count > limit:
        drawn = f"the first {count:,}" if count == limit * MOST_DRAWN else f"all {count:,}"
        reading.notes.append(f"{limit:,} samples are used, spread over {drawn} of the loader; data.limit sets that.")
    examples = [example for _, example in sorted(kept.values(), key=lambda each: each[0])]
    return stored_examples(workspace, examples, reading, f"{KEY}: {name}")


def _drawn(file: File, name: str, most: int) -> Iterator[object]:
    with running_users_code(KEY):
        samples = itertools.islice(function_in(file, name, KEY)(), most)
    while True:
        with running_users_code(KEY):
            drawn = list(itertools.islice(samples, 1))
        if not drawn:
            return
        yield drawn[0]


def _example(given: object, name: str, reading: Reading) -> Example:
    inputs, label = {str(value.name): value for value in reading.graph.inputs}, reading.settings.labels
    if not isinstance(given, Mapping) and len(reading.inputs) == 1 and not isinstance(given, tuple):
        given = {reading.inputs[0].name: given}
    if not isinstance(given, Mapping):
        raise BadInput(f"{KEY}: {name} is a {type(given).__name__}, and must be a dict of arrays by input")
    check_names(name, [str(key) for key in given if key != label or key in inputs], reading)
    if label and label not in given:
        raise BadInput(f"data.labels={label}: {name} has no such key")
    sample = {key: one_sample(name, array, inputs[key]) for key, array in given.items() if key in inputs}
    return Example(sample, name, np.ravel(given[label]).tolist() if label else ())
