"""Check ONNX Runtime's edits by running them, since its optimizers match loosely.

The new nodes are added beside the old ones, and the model is run on generated inputs as far as they reach.
Edits that are alike, as those of a model's layers are, are vetted once, by the first of them.
"""

import functools
import math
from collections import Counter
from collections.abc import Iterable

import onnx
import onnx_ir as ir

from onnxfit.conf.capabilities.capability import Capability

from ..errors import BadInput
from ..model import graphs
from ..model.constants import constant, fingerprint, settings
from ..model.editor import Editor, discard
from ..model.reading import is_op, operand, opset, producer, schema
from ..model.records import Model
from ..runtime.children import Refused
from ..runtime.values import Sample
from ..samples.compare import Tolerance, difference
from ..samples.inputs import generate
from ..samples.outputs import precision
from ..samples.running import run
from ..workspace import Workspace
from . import proposals
from .proposals import Edit
from .records import Step

SAMPLES = 3
EDITS_PER_RUN = 64
ONLY_IN_RUNTIME = "SimplifiedLayerNormalization"


class Vetting:
    """A model, and the edits of it that a run has confirmed."""

    def __init__(self, workspace: Workspace, original: Model) -> None:
        self._workspace, self._original = workspace, original
        self.editor = Editor(graphs.read(workspace, original.graph))
        self.changes = Counter[str]()
        self.notes: list[str] = []

    def step(self) -> Step:
        model = graphs.store(self._workspace, self.editor.finish()) if self.changes else self._original
        return Step(model, dict(self.changes), tuple(self.notes))

    def consider(self, capability: Capability, edits: Iterable[Edit]) -> None:
        """Make those edits that keep the values."""
        edits = list(edits)
        version = opset(self.editor.model.opset_imports)
        wanted = [edit for edit in edits if not _hides_layer_norm(edit)]
        if capability.portable:
            wanted = [edit for edit in wanted if _is_standard(edit, version)]
        accepted = self._confirmed(capability, wanted) if wanted else []
        discard(node for edit in set(edits).difference(accepted) for node in edit.new)
        if any(node.op_type == ONLY_IN_RUNTIME for edit in accepted for node in edit.new):
            self.notes.append(f"{ONLY_IN_RUNTIME} is in the default domain, but only ONNX Runtime knows it")
        if accepted:
            proposals.apply(self.editor, accepted)
            self.changes[capability.name] += sum(len(edit.successors) for edit in accepted)

    @functools.cached_property
    def _feeds(self) -> list[Sample] | str:
        try:
            generated = generate(self._workspace, self.editor.model, 0, SAMPLES)
            return generated if isinstance(generated, str) else list(generated)
        except BadInput as too_large:
            return str(too_large)

    def _confirmed(self, capability: Capability, edits: list[Edit]) -> list[Edit]:
        if isinstance(self._feeds, str):
            self.notes.append(f"{capability.name} was left out, since its matches cannot be checked: {self._feeds}")
            return []
        is_structure = graphs.has_stand_ins(self.editor.model)
        for value in (value for edit in edits for node in edit.new for value in node.inputs):
            if value and value.const_value is not None and not value.is_initializer():
                value.const_value = graphs.as_reference(self._workspace, value.const_value, is_structure)
        kinds = _kinds(self.editor.model, edits)
        firsts = {kinds[edit]: edit for edit in reversed(edits)}
        is_sound = dict(zip(firsts, self._vet(list(firsts.values()), capability.exact, self._feeds), strict=True))
        if refused := [edit for edit in edits if not is_sound[kinds[edit]]]:
            first_result = next(iter(refused[0].successors))
            where = f"{len(refused)} of its {len(edits)} matches, the first at {first_result.name!r}"
            self.notes.append(f"{capability.name}: left alone {where}, since a run did not confirm them")
        return [edit for edit in edits if is_sound[kinds[edit]]]

    def _vet(self, batch: list[Edit], exact: bool, feeds: list[Sample]) -> list[bool]:
        if len(batch) <= EDITS_PER_RUN:
            both = [value for edit in batch for pair in edit.successors.items() for value in pair]
            side_by_side = proposals.for_runtime(graphs.part(self.editor.model, both))
            try:
                results = run(self._workspace, side_by_side, feeds, "disable")
            except Refused as error:
                results = [str(error)]
            samples = [result for result in results if not isinstance(result, str)]
            if len(samples) == len(feeds):
                tolerance = Tolerance(None if exact else math.inf, None, precision(self.editor.model))

                def agree(*pair: ir.Value) -> bool:
                    old, new = ([sample[str(value.name)] for sample in samples] for value in pair)
                    comparison = difference(old, new, tolerance)
                    return not comparison.fault and bool(comparison.compared or not comparison.values)

                return [all(agree(*pair) for pair in edit.successors.items()) for edit in batch]
        if len(batch) == 1:
            return [False]
        half = len(batch) // 2
        return self._vet(batch[:half], exact, feeds) + self._vet(batch[half:], exact, feeds)


def _is_standard(edit: Edit, version: int) -> bool:
    had = {(node.domain, node.op_type) for node in edit.old}
    return all((n.domain, n.op_type) in had or (is_op(n, n.op_type) and schema(n.op_type, version)) for n in edit.new)


def _hides_layer_norm(edit: Edit) -> bool:
    """Whether the edit fuses the second half of a layer norm as an RMS norm, which would hide the whole."""
    centres = (producer(operand(node, 0), "Sub") for node in edit.new if node.op_type == ONLY_IN_RUNTIME)
    return any(centre and producer(operand(centre, 1), "ReduceMean") for centre in centres)


def _kinds(model: ir.Model, edits: list[Edit]) -> dict[Edit, tuple[object, ...]]:
    """A key for each edit, equal if edits differ only in names and weights. An unknown shape makes a key unique."""
    try:
        graph = onnx.shape_inference.infer_shapes(graphs.serialize(model)).graph
    except onnx.shape_inference.InferenceError:
        graph = onnx.GraphProto()
    declared = (*graph.input, *graph.value_info, *graph.output)
    types = {
        value.name: value.type.SerializeToString() for value in declared if value.type.tensor_type.HasField("shape")
    }

    def facts(value: ir.Value) -> object:
        if (tensor := constant(value)) is None:
            return value if value.const_value is not None else types.get(str(value.name), value)
        return fingerprint(tensor)[: 2 if isinstance(tensor, ir.ExternalTensor) else None]

    def kind(edit: Edit) -> tuple[object, ...]:
        nodes = dict.fromkeys((*edit.old, *edit.new))
        numbers: dict[ir.Value | None, int] = {}
        return tuple(
            (
                *(node.op_type, *settings(node).items()),
                *(numbers.setdefault(value, len(numbers)) for value in (*node.inputs, *node.outputs)),
                *(facts(value) for value in node.inputs if value and value.producer() not in nodes),
            )
            for node in nodes
        )

    return {edit: kind(edit) for edit in edits}
