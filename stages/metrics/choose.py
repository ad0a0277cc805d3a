"""A metric for each output, by how the graph makes it and by the float model's values."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from onnxfit.cache.blobs import Blob

from ..errors import BadInput
from ..model import graphs
from ..model.constants import Array
from ..runtime.values import Sample
from ..samples.accuracy import dequantized, is_float
from ..samples.parts import quiet_part
from ..samples.records import Samples
from ..samples.running import stored
from ..workspace import Workspace
from . import boxes, classes, embedding, variation
from .origins import Origin, origin_of
from .records import Metric
from .tally import rows_of

ROOM = 128 << 20
"""Bytes. The samples that are looked at fill no more."""
MOST_ROWS = 2048
CLASS_WORDS = {"logit", "logits", "prob", "probs", "probability", "probabilities", "class", "classes"}
EMBEDDING_WORDS = {"embed", "embeds", "embedding", "embeddings", "hidden", "pooler", "pooled"}
CACHE_WORDS = {"present", "past", "cache"}
FEWEST_TOKENS = 200
"""With so many classes at each place of a sequence of integers, they are a vocabulary."""
FEWEST_FEATURES = 32
CLEAR_WINNER = 1.4
"""A classifier's highest logit stands out so many times as far as the highest of as many normal values would."""
IDLE = 0.05


@dataclass(frozen=True)
class Output:
    name: str
    origin: Origin
    values: list[Array]
    feeds: list[Sample]
    is_seeded: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values[0].shape)

    def rows(self, axis: int = -1) -> Array:
        """Some of them, from all samples."""
        each_sample = [rows_of(each, axis, feed) for each, feed in zip(self.values, self.feeds, strict=True)]
        step = sum(map(len, each_sample)) // MOST_ROWS + 1
        return np.concatenate([rows[::step] for rows in each_sample if rows.shape[1] == each_sample[0].shape[1]])


