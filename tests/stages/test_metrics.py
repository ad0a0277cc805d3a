"""Which metric an output gets, and what each makes of an error."""

from dataclasses import replace

import numpy as np
import pytest
from models import stored

from onnxfit.stages.errors import BadInput
from onnxfit.stages.metrics.choose import choose
from onnxfit.stages.metrics.measure import measure
from onnxfit.stages.metrics.records import Threshold
from onnxfit.stages.runtime.values import encode
from onnxfit.stages.samples.records import Samples

COUNT = 24
LIMITS = Threshold(snr_db=20, agreement=0.99)


def normal(*shape, seed=0):
    return np.float32(np.random.default_rng(seed).standard_normal((COUNT, *shape)))


def rows(arrays):
    return [dict(zip(arrays, each, strict=True)) for each in zip(*arrays.values(), strict=True)]


def judged(workspace, nodes, expected, actual, feeds=None, named="auto", limits=LIMITS, **of_feeds):
    """Only the graph's last nodes count, so `nodes` need not compute these values."""
    structure = stored(workspace, f"g (float[1] x) => ({', '.join(expected)}) {{ {nodes} }}", 21).structure

    def put(arrays):
        return Samples(tuple(workspace.blobs.put(encode(each)) for each in rows(arrays)), is_seeded=False)

    inputs, reference = replace(put(feeds or {"x": normal(1)}), **of_feeds), put(expected)
    metrics = choose(workspace, structure, inputs, reference, named)
    return limits.judge(measure(workspace, metrics, inputs, reference, rows(actual)))


def with_a_winner(classes):
    logits = normal(1, classes)
    logits[np.arange(COUNT), 0, np.arange(COUNT) % classes] += 10
    return logits


TOKENS = {"input_ids": np.random.default_rng(0).integers(300, size=(COUNT, 1, 8))}


@pytest.mark.parametrize(
    ("nodes", "values", "name", "why"),
    [
        ("y = Softmax(x)", np.abs(normal(1, 5)), "classes", "Softmax"),
        ("logits = Neg(x)", normal(1, 5), "classes", "its name"),
        ("logits = Conv(x, x)", normal(1, 5, 6, 6), "classes", "its name"),
        ("y = Gemm(x, x)", with_a_winner(100), "classes", "stands out"),
        ("y = Gemm(x, x)", normal(1, 100), "snr", "what varies"),
        ("y = Gemm(x, x)", normal(1, 3), "snr", "what varies"),
        ("logits = MatMul(x, x)", normal(1, 8, 300), "tokens", "its name"),
        ("logits = Gemm(x, x)", normal(1, 1), "ranking", "one number"),
        ("probs = Sigmoid(x)", np.abs(normal(1, 5)), "snr", "what varies"),
        ("y = LayerNormalization(x, x)", normal(1, 8, 64), "embedding", "a norm"),
        ("n = ReduceL2(x) y = Div(x, n)", normal(1, 64), "embedding", "a norm"),
        ("image_embeds = Gemm(x, x)", normal(1, 64), "embedding", "its name"),
        ("y = ArgMax(x)", TOKENS["input_ids"], "agreement", "no floats"),
    ],
)
def test_an_output_gets_its_metric_by_how_it_is_made_and_by_its_values(workspace, nodes, values, name, why):
    outputs = {nodes.rsplit(" = ", 1)[0].split()[-1]: values}
    (figure,) = judged(workspace, nodes, outputs, outputs, TOKENS)
    assert (figure.name, figure.passed, figure.samples) == (name, True, COUNT) and why in figure.why


@pytest.mark.parametrize("gain", [0.2, 1, 8])
@pytest.mark.parametrize("offset", [0, -100])
def test_classes_are_judged_alike_whatever_the_offset_and_the_gain_of_the_logits(workspace, gain, offset):
    def figure(error):
        logits = (normal(20, 10) + each * normal(20, 10, seed=1) for each in (0, error))
        return judged(workspace, "logits = Neg(x)", *({"logits": gain * each + offset} for each in logits))[0]

    small, large = figure(0.02), figure(0.2)
    assert small.passed and small.details["same decision"] > 0.97
    assert not large.passed and large.details["same decision"] < 0.9
    assert large.noise / small.noise == pytest.approx(100, rel=0.25)  # So the errors of blocks add up.


