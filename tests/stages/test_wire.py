"""The loader against `onnx.load`: a file gives the same model, or one line that says what is wrong with it."""

import random
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import stored, whole
from onnx import TensorProto, helper, numpy_helper

from onnxfit.stages.errors import BadInput
from onnxfit.stages.model import graphs, save, wire

TYPES = sorted(helper.get_all_tensor_dtypes())


def tensor(dice, name, data_type=None):
    data_type = data_type or dice.choice(TYPES)
    shape = dice.choice([[], [0], [3], [255], [256], [1023], [3, 701], [4097]])
    if data_type == TensorProto.STRING:
        return helper.make_tensor(name, data_type, shape, [b"location"] * int(np.prod(shape)))
    values = np.random.default_rng(dice.randrange(99)).integers(0, 2, shape) + (data_type == TensorProto.FLOAT8E8M0)
    values = np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(data_type))
    return (
        numpy_helper.from_array(values, name)
        if dice.random() < 0.5
        else helper.make_tensor(name, data_type, shape, values)
    )


def graph(dice, name, depth):
    nodes = [helper.make_node("Constant", [], [f"{name}c"], value=tensor(dice, ""), doc_string="location")]
    nodes.append(helper.make_node("Own", [f"{name}w"], [f"{name}y"], domain="test", some=[tensor(dice, "a")] * 2))
    if depth:
        nodes[1].attribute.append(helper.make_attribute("body", graph(dice, f"{name}b", depth - 1)))
        nodes[1].attribute.append(helper.make_attribute("bodies", [graph(dice, f"{name}l", depth - 1)]))
    weights = [tensor(dice, f"{name}w"), tensor(dice, f"{name}f", TensorProto.FLOAT)]
    return helper.make_graph(nodes, name, [], [helper.make_empty_tensor_value_info(f"{name}y")], weights)


def model(seed):
    """Tensors of any type, size and encoding, in every place that can hold one."""
    dice, opsets = random.Random(seed), [helper.make_opsetid("", 21), helper.make_opsetid("test", 1)]
    body = [helper.make_node("Constant", [], ["y"], value=tensor(dice, ""))]
    defaults = [helper.make_attribute("default", tensor(dice, "d"))]
    function = helper.make_function("test", "Local", [], ["y"], body, opsets, attribute_protos=defaults)
    return helper.make_model(graph(dice, "g", seed % 3), opset_imports=opsets, functions=[function], ir_version=10)


def tensors(message):
    for field, value in message.ListFields():
        for item in (value if field.is_repeated else [value]) if field.message_type else ():
            yield from [item] if isinstance(item, TensorProto) else tensors(item)


def by_value(proto):
    """With each tensor in one encoding."""
    for each in tensors(proto):
        if each.data_type != TensorProto.STRING:
            each.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(each), each.name))
    return proto


@pytest.mark.parametrize("seed", range(30))
def test_a_valid_model_comes_back_the_same_by_every_way(workspace, seed):
    onnx.save(model(seed), path := Path("model.onnx"))
    expected, record = by_value(model(seed)), stored(workspace, path)
    assert by_value(whole(workspace, record)) == expected

    edited = graphs.store(workspace, graphs.read(workspace, record.graph))
    assert edited.weights == record.weights

    for name, parts in zip(
        ("out.onnx", "out.data"), save.with_data_file(workspace.blobs, record, "out.data"), strict=True
    ):
        Path(name).write_bytes(b"".join(wire.chunks(parts)))
    assert stored(workspace, Path("out.onnx")) == record


def test_the_seeds_cover_every_type():
    assert {each.data_type for seed in range(30) for each in tensors(model(seed))} == set(TYPES)


def damaged(data, dice, places):
    place = dice.choice(places)
    match dice.randrange(5):
        case 0:
            return data[:place]
        case 1:
            return data[:place] + data[place + dice.randint(1, 9) :]
        case 2:
            return data[:place] + bytes([data[place] ^ 1 << dice.randrange(8)]) + data[place + 1 :]
        case _:
            return data[:place] + dice.randbytes(1) + data[place + 1 :]


def outcome(workspace, path):
    try:
        return whole(workspace, stored(workspace, path))
    except BadInput as error:
        assert "\n" not in str(error)
        return None


def test_a_damaged_model_is_read_as_onnx_reads_it_or_refused(workspace, seeds=range(6), tries=150):
    accepted = 0
    for seed in seeds:
        dice, proto = random.Random(seed), model(seed)
        data = proto.SerializeToString()
        # Most bytes are zeros and ones in tensors, where damage is only another value.
        counts = Counter(data)
        places = [place for place, byte in enumerate(data) if counts[byte] < 150]
        for _ in range(tries):
            (path := Path("model.onnx")).write_bytes(damaged(data, dice, places))
            if ours := outcome(workspace, path):
                theirs = onnx.load(path, load_external_data=False)
                if rb"\x" not in ours.SerializeToString():  # Prose that is not UTF-8 is escaped.
                    assert by_value(ours) == by_value(theirs)
                accepted += 1
    assert 0 < accepted < len(seeds) * tries


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("syntax", ["onnxtxt", "textproto"])
def test_a_damaged_text_model_is_read_or_refused(workspace, syntax, tries=300):
    dice, text = random.Random(0), (Path(__file__).parents[1] / "cases" / "subgraph_capture.onnxtxt").read_text()
    data = (text if syntax == "onnxtxt" else str(onnx.parser.parse_model(text))).encode()
    outcomes = set()
    for _ in range(tries):
        place, word = dice.randrange(len(data)), dice.choice([b"9" * 30, b"1e999", b"-", b'"', b"\\", b"{", b"\0"])
        mutant = damaged(data, dice, [place]) if dice.random() < 0.5 else data[:place] + word + data[place:]
        (path := Path(f"model.{syntax}")).write_bytes(mutant)
        outcomes.add(outcome(workspace, path) is None)
    assert outcomes == {True, False}
