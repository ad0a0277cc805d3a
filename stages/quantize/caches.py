"""A decoder's keys and values in 8 bits. The caller keeps the bytes that one step gives, and needs no scale."""

from typing import Any

import numpy as np
import onnx_ir as ir

from ..errors import BadInput
from ..model import graphs
from ..model.editor import Editor
from ..model.reading import opset, past_identities
from ..model.records import Model
from ..samples.records import Samples
from ..samples.running import stored
from ..workspace import Workspace
from . import params
from .choosing import NARROW_HEADROOM
from .records import short

FLOAT, BYTE = ir.DataType.FLOAT, ir.DataType.UINT8


def cache_peaks(workspace: Workspace, pasts: tuple[str, ...], feeds: Samples) -> dict[str, float]:
    """The largest magnitude that each past is to hold. `feeds` are steps of a float model, with their caches."""
    peaks = dict.fromkeys(pasts, 0.0)
    for feed in stored(workspace, feeds.samples):
        peaks = {name: max(peak, float(np.abs(feed[name]).max(initial=0))) for name, peak in peaks.items()}
    return {name: short(NARROW_HEADROOM * peak) for name, peak in peaks.items()}


def narrow_cache(workspace: Workspace, model: Model, presents: dict[str, str], peaks: dict[str, float]) -> Model:
    """A step whose pasts and presents are bytes. A token's own entries are rounded as later tokens will see them.

    `presents` names the output that belongs to each past.
    """
    opened = graphs.read(workspace, model.graph)
    if opset(opened.opset_imports) < 10:
        raise BadInput("decoder.cache_dtype=uint8 needs a model of opset 10 or later")
    editor = Editor(opened)
    for past, present in presents.items():
        _narrow(editor, past, present, peaks.get(past, 0.0))
    editor.prune_all()
    editor.sort()
    return graphs.store(workspace, opened)


def _narrow(editor: Editor, past_name: str, present_name: str, peak: float) -> None:
    graph = editor.model.graph
    given = next(value for value in graph.inputs if value.name == past_name)
    present = next(value for value in graph.outputs if value.name == present_name)
    new_entries, float_type = past_identities(present), given.dtype
    assert new_entries
    chosen = params.per_tensor((-peak, peak), 8)
    scale = editor.new_weight(f"{past_name}_scale", ir.tensor(chosen.scale))
    zero_point = editor.new_weight(f"{past_name}_zero_point", ir.tensor(chosen.zero_point, BYTE))
    for value in (scale, zero_point):
        graph.register_initializer(value)

    def add(op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        result = editor.new_value(f"{inputs[0].name}/{op_type}")
        graph.append(ir.node(op_type, inputs, attributes, outputs=[result]))
        return result

    def dequantized(integers: ir.Value) -> ir.Value:
        floats = add("DequantizeLinear", integers, scale, zero_point)
        return floats if float_type == FLOAT else add("Cast", floats, to=float_type)

    past_readers = given.uses()
    joins = [(node, place) for node, place in new_entries.uses() if node in {node for node, _ in past_readers}]
    old_entries = dequantized(given)
    given.dtype = BYTE
    for node, place in past_readers:
        node.replace_input_with(place, old_entries)

    present.name = editor.new_value(f"{present_name}_float").name
    floats = new_entries if float_type == FLOAT else add("Cast", new_entries, to=FLOAT)
    integers = add("QuantizeLinear", floats, scale, zero_point)
    integers.name, integers.type, integers.shape = present_name, ir.TensorType(BYTE), present.shape
    graph.outputs[graph.outputs.index(present)] = integers
    rounded_entries = dequantized(integers)
    for node, place in joins:
        node.replace_input_with(place, rounded_entries)