def test_a_taggers_errors_are_not_diluted_by_its_background(workspace):
    def figure(length):
        """Two entities among so many tokens. Only the entities' logits have an error."""
        logits = np.zeros((COUNT, 1, length, 5), np.float32)
        logits[:, :, 2:, 0] = logits[:, :, 0, 1] = logits[:, :, 1, 2] = 4
        noisy = logits.copy()
        noisy[:, :, :2] += 0.7 * normal(1, 2, 5)
        return judged(workspace, "logits = Neg(x)", {"logits": logits}, {"logits": noisy})[0]

    short, long = figure(6), figure(60)
    assert long.value == pytest.approx(short.value) and not long.passed
    assert "class 0 is taken for the background" in long.why


def test_the_divergence_of_tokens_is_about_the_rise_in_perplexity_and_padding_is_left_out(workspace):
    logits, random = 3 * normal(1, 64, 300), np.random.default_rng(1)
    following = (logits + random.gumbel(size=logits.shape)).argmax(-1)
    feeds = {"input_ids": np.roll(following, 1, -1), "attention_mask": np.tile(np.arange(64) < 60, (COUNT, 1, 1))}
    noisy = logits + 0.6 * normal(1, 64, 300, seed=2)
    noisy[:, :, 60:] = 0
    (figure,) = judged(workspace, "logits = Neg(x)", {"logits": logits}, {"logits": noisy}, feeds)
    assert figure.task.count == COUNT * 59 and not figure.passed
    assert figure.value == pytest.approx(np.log(figure.task.after / figure.task.before), abs=0.03)


def test_labels_give_the_accuracy_of_both_models_and_a_drop_can_be_bounded(workspace):
    logits = with_a_winner(4)
    wrong = logits.copy()
    wrong[7] = np.roll(wrong[7], 1)
    given = (workspace, "logits = Neg(x)", {"logits": logits}, {"logits": wrong})
    labelled = {"labels": tuple((place % 4,) for place in range(COUNT)), "names": tuple("abcdefghijklmnopqrstuvwx")}
    (figure,) = judged(*given, limits=replace(LIMITS, limit=9), **labelled)
    assert (figure.passed, figure.worst_sample, figure.task.before) == (True, "h", 100)
    assert figure.task.after == pytest.approx(100 * 23 / 24)
    (figure,) = judged(*given, limits=replace(LIMITS, limit=9, max_drop=2), **labelled)
    assert "accuracy from 100.0 to 95.8, and verify.max_drop is 2" in figure.reason
    assert judged(*given, classes=3, **labelled)[0].task is None


def test_a_score_near_zero_fails_nothing_and_scores_that_lose_their_order_do(workspace):
    scores = 5 * normal(1, 1)
    scores[0] = 0.01
    (moved,) = judged(workspace, "y = Neg(x)", {"y": scores}, {"y": scores + 0.15})
    assert moved.passed and moved.details == {"pairs in the same order": 1}
    (clipped,) = judged(workspace, "y = Neg(x)", {"y": scores - 1000}, {"y": np.minimum(scores, 0) - 1000})
    assert not clipped.passed and clipped.details["pairs in the same order"] < 0.9


def test_embeddings_in_a_narrow_cone_are_held_to_their_own_distances(workspace):
    vectors, error = normal(1, 64), 0.4 * normal(1, 64, seed=1)
    nodes = "embeddings = Neg(x)"
    (narrow,) = judged(workspace, nodes, {"embeddings": vectors + 10}, {"embeddings": vectors + 10 + error})
    (wide,) = judged(workspace, nodes, {"embeddings": vectors * 10}, {"embeddings": vectors * 10 + error})
    assert narrow.details["cosine"] == pytest.approx(wide.details["cosine"], abs=1e-3)
    assert wide.passed and not narrow.passed and narrow.details["same nearest neighbour"] < 1
    assert not judged(workspace, nodes, {"embeddings": vectors}, {"embeddings": 2 * vectors})[0].passed


