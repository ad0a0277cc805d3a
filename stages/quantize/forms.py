"""The ways to quantize a node, and which of them a provider takes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from ..model.constants import constant
from ..model.qdq import dequantizer, group, quantizer
from ..model.reading import WEIGHTED, is_op, operand
from ..providers.features import features
from ..providers.records import Features, RuleBook
from ..providers.units import Unit, subject_of
from .layers import BIAS
from .records import Scheme


@dataclass(frozen=True)
class Form:
    """The bits of a node's activations and of its weights."""

    activations: int
    weights: int
    per_channel: bool = True
    block_size: int = 0
    norm_scale_bits: int = 0
    """If not 0, a norm's scale has so many bits, and its bias is stored in int32 as that of a Conv is."""

    def has_bits_of(self, scheme: Scheme) -> bool:
        return (self.weights, self.activations) == (scheme.weights, scheme.activations)


def forms_of(scheme: Scheme, prefers_int32_bias: bool = False) -> Iterator[Form]:
    """The scheme's own form comes first, and then those with more bits or fewer scales."""
    if scheme.block_size:
        yield Form(scheme.activations, scheme.weights, block_size=scheme.block_size)
    for activations in dict.fromkeys((scheme.activations, 16)):
        for bits in dict.fromkeys((activations, 8)) if prefers_int32_bias else ():
            yield Form(activations, scheme.weights, norm_scale_bits=bits)
        for weights in dict.fromkeys((scheme.weights, 8)):
            yield Form(activations, weights)
        yield Form(activations, 8, per_channel=False)


def takes_group(book: RuleBook, core: ir.Node, opsets: Mapping[str, int]) -> bool:
    """Whether the rules pass the QDQ group around a node."""

    def features_of(unit: Unit) -> Features:
        return features(unit, opsets) | {"shapes": "static"}  # A shape that is not fixed is no fault of the form.

    nodes = group(core) or _group_with_a_float_bias(core)
    if not nodes:
        return False
    if book.is_probed or book.knows_quantized(core.op_type):
        return book.takes(subject_of(core), features_of(Unit(subject_of(core), core, nodes)))
    # A vendor's table knows single nodes, and is often silent.
    rules = (book.rule_for(node.op_type, features_of(Unit(node.op_type, node, (node,)))) for node in nodes)
    return all((rule.outcome if rule else book.unlisted) in ("takes", "unknown") for rule in rules)


def _group_with_a_float_bias(core: ir.Node) -> tuple[ir.Node, ...] | None:
    sources = [source for value in core.inputs[:BIAS] if (source := dequantizer(value))]
    after = quantizer(core.outputs[0])
    is_layer = is_op(core, *WEIGHTED) and len(sources) == BIAS and constant(operand(core, BIAS)) is not None
    return (*sources, core, *after) if is_layer and after else None
