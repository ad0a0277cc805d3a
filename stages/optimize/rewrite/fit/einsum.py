"""Einsum as transposes, sums and MatMuls. An NPU takes only the few equations that already are one MatMul."""

import math
from collections import Counter

import onnx_ir as ir

from ....model.draft import Draft, dims, dtype, given, need
from ....model.editor import Replacement
from ....model.reading import attribute
from .ranks import transposed

ELLIPSIS = "0123456789"
"""Labels for the axes that `...` stands for. They are aligned at the right, as in broadcasting."""


def einsum(node: ir.Node, op: Draft) -> Replacement:
    values = [given(value) for value in node.inputs]
    need(dtype(values[0]).is_floating_point(), "it is not of floats")
    terms, result = _labels(attribute(node, "equation"), [len(dims(value)) for value in values])
    size: dict[str, int] = {}
    for term, value in zip(terms, values, strict=True):
        need(len(set(term)) == len(term) == len(dims(value)), "it takes a diagonal")
        for label, length in zip(term, dims(value), strict=True):
            need(length == 1 or size.setdefault(label, length) == length, "an axis has two lengths")
    # An axis of length 1 is as good as absent, which also covers broadcasting.
    terms = [_without_unit_axes(term, dims(value)) for term, value in zip(terms, values, strict=True)]

    def arranged(x: ir.Value, labels: str, *groups: str) -> ir.Value:
        """Rearrange x to one axis for each group of labels, and sum over the labels that are in no group."""
        summed = "".join(label for label in labels if label not in "".join(groups))
        x = op.reshape(x, [size[label] for label in labels])
        x = transposed(x, [labels.index(label) for label in "".join(groups) + summed], op)
        shape = [math.prod(size[label] for label in group) for group in groups]
        if summed:
            x = op.reduce("ReduceSum", op.reshape(x, [math.prod(shape), math.prod(size[c] for c in summed)]), [1])
        return op.reshape(x, shape)

    x, left = values[0], terms[0]
    for index, (y, right) in enumerate(zip(values[1:], terms[1:], strict=True), 2):
        later = result + "".join(terms[index:])
        batch = "".join(label for label in left if label in right and label in later)
        inner = "".join(label for label in left if label in right and label not in later)
        rows = "".join(label for label in left if label in later and label not in right)
        columns = "".join(label for label in right if label in later and label not in left)
        multiply = op.MatMul if inner else op.Mul
        x = multiply(arranged(x, left, batch, rows, inner), arranged(y, right, batch, inner, columns))
        left = batch + rows + columns
    x = arranged(x, left, "".join(label for label in result if label in size))
    return op.reshape(x, [size.get(label, 1) for label in result])


def _without_unit_axes(term: str, shape: list[int]) -> str:
    return "".join(label for label, length in zip(term, shape, strict=True) if length > 1)


def _labels(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """One label for each axis of each operand, and of the result."""
    written, arrow, result = equation.replace(" ", "").partition("->")
    need(written.count(",") + 1 == len(ranks), "its equation does not fit its inputs")
    terms = []
    for term, rank in zip(written.split(","), ranks, strict=True):
        unnamed_axes = rank - (len(term) - len("..."))
        terms.append(term.replace("...", ELLIPSIS[len(ELLIPSIS) - unnamed_axes :]))
    counts = Counter("".join(terms))
    if not arrow:
        result = "..." + "".join(sorted(label for label in counts if counts[label] == 1 and label.isalpha()))
    return terms, result.replace("...", "".join(label for label in ELLIPSIS if label in counts))