@pytest.mark.parametrize("is_seeded", [False, True])
def test_an_offset_hides_no_loss(workspace, is_seeded):
    values = 10_000 + normal(1, 8)
    (figure,) = judged(workspace, "y = Neg(x)", {"y": values}, {"y": np.full_like(values, 10_000)}, is_seeded=is_seeded)
    assert figure.value == pytest.approx(0, abs=0.5)


def test_small_columns_are_judged_apart_wherever_they_lie(workspace):
    values = normal(1, 32, 5) * np.float32([100, 100, 0.2, 100, 0.2])
    whole, part = judged(workspace, "y = Neg(x)", {"y": values}, {"y": np.round(values / 2) * 2})
    assert whole.passed and (part.output, part.passed) == ("y[:, :, [2, 4]]", False)


def detections(layout, boxes, scores):
    """`boxes` are [objects, 4] by their centres, within 0 and 1. All are of the second of 3 classes."""
    anchors = np.zeros((100, 4), np.float32) + 0.1
    anchors[: len(boxes)] = boxes
    odds = np.full((100, 3), 1e-3, np.float32)
    odds[: len(scores), 1] = scores
    corners = np.c_[anchors[:, :2] - anchors[:, 2:] / 2, anchors[:, :2] + anchors[:, 2:] / 2]
    outputs = {
        "detr": {"y": np.log(np.c_[odds, 1 - odds.sum(1)]), "boxes": anchors},
        "focal": {"y": np.log(odds / (1 - odds)), "boxes": anchors},
        "yolov8": {"y": np.c_[640 * anchors, odds].T},
        "yolov5": {"y": np.c_[640 * anchors, np.ones(100), odds]},
        "corners": {"y": np.c_[640 * corners, odds[:, 1], np.ones(100)]},
    }[layout]
    return {name: np.tile(np.float32(each), (COUNT, 1, 1, 1)) for name, each in outputs.items()}


@pytest.mark.parametrize("layout", ["detr", "focal", "yolov8", "yolov5", "corners"])
def test_detections_may_change_places_but_not_be_lost_or_moved(workspace, layout):
    boxes, scores = np.array([[0.2, 0.2, 0.2, 0.2], [0.7, 0.6, 0.3, 0.4]]), np.array([0.9, 0.8])

    def figure(other_boxes, other_scores):
        pair = detections(layout, boxes, scores), detections(layout, other_boxes, other_scores)
        (result,) = judged(workspace, "y = Concat<axis=1>(x, x) boxes = Sigmoid(x)", *pair)
        assert result.name == "detection" and layout in result.why
        return result

    assert figure(boxes[::-1] + 0.001, scores[::-1] + 0.003).passed
    lost = figure(boxes[:1], scores[:1])
    assert not lost.passed and lost.details == {"objects kept": 0.5, "objects invented": 0}
    assert not figure(boxes + [0.03, 0, 0, 0], scores).passed  # noqa: RUF005


def test_nan_fails_any_metric_and_names_its_sample(workspace):
    logits = normal(1, 5)
    broken = logits.copy()
    broken[2, 0, 1] = np.nan
    (figure,) = judged(workspace, "logits = Neg(x)", {"logits": logits}, {"logits": broken})
    assert (figure.passed, figure.worst_sample) == (False, "sample 3") and "NaN" in figure.reason


def test_a_named_metric_takes_the_place_of_the_chosen_one_or_is_refused(workspace):
    outputs = {"y": normal(1, 3)}
    for name in ("classes", "tokens", "embedding", "ranking", "snr"):
        assert [each.name for each in judged(workspace, "y = Neg(x)", outputs, outputs, named=name)] == [name]
    with pytest.raises(BadInput, match="no output has boxes"):
        judged(workspace, "y = Neg(x)", outputs, outputs, named="detection")
