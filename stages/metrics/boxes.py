"""Reading a detector's outputs as boxes, in the usual layouts.

detr     logits [batch, queries, classes + 1], the last for no object, and boxes [batch, queries, 4] by their centres
focal    the same with a Sigmoid for each class and none for no object, as RT-DETR has
yolov8   [batch, 4 + classes, anchors]
yolov5   [batch, anchors, 5 + classes], with an objectness
corners  [batch, rows, 6]: x1, y1, x2, y2, score and class
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..model.constants import Array

LEAST_SCORE = 0.25
MOST_BOXES = 300
SUPPRESSED_IOU = 0.6
FEWEST_ANCHORS = 64
SLACK = 1e-3


class Boxes(NamedTuple):
    """Those of one image, with the highest score first."""

    corners: Array
    scores: Array
    classes: Array


def layout_of_pair(logits: Array, boxes: Array) -> str | None:
    is_pair = logits.ndim == boxes.ndim == 3 and logits.shape[:2] == boxes.shape[:2] and boxes.shape[2] == 4
    if not is_pair or not _are_shares(boxes) or _are_shares(logits):
        return None
    return "detr" if np.mean(logits.argmax(-1) == logits.shape[2] - 1) > 0.5 and logits.shape[2] > 1 else "focal"


def layout_of(rows: Array) -> str | None:
    if rows.ndim != 3 or max(rows.shape[1:]) < FEWEST_ANCHORS or min(rows.shape[1:]) < 5:
        return None
    if rows.shape[1] < rows.shape[2]:
        return "yolov8" if _are_shares(rows[:, 4:]) and (rows[:, 2:4] >= 0).all() and rows[:, :4].max() > 1 else None
    has_classes = rows.shape[2] == 6 and (rows[..., 5] == rows[..., 5].round()).all()
    if has_classes and _are_shares(rows[..., 4]) and np.mean(rows[..., 2:4] >= rows[..., :2]) > 0.99:
        return "corners"
    has_sizes = rows.shape[2] > 5 and (rows[..., 2:4] >= 0).all() and rows[..., :4].max() > 1
    return "yolov5" if has_sizes and _are_shares(rows[..., 4:]) else None


def _are_shares(values: Array) -> bool:
    return bool(values.size and values.min() >= -SLACK and values.max() <= 1 + SLACK)


def boxes_in(outputs: Sequence[Array], layout: str) -> Iterator[Boxes]:
    for parts in zip(*(np.nan_to_num(each.astype(np.float64)) for each in outputs), strict=True):
        corners, scores, classes = _decoded(parts, layout)
        order = np.argsort(-scores, kind="stable")[: min(MOST_BOXES, int((scores > LEAST_SCORE).sum()))]
        boxes = Boxes(corners[order], scores[order], classes[order])
        yield _suppressed(boxes) if layout.startswith("yolo") else boxes


def _decoded(parts: Sequence[Array], layout: str) -> Boxes:
    rows = parts[0]
    if layout == "corners":
        return Boxes(rows[:, :4], rows[:, 4], rows[:, 5].round())
    if layout == "detr":
        odds = np.exp(rows - rows.max(-1, keepdims=True))
        centred, scores = parts[1], (odds / odds.sum(-1, keepdims=True))[:, :-1]
    elif layout == "focal":
        centred, scores = parts[1], (1 + np.tanh(rows / 2)) / 2
    elif layout == "yolov8":
        centred, scores = rows[:4].T, rows[4:].T
    else:
        centred, scores = rows[:, :4], rows[:, 4:5] * rows[:, 5:]
    centres, sizes = centred[:, :2], centred[:, 2:]
    return Boxes(np.hstack([centres - sizes / 2, centres + sizes / 2]), scores.max(-1), scores.argmax(-1))


def overlaps(left: Boxes, right: Boxes) -> Array:
    """The intersection over union of each pair, or 0 if their classes differ."""
    a, b = left.corners[:, None], right.corners[None]
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
    areas = sum((each[..., 2:] - each[..., :2]).clip(0).prod(-1) for each in (a, b))
    ratios = np.where((a == b).all(-1), 1, shared / np.maximum(areas - shared, 1e-12))
    return np.asarray(ratios * (left.classes[:, None] == right.classes))


def _suppressed(boxes: Boxes) -> Boxes:
    """Non-maximum suppression."""
    is_kept, ratios = np.ones(len(boxes.scores), bool), overlaps(boxes, boxes)
    for place in range(len(is_kept)):
        if is_kept[place]:
            is_kept[place + 1 :] &= ratios[place, place + 1 :] < SUPPRESSED_IOU
    return Boxes(*(each[is_kept] for each in boxes))
