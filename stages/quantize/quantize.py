"""Each node in the first form of its scheme that the provider takes. With none, it stays float."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from onnxfit.conf.backends import BACKENDS

from ..model import graphs
from ..model.constants import constant, values_of, weight_of
from ..model.draft import Declined, Draft, given
from ..model.editor import Editor, Replacement
from ..model.qdq import group, is_quantized_next, is_setting
from ..model.reading import attribute, bodies, is_op, producer, varying
from ..model.records import File, Model
from ..providers import books
from ..providers.faults.fault import Fault, first_fault
from ..providers.faults.qnn import BY_PROVIDER
from ..providers.faults.ungroup import repair_for, spacer
from ..providers.features import features
from ..providers.records import Features, RuleBook
from ..providers.units import Unit
from ..samples.noise import is_random
from ..samples.ranges import channels_of
from ..workspace import Workspace
from . import outliers
from .groups import TABLE, Form, Groups
from .records import FLOAT, SCHEMES, Bounds, Calibration, Quantized, Scheme
from .saturation import is_guard


def quantize(
    workspace: Workspace,
    model: Model,
    calibration: Calibration,
    places: dict[str, tuple[int, ...]],
    book: File,
    provider: str,
) -> Quantized:
    """`places` has the nodes of each scheme. Those that it leaves out stay as they are."""
    editor, rules = Editor(opened := graphs.read(workspace, model.graph)), books.read(book.path)
    editor.infer()
    nodes, moving = list(opened.graph), varying(opened.graph)
    schemes = {nodes[at]: name for name, own in places.items() for at in own if _has_floats(nodes[at], moving)}
    _untie(editor, schemes)
    needs, guards = BACKENDS[provider].quantizing, set(filter(is_guard, nodes))
    groups = Groups(workspace, editor, calibration, _even_out(editor, schemes, calibration), needs, guards)
    faults = BY_PROVIDER.get(provider, ())
    cores, left, widened = set[ir.Node](), Counter[str](), Counter[str]()

    def as_group(node: ir.Node, op: Draft) -> Replacement:
        for form in _forms(schemes[node]):
            with suppress(Declined):
                core, results = groups.draft(node, op, form)
                if _takes(rules, core, opened.opset_imports) and not _has_a_better_form(core, faults):
                    cores.add(core)
                    widened[node.op_type] += Scheme(form.weights, form.activations) != SCHEMES[schemes[node]]
                    editor.succeed(node, core, op.nodes)
                    return results
        left[node.op_type] += schemes[node] != FLOAT
        inputs = tuple(groups.halved(value, op) for value in node.inputs)
        return None if inputs == tuple(node.inputs) else op.like(node, *inputs)

    editor.rewrite(lambda node: as_group if node in schemes else None)
    editor.rewrite(lambda node: _apart_from_input if node not in cores and _is_enclosed(node, rules, opened) else None)
    frail = needs.fails_before_quantizers
    editor.rewrite(lambda node: _apart_from_result if node not in cores and is_quantized_next(node, *frail) else None)
    editor.rewrite(lambda node: repair_for(editor, faults, node, _is_on_provider))
    result = graphs.store(workspace, editor.finish())
    size = sum(tensor.nbytes for tensor in graphs.tensors(opened) if tensor is not None and tensor.size > 1)
    return Quantized(result, size, len(cores), dict(+left), dict(+widened))


def _is_on_provider(node: ir.Node) -> bool:
    """The model has been fitted, so only its edges are taken for boundaries."""
    return True


def _has_a_better_form(core: ir.Node, faults: Sequence[Fault]) -> bool:
    """A fault that one scale for all channels avoids. Any other is repaired once all nodes are quantized."""
    fault = first_fault(faults, core, _is_on_provider)
    return fault is not None and fault.name == "channel scales"


def _has_floats(node: ir.Node, moving: set[ir.Value]) -> bool:
    """What is computed from constants alone is left for a runtime to fold."""
    floats = (
        v for place, v in enumerate(node.inputs) if v and v.dtype == ir.DataType.FLOAT and not is_setting(node, place)
    )
    is_plain = is_op(node, node.op_type) and not bodies(node) and not is_random(node)
    return is_plain and not moving.isdisjoint(node.outputs) and any(floats)


def _untie(editor: Editor, nodes: Iterable[ir.Node]) -> None:
    """A weight that is read through a Transpose gets a copy, since each reader rounds it in a way of its own."""
    for value in dict.fromkeys(value for node in nodes for value in node.inputs if value):
        if (tie := producer(value, "Transpose")) and (tensor := weight_of(value)) is not None:
            editor.fold(value, tensor)
            editor.prune([tie])


def _forms(name: str) -> Iterator[Form]:
    """The scheme's own comes first, and then wider and plainer ones."""
    if (scheme := SCHEMES.get(name)) is None:
        return
    for activations in dict.fromkeys((scheme.activations, 16)):
        yield from (Form(activations, bits) for bits in dict.fromkeys((scheme.weights, 8)))
        yield Form(activations, 8, per_channel=False)