def choose(
    workspace: Workspace, structure: Blob, feeds: Samples, expected: Samples, named: str, by_parts: bool = False
) -> tuple[Metric, ...]:
    """`named` is "auto", a metric's name, or a colon and the name of the user's function.

    With `by_parts`, the metric `snr` also judges an output's quiet part, which one scale for all can wipe out.
    """
    if not expected.samples:
        return ()
    count = max(1, ROOM // max(workspace.blobs.path(expected.samples[0]).stat().st_size, 1))
    results = [dequantized(each, expected.zero_points) for each in stored(workspace, expected.samples[:count])]
    masks = [_masks_and_tokens(each) for each in stored(workspace, feeds.samples[:count])]
    outputs = [
        Output(name, origin_of(value), [each[name] for each in results], masks, feeds.is_seeded)
        for name, value in {str(each.name): each for each in graphs.read(workspace, structure).graph.outputs}.items()
    ]
    if named.startswith(":"):
        return (Metric("custom", tuple(each.name for each in outputs), "verify.metric names it", function=named[1:]),)

    floats = [each for each in outputs if all(map(_is_array_of_floats, each.values))]
    others = [_for_other_types(each) for each in outputs if not any(each is output for output in floats)]
    if named == "snr":
        return (*(metric for each in floats for metric in _worst_sample(each, by_parts)), *others)
    chosen = _automatic(floats)
    if named != "auto" and not any(each.kind == named for each in chosen):
        chosen = _with_named(chosen, floats, named)
    return (*chosen, *others)


def _masks_and_tokens(feed: Sample) -> Sample:
    arrays = {name: value for name, value in feed.items() if isinstance(value, np.ndarray)}
    return {name: value.copy() for name, value in arrays.items() if value.ndim == 2 and value.size < ROOM >> 10}


def _is_array_of_floats(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size > 0


def _for_other_types(output: Output) -> Metric:
    if any(map(is_float, output.values)):
        return Metric("worst sample", (output.name,), "it is a sequence or a map, or at times empty")
    return Metric("agreement", (output.name,), "it has no floats")


def _worst_sample(output: Output, by_parts: bool) -> Iterator[Metric]:
    whole = Metric("worst sample", (output.name,), "the settings ask for it")
    yield whole
    is_fixed = all(each.shape == output.shape for each in output.values)
    for axis, columns in dict.fromkeys(filter(None, map(quiet_part, output.values))) if by_parts and is_fixed else ():
        yield replace(whole, why="these columns are far smaller than the others", axis=axis, columns=tuple(columns))


def _automatic(outputs: list[Output]) -> list[Metric]:
    detection = _as_detections(outputs)
    chosen = [detection] if detection else []
    for output in outputs:
        if not (detection and output.name in detection.outputs):
            metric = _as_idle(output) or _as_classes(output) or _as_score(output) or _as_embedding(output)
            why = "it is none of the known kinds, so what varies in it is measured"
            chosen += [metric] if metric else variation.metrics_for(output.name, output.values, output.is_seeded, why)
    if any(each.kind == "tokens" for each in chosen):
        caches = [each for each in outputs if each.origin.words & CACHE_WORDS]
        chosen = [each for each in chosen if not any(each.outputs == (cache.name,) for cache in caches)]
        chosen += map(_cache, caches)
    return chosen


def _with_named(chosen: list[Metric], outputs: list[Output], kind: str) -> list[Metric]:
    """It takes the place of what was chosen for the first output that it can be asked of."""
    metric = next(filter(None, (NAMED[kind](each, "verify.metric names it") for each in outputs)), None)
    if metric is None:
        lack = "boxes in a known layout with an object in these samples" if kind == "detection" else "a row of floats"
        raise BadInput(f"verify.metric={kind}: no output has {lack}")
    return [metric, *(each for each in chosen if metric.outputs[0] not in each.outputs)]


def _as_detections(outputs: list[Output]) -> Metric | None:
    """Where no sample shows an object, there is nothing to match."""
    alone = [(each,) for each in outputs if each.origin.op_type == "Concat"]
    for group in (*alone, *itertools.permutations([each for each in outputs if len(each.shape) == 3][:8], 2)):
        samples = list(zip(*(each.values for each in group), strict=True))
        layouts = [boxes.layout_of(*each) if len(each) == 1 else boxes.layout_of_pair(*each) for each in samples]
        layout = max(layouts, key=layouts.count)
        if layout and all(layouts) and any(len(b.scores) for each in samples for b in boxes.boxes_in(each, layout)):
            names = tuple(each.name for each in group)
            return Metric("detection", names, f"they are boxes and scores, laid out as {layout}", layout=layout)
    return None


def _as_idle(output: Output) -> Metric | None:
    is_quiet = all(np.abs(each).max() < IDLE for each in output.values)
    if output.is_seeded and is_quiet and output.origin.op_type in ("Sigmoid", "HardSigmoid"):
        return Metric("idle", (output.name,), "seeded inputs leave it near 0, so it need only stay there")
    return None


def _as_classes(output: Output) -> Metric | None:
    origin, axis = output.origin, _class_axis(output)
    if not output.shape or output.shape[axis] < 2 or origin.op_type in ("Sigmoid", "HardSigmoid"):
        return None
    has_tokens = any(each.dtype.kind == "i" and each.shape == output.shape[:2] for each in output.feeds[0].values())
    is_vocabulary = has_tokens and len(output.shape) == 3 and output.shape[2] >= FEWEST_TOKENS
    if origin.softmax_axis is not None and not (
        len(output.shape) == 4 and output.shape[2] == output.shape[3] and axis == -1
    ):
        why = f"it is the result of a {origin.op_type}"
    elif origin.words & CLASS_WORDS and origin.layer != "norm":
        why = "its name says so"
    elif origin.layer in ("linear", "convolution") and _has_clear_winners(output.rows(axis)):
        why = "a last layer makes it, and one value of each row stands out"
    else:
        return None
    return _classes(output, "tokens" if is_vocabulary and axis == -1 else "classes", why)


def _class_axis(output: Output) -> int:
    axis, shape = output.origin.softmax_axis, output.shape
    if axis is None:
        axis = 1 if len(shape) > 2 and (output.origin.layer == "convolution" or len(shape) > 3) else -1
    return axis if 0 <= axis < len(shape) - 1 or -len(shape) <= axis < -1 else -1


def _has_clear_winners(rows: Array) -> bool:
    if rows.shape[1] < FEWEST_FEATURES or not np.isfinite(rows).all():
        return False
    centred = rows - np.median(rows, axis=1, keepdims=True)
    by_chance = np.sqrt(2 * np.log(rows.shape[1])) * rows.std(1, dtype=np.float64) * 0.87
    is_one_sided = np.median(centred.max(1) + centred.min(1) * CLEAR_WINNER) > 0
    has_several_winners = len(rows) < 4 or np.bincount(rows.argmax(1)).max() < 0.9 * len(rows)
    return bool(np.median(centred.max(1) - CLEAR_WINNER * by_chance) > 0 and is_one_sided and has_several_winners)


def _classes(output: Output, kind: str, why: str) -> Metric | None:
    axis = _class_axis(output)
    if not output.shape or output.shape[axis] < 2:
        return None
    rows = output.rows(axis)
    are_shares = rows.min() >= 0 and np.allclose(rows.sum(1, dtype=np.float64), 1, atol=0.05)
    layout = "probabilities" if are_shares or output.origin.op_type == "Softmax" else "logits"
    temperature = classes.temperature_for(classes.logits_of(rows, layout), kind)
    if output.is_seeded:  # A model is unsure of noise, and says nothing by that.
        temperature = max(temperature, 1 / 4)
    has_places = kind == "classes" and len(output.shape) > 2 and len(rows) > len(output.values)
    background = classes.background_of(rows) if has_places and not output.is_seeded else None
    if background is not None:
        why += f", and class {background} is taken for the background"
    return Metric(kind, (output.name,), why, axis, layout=layout, spread=temperature, background=background)


def _as_score(output: Output) -> Metric | None:
    is_one_for_each = len(output.shape) <= 2 and output.shape[1:] in ((), (1,)) and output.shape[:1] in ((), (1,))
    is_column = len(output.shape) == 2 and output.shape[1] == 1
    if output.is_seeded or not (is_one_for_each or is_column) or sum(each.size for each in output.values) < 3:
        return None
    return _score(output, "it is one number for each sample")


def _score(output: Output, why: str) -> Metric:
    (whole, *_) = variation.metrics_for(output.name, [each.reshape(-1, 1) for each in output.values], False, why)
    scores = np.nan_to_num(np.concatenate([each.ravel() for each in output.values]).astype(np.float64))
    return replace(whole, kind="ranking", spread=float(scores.var()) or whole.spread)


def _as_embedding(output: Output) -> Metric | None:
    if len(output.shape) not in (2, 3) or output.shape[-1] < FEWEST_FEATURES:
        return None
    if output.origin.layer == "norm":
        return _embedding(output, "it is the result of a norm")
    return _embedding(output, "its name says so") if output.origin.words & EMBEDDING_WORDS else None


def _embedding(output: Output, why: str) -> Metric:
    distance = 1.0 if output.is_seeded else embedding.usual_distance(np.nan_to_num(output.rows()))
    return Metric("embedding", (output.name,), why, spread=distance)


def _cache(output: Output) -> Metric:
    (whole, *_) = variation.metrics_for(output.name, output.values, True, "it counts through the tokens that follow")
    return replace(whole, kind="cache")


NAMED: dict[str, Callable[[Output, str], Metric | None]] = {
    "classes": lambda output, why: _classes(output, "classes", why),
    "tokens": lambda output, why: _classes(output, "tokens", why),
    "embedding": lambda output, why: _embedding(output, why) if output.shape and output.shape[-1] > 1 else None,
    "ranking": _score,
    "detection": lambda output, why: None,
}
"""Each gives None for an output that it cannot be asked of. Boxes are only ever recognised."""
