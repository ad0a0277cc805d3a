"""An input that is the same in every sample cannot be calibrated, so it is made to vary as it will in use.

A state is fed back from the output that continues it, and a mask that hides nothing is given some padding.
"""

import difflib
import re
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ..errors import BadInput
from ..model import graphs
from ..model.constants import Array
from ..model.records import Model
from ..runtime.children import Refused
from ..runtime.client import readable
from ..runtime.values import Sample, encode
from ..workspace import Workspace
from .records import Samples
from .roles import role_of
from .running import run, stored

STREAM = 16
"""So many samples in a row are taken for the chunks of one stream."""
PADDED = 3
"""One sample in so many gets padding."""
STATE_WORDS = re.compile("state|cache|hidden|past|mem|context|^[hc]_?(0|in)?$")


def with_varying_inputs(workspace: Workspace, model: Model, feeds: Samples) -> Samples:
    opened = graphs.read(workspace, model.graph)
    constants = _constant_inputs(workspace, feeds)
    inputs = {str(value.name): value for value in opened.graph.inputs if not value.is_initializer()}
    roles = {name: role_of(inputs[name], opened).kind for name in constants if name in inputs}
    masks = [name for name, role in roles.items() if role == "mask" and _hides_nothing(constants[name])]
    unexplained = [name for name, role in roles.items() if role not in ("mask", "position") and not _is_segments(name)]
    states = _continuations(workspace, opened, feeds, {name: constants[name] for name in unexplained})
    for name in (name for name in unexplained if name not in states):
        advice = f"give samples in which it varies, or make it a constant with +values.{name}=…"
        raise BadInput(f"the input {name!r} is the same in every sample, so it cannot be calibrated; {advice}")
    if masks:
        feeds = _with_padding(workspace, feeds, masks)
    return _with_states_fed_back(workspace, opened, feeds, states) if states else feeds


def _constant_inputs(workspace: Workspace, feeds: Samples) -> dict[str, Array]:
    samples = stored(workspace, feeds.samples)
    same = {name: value for name, value in next(samples).items() if isinstance(value, np.ndarray) and value.size}
    for sample in samples:
        same = {name: value for name, value in same.items() if np.array_equal(value, sample.get(name, ()))}
    return same


def _hides_nothing(mask: Array) -> bool:
    return mask.ndim > 1 and mask.size == len(mask) * mask.shape[-1] and mask.shape[-1] > 1 and bool((mask == 1).all())


def _is_segments(name: str) -> bool:
    """Single texts have one segment, and most models are only ever given those."""
    return "type" in name.lower() or "segment" in name.lower()


def _with_padding(workspace: Workspace, feeds: Samples, masks: list[str]) -> Samples:
    random, blobs = np.random.default_rng(0), list(feeds.samples)
    for place in range(0, len(blobs), PADDED):
        (sample,), share = stored(workspace, [blobs[place]]), random.uniform(0.1, 0.9)
        for name in masks:
            length = sample[name].shape[-1]
            sample[name] = (sample[name] * (np.arange(length) < max(share * length, 1))).astype(sample[name].dtype)
        blobs[place] = workspace.blobs.put(encode(sample))
    note = f"The data's {masks[0]!r} is 1 everywhere, so one sample in {PADDED} is given padding."
    return replace(feeds, samples=tuple(blobs), notes=(*feeds.notes, note))


def _continuations(workspace: Workspace, model: ir.Model, feeds: Samples, inputs: dict[str, Array]) -> dict[str, str]:
    """For each input that is a state, the output of its shape whose name is most like its own."""
    candidates = [name for name, value in inputs.items() if not value.any() or STATE_WORDS.search(name.lower())]
    if not candidates or len(model.graph.outputs) < 2:
        return {}
    (results,) = _run(workspace, model, list(stored(workspace, feeds.samples[:1])))
    pairs = [
        (difflib.SequenceMatcher(None, name.lower(), output.lower()).ratio(), place, name, output)
        for name in candidates
        for place, (output, value) in enumerate(results.items())
        if isinstance(value, np.ndarray) and (value.shape, value.dtype) == (inputs[name].shape, inputs[name].dtype)
    ]
    chosen: dict[str, str] = {}
    for *_, name, output in sorted(pairs, reverse=True):
        if name not in chosen and output not in chosen.values():
            chosen[name] = output
    return chosen


def _with_states_fed_back(workspace: Workspace, model: ir.Model, feeds: Samples, states: dict[str, str]) -> Samples:
    """The first sample of each stream keeps the state that the user gave. All streams take their next step together."""
    blobs = list(feeds.samples)
    for step in range(1, min(STREAM, len(blobs))):
        places = range(step, len(blobs), STREAM)
        results = _run(workspace, model, list(stored(workspace, [blobs[place - 1] for place in places])))
        for place, before in zip(places, results, strict=True):
            (sample,) = stored(workspace, [blobs[place]])
            blobs[place] = workspace.blobs.put(
                encode(sample | {name: before[output] for name, output in states.items()})
            )
    name, output = next(iter(states.items()))
    others = f", as are {len(states) - 1} more states" if len(states) > 1 else ""
    note = f"The data's {name!r} never changes, so it is fed back from the output {output!r}{others}."
    return replace(feeds, samples=tuple(blobs), notes=(*feeds.notes, note))


def _run(workspace: Workspace, model: ir.Model, samples: list[Sample]) -> list[Sample]:
    try:
        results = run(workspace, graphs.serialize(model), samples, "disable")
        if error := next((each for each in results if isinstance(each, str)), None):
            raise Refused(error)
    except Refused as refusal:
        raise BadInput(f"it cannot be calibrated: {readable(refusal)}") from None
    return [each for each in results if isinstance(each, dict)]
