"""ONNX Runtime's optimizers match loosely, so no edit is taken on trust.

The new nodes are hung beside the old ones, and the model is run on generated inputs as far as they reach.
Edits that are alike, as those of a model's layers are, are vetted once, by the first of them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import onnx

from onnxfit.conf.capabilities.capability import Capability

from ..model import protos
from ..model.graphs import keep_proto
from ..model.records import Model
from ..runtime.children import Refused
from ..runtime.values import Trial
from ..samples.compare import Tolerance, difference
from ..samples.inputs import generate
from ..samples.outputs import precision
from ..samples.running import run
from ..workspace import Workspace
from . import proposals, wiring
from .prepare import name_nodes
from .proposals import Edit
from .records import Step

TRIALS = 3
EDITS_PER_RUN = 64
ONLY_IN_RUNTIME = "SimplifiedLayerNormalization"


@dataclass
class Draft:
    """A model on its way through a pipe."""

    workspace: Workspace
    proto: onnx.ModelProto
    changes: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _feeds: list[Trial] | str | None = None

    def step(self, original: Model) -> Step:
        model = keep_proto(self.workspace, self.proto) if self.changes else original
        return Step(model, self.changes, tuple(self.notes))

    def consider(self, capability: Capability, proposed: Sequence[Edit]) -> bool:
        """Make those edits that keep the values. Returns whether there were any."""
        if capability.portable:
            proposed = [edit for edit in proposed if _adds_only_standard(self.proto, edit)]
        if not (proposed := _sparing_layer_norms(self.proto, proposed)):
            return False
        if self._feeds is None:
            self._feeds = generate(self.workspace, self.proto, 0, TRIALS)
        if isinstance(self._feeds, str):
            self.notes.append(f"{capability.name} was left out, since its matches cannot be checked: {self._feeds}")
            return False
        for edit in proposed:
            wiring.store_weights(self.workspace, self.proto, edit.tensors)
        kinds = _kinds(self.proto, proposed)
        samples = list(dict(reversed(list(zip(kinds, proposed, strict=True)))).items())
        verdicts = self._vet([edit for _, edit in samples], capability.exact, self._feeds)
        sound = {kind for (kind, _), verdict in zip(samples, verdicts, strict=True) if verdict}
        accepted = [edit for kind, edit in zip(kinds, proposed, strict=True) if kind in sound]
        if refused := [edit for kind, edit in zip(kinds, proposed, strict=True) if kind not in sound]:
            where = f"{len(refused)} of its {len(proposed)} matches, the first at {refused[0].results[0]!r}"
            self.notes.append(f"{capability.name}: left alone {where}, since a run did not confirm them")
        if any(node.op_type == ONLY_IN_RUNTIME for edit in accepted for node in edit.new):
            self.notes.append(f"{ONLY_IN_RUNTIME} is in the default domain, but only ONNX Runtime knows it")
        if accepted:
            proposals.apply(self.proto, accepted)
            self.changes[capability.name] = self.changes.get(capability.name, 0) + sum(len(e.results) for e in accepted)
        return bool(accepted)

    def _vet(self, batch: list[Edit], exact: bool, feeds: list[Trial]) -> list[bool]:
        if len(batch) <= EDITS_PER_RUN:
            twin, pairs = _side_by_side(self.proto, batch)
            try:
                results = run(self.workspace, twin, feeds, "disable")
            except Refused as error:
                results = [str(error)]
            trials = [result for result in results if not isinstance(result, str)]
            if len(trials) == len(feeds):
                tolerance = Tolerance(None if exact else math.inf, None, precision(self.proto))

                def agree(old: str, new: str) -> bool:
                    found = difference([t[old] for t in trials], [t[new] for t in trials], tolerance)
                    return not found.fault and bool(found.compared or not found.values)

                return [all(agree(old, new) for old, new in names) for names in pairs]
        if len(batch) == 1:
            return [False]
        half = len(batch) // 2
        return self._vet(batch[:half], exact, feeds) + self._vet(batch[half:], exact, feeds)


def _adds_only_standard(proto: onnx.ModelProto, edit: Edit) -> bool:
    opset = wiring.opset(proto)
    added = {(node.domain, node.op_type) for node in edit.new} - {(node.domain, node.op_type) for node in edit.old}
    return all(not domain and onnx.defs.has(op_type, opset) for domain, op_type in added)


def _sparing_layer_norms(proto: onnx.ModelProto, proposed: Sequence[Edit]) -> list[Edit]:
    """The second half of a layer norm is an RMS norm, but fusing it as one would hide the whole."""
    means = {node.output[0] for node in proto.graph.node if node.op_type == "ReduceMean"}
    centered = {node.output[0] for node in proto.graph.node if node.op_type == "Sub" and node.input[1] in means}
    return [e for e in proposed if not any(n.op_type == ONLY_IN_RUNTIME and n.input[0] in centered for n in e.new)]


def _side_by_side(proto: onnx.ModelProto, batch: list[Edit]) -> tuple[onnx.ModelProto, list[list[tuple[str, str]]]]:
    twin, taken = wiring.for_runtime(proto), wiring.names(proto)
    nodes, pairs = list(twin.graph.node), []
    declared = {value.name: value for value in twin.graph.output}
    del twin.graph.output[:]
    for edit in batch:
        new = {name: wiring.fresh(f"{name}/new", taken) for node in edit.new for name in node.output if name}
        for node in edit.new:
            nodes.append(onnx.NodeProto(op_type=node.op_type, domain=node.domain, attribute=node.attribute))
            nodes[-1].input.extend(new.get(name, name) for name in node.input)
            nodes[-1].output.extend(new.get(name, name) for name in node.output)
        pairs.append([(name, new[name]) for name in edit.results])
        for old in edit.results:
            kind = declared[old].type if old in declared and declared[old].HasField("type") else None
            twin.graph.output.extend(onnx.ValueInfoProto(name=name, type=kind) for name in (old, new[old]))
    twin.graph.initializer.extend({tensor.name: tensor for edit in batch for tensor in edit.tensors}.values())
    proposals.import_domains(twin, batch)
    wiring.set_nodes(twin.graph, nodes)
    name_nodes(twin)
    return twin, pairs


def _kinds(proto: onnx.ModelProto, proposed: Sequence[Edit]) -> list[tuple[object, ...]]:
    """Edits are alike if all but their names and weights are. One with a shape that is not known is like no other."""
    facts: dict[str, object] = {}
    try:
        inferred = onnx.shape_inference.infer_shapes(proto).graph
    except onnx.shape_inference.InferenceError:
        inferred = proto.graph
    for value in (*inferred.input, *inferred.value_info, *inferred.output):
        if value.type.tensor_type.HasField("shape"):
            facts[value.name] = value.type.SerializeToString()
    overridable = {value.name for value in proto.graph.input}
    for name, tensor in (*protos.constants(proto), *((t.name, t) for edit in proposed for t in edit.tensors)):
        values = None if protos.is_external(tensor) else onnx.numpy_helper.to_array(tensor).tobytes()
        facts[name] = name if name in overridable else (tensor.data_type, tuple(tensor.dims), values)

    def kind(edit: Edit) -> tuple[object, ...]:
        numbers: dict[str, int] = {}
        made = {name for node in (*edit.old, *edit.new) for name in node.output}
        return tuple(
            (
                node.op_type,
                tuple(attribute.SerializeToString() for attribute in node.attribute),
                tuple(numbers.setdefault(name, len(numbers)) for name in (*node.input, *node.output)),
                tuple(facts.get(name, name) for name in node.input if name not in made),
            )
            for node in (*edit.old, *edit.new)
        )

    return [kind(edit) for edit in proposed]