def _takes(book: RuleBook, core: ir.Node, opsets: Mapping[str, int]) -> bool:
    """Shapes that are not fixed are no fault of the form. A vendor's table knows single nodes, and is often silent."""

    def seen(unit: Unit) -> Features:
        return features(unit, opsets) | {"shapes": "static"}

    if not (nodes := group(core)):
        return False
    if book.source == "measured" or book.knows_quantized(core.op_type):
        return book.takes(core.op_type, seen(Unit(core.op_type, core, nodes)))
    rules = (book.rule_for(node.op_type, seen(Unit(node.op_type, node, (node,)))) for node in nodes)
    return all((rule.outcome if rule else book.unlisted) in ("takes", "unknown") for rule in rules)


def _even_out(editor: Editor, schemes: dict[ir.Node, str], calibration: Calibration) -> dict[str, Bounds]:
    """Move outliers into weights, and give each row of a table a scale. Returns the ranges of the new tensors."""
    bounds: dict[ir.Value, Bounds] = {}

    def balanced(node: ir.Node, op: Draft) -> ir.Value | None:
        x, weight = given(node.inputs[0]), constant(node.inputs[1])
        digits = calibration.shifts.get(name := str(x.name), "")
        if weight is None or len(digits) != channels_of(node) or SCHEMES[schemes[node]].activations < 16:
            return None
        peak = calibration.balanced.get(name, 0)
        factors = np.array([2 ** int(digit) for digit in digits], np.float32)
        bounds[quieter := op.Mul(x, op.constant(1 / factors))] = -peak, peak
        return op.MatMul(quieter, editor.new_weight(f"{weight.name}_balanced", outliers.scaled_rows(weight, factors)))

    def by_rows(node: ir.Node, op: Draft) -> ir.Value | None:
        table, indices = constant(node.inputs[0]), node.inputs[1]
        if table is None or table.size < TABLE or len(table.shape) != 2 or attribute(node, "axis"):
            return None
        sizes = outliers.row_sizes(values_of(table))
        rows = op.Gather(editor.new_weight(f"{table.name}_rows", outliers.scaled_rows(table, 1 / sizes)), indices)
        own = op.Gather(op.constant(sizes), indices)
        bounds.update({rows: (-1, 1), own: (0, float(sizes.max()))})
        return op.Mul(rows, own)

    def evened(node: ir.Node, op: Draft) -> Replacement:
        if result := (balanced if node.op_type == "MatMul" else by_rows)(node, op):
            schemes.update({each: schemes[node] for each in op.nodes if each.op_type != "Constant"})
        return result

    editor.rewrite(lambda node: evened if schemes.get(node) in SCHEMES and is_op(node, "Gather", "MatMul") else None)
    return {str(value.name): own for value, own in bounds.items()}


def _is_enclosed(node: ir.Node, book: RuleBook, model: ir.Model) -> bool:
    """A float node between quantized ones is a QDQ group too, and may be one that the provider refuses."""
    is_main = node.graph is model.graph and not is_op(node, "Shape", "Size")
    return is_main and group(node) is not None and not _takes(book, node, model.opset_imports)


def _apart_from_input(node: ir.Node, op: Draft) -> Replacement:
    inputs = list(node.inputs)
    place = next(at for at, value in enumerate(inputs) if value and value.dtype == ir.DataType.FLOAT)
    inputs[place] = spacer(inputs[place], op)
    return op.like(node, *inputs)


def _apart_from_result(node: ir.Node, op: Draft) -> Replacement:
    return spacer(op.like(node, *node.inputs)[0], op)
