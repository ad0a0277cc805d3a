"""Each task's own figure on unseen samples, by ONNX Runtime and NumPy alone. It shares no code with onnxfit.

A judge is given the outputs of the float model and of a built one. It returns a function from the places of some
samples to what was lost on them, in points or in percent of perplexity. Resampling the places gives the sampling error.
"""

import numpy as np
import onnxruntime as ort


def cpu_session(path):
    """Weights are dequantized once, and no QDQ group is fused or moved."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return ort.InferenceSession(path, options)


def log_softmax(logits):
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def spearman(left, right):
    return 100 * np.corrcoef(left.argsort().argsort(), right.argsort().argsort())[0, 1]


class Task:
    figure = "accuracy"

    def __init__(self, folder, unseen):
        self.folder, self.unseen = folder, unseen

    def summary(self, outputs, place):
        """The few numbers that are kept of one sample's outputs."""
        raise NotImplementedError

    def score(self, results, reference, places):
        """`results` and `reference` have the summaries of all samples, for a model and for the float one."""
        raise NotImplementedError

    def loss(self, before, after):
        return before - after

    def count(self, results):
        return len(results)


class Classifier(Task):
    def summary(self, outputs, place):
        return int(outputs[0].argmax())

    def score(self, results, reference, places):
        return 100 * np.mean(results[places] == self.unseen["labels"][places])


class Reranker(Task):
    figure = "Spearman"

    def summary(self, outputs, place):
        return float(outputs[0].item())

    def score(self, results, reference, places):
        return spearman(results[places], self.unseen["labels"][places])


class Embedder(Task):
    """The first half of the samples is paired with the second."""

    figure = "Spearman"

    def summary(self, outputs, place):
        pooled = outputs[0][0, self.unseen["attention_mask"][place] == 1].mean(0)
        return (pooled / np.linalg.norm(pooled)).tolist()

    def count(self, results):
        return len(results) // 2

    def score(self, results, reference, places):
        first, second = np.split(results, 2)
        return spearman((first * second).sum(1)[places], self.unseen["labels"][places])


class Tagger(Task):
    figure = "F1 against float"

    def summary(self, outputs, place):
        return (outputs[0][0].argmax(-1) * self.unseen["attention_mask"][place]).tolist()

    def score(self, results, reference, places):
        ours, theirs = results[places], reference[places]
        return 200 * ((ours == theirs) & (theirs > 0)).sum() / ((ours > 0).sum() + (theirs > 0).sum())


class LanguageModel(Task):
    figure = "perplexity"

    def summary(self, outputs, place):
        tokens = self.unseen["input_ids"][place][self.unseen["attention_mask"][place] == 1]
        surprisals = -log_softmax(outputs[0][0])[np.arange(len(tokens) - 1), tokens[1:]]
        return [float(surprisals.sum()), len(surprisals)]

    def score(self, results, reference, places):
        total, count = results[places].sum(0)
        return np.exp(total / count)

    def loss(self, before, after):
        return 100 * (after / before - 1)


class SpeechEncoder(Task):
    """How many tokens of the true text the float decoder predicts from it."""

    PROMPT, END = 4, 50257

    def __init__(self, folder, unseen):
        super().__init__(folder, unseen)
        self.decoder = cpu_session(folder / "decoder.onnx")

    def summary(self, outputs, place):
        tokens = self.unseen["labels"][place]
        (predicted,) = self.decoder.run(None, {"tokens": tokens[None], "encoded": outputs[0]})
        is_right = (predicted[0, :-1] == tokens[1:])[self.PROMPT - 1 :][tokens[self.PROMPT :] != self.END]
        return [int(is_right.sum()), len(is_right)]

    def score(self, results, reference, places):
        right, count = results[places].sum(0)
        return 100 * right / count


class Detector(Task):
    """An object that one model is sure of must be found by the other, with its class and an IoU above 0.5."""

    figure = "F1 against float"
    SURE, FOUND = 0.7, 0.5

    def summary(self, outputs, place):
        odds, boxes = np.exp(log_softmax(outputs[0][0]))[:, :-1], outputs[1][0]
        rows = np.c_[boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2, odds.max(1), odds.argmax(1)]
        return rows[rows[:, 4] > self.FOUND].tolist()

    def score(self, results, reference, places):
        pairs = ((results[place], reference[place]) for place in places)
        hits = [hit for ours, theirs in pairs for hit in (*self._hits(ours, theirs), *self._hits(theirs, ours))]
        return 100 * np.mean(hits)

    def _hits(self, objects, others):
        return [any(a[5] == b[5] and self._iou(a, b) > 0.5 for b in others) for a in objects if a[4] > self.SURE]

    @staticmethod
    def _iou(a, b):
        shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
        return shared / (sum((each[2] - each[0]) * (each[3] - each[1]) for each in (a, b)) - shared)
