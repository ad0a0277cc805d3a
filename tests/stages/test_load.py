from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from models import parse, saved, stored, whole
from onnx import TensorProto, helper, numpy_helper

from onnxfit.stages.errors import BadInput
from onnxfit.stages.model import graphs

ADD = "g (float[2,3] x) => (float[2,3] y) { y = Add(x, w) }"


def load(workspace, proto):
    return stored(workspace, Path(saved(proto)))


def sparse(indices, shape=(2, 3)):
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), shape)


def run(proto):
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": np.ones((2, 3), np.float32)})[0]


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
@pytest.mark.parametrize("in_node", [False, True])
def test_sparse_tensors_survive_an_edit(workspace, indices, in_node):
    proto = parse(ADD)
    if in_node:
        proto.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse(indices)))
    else:
        proto.graph.sparse_initializer.append(sparse(indices))
    edited = graphs.store(workspace, graphs.read(workspace, load(workspace, proto).graph))
    assert run(whole(workspace, edited)).tolist() == [[1, 6, 1], [1, 1, 8]]


@pytest.mark.parametrize(
    ("tensor", "cause"), [(sparse([1, 6]), "do not fit"), (sparse([1, 2], (10**6, 10**6)), "which is the limit")]
)
def test_a_bad_sparse_tensor_is_refused(workspace, tensor, cause):
    (proto := parse(ADD)).graph.sparse_initializer.append(tensor)
    with pytest.raises(BadInput, match=cause):
        load(workspace, proto)


def test_prose_may_be_in_another_encoding_but_a_name_may_not(workspace):
    proto = parse("g (float[2] x) => (float[2] y) { [NAME] y = Relu(x) }")
    proto.graph.node[0].doc_string = "C:/Ren?/net.py"
    (path := Path("model.onnx")).write_bytes(proto.SerializeToString().replace(b"?", b"\xe9"))
    assert whole(workspace, stored(workspace, path)).graph.node[0].doc_string == "C:/Ren\\xe9/net.py"
    path.write_bytes(proto.SerializeToString().replace(b"NAME", b"NAM\xe9"))
    with pytest.raises(BadInput, match="not UTF-8"):
        stored(workspace, path)


def test_a_stale_reference_beside_inline_data_is_not_followed(workspace):
    (proto := parse(ADD)).graph.initializer.append(numpy_helper.from_array(np.ones((2, 3), np.float32), "w"))
    proto.graph.initializer[0].external_data.add(key="location", value="gone.data")
    assert run(whole(workspace, load(workspace, proto))).sum() == 12


def test_how_weights_were_saved_does_not_change_the_model(workspace):
    values = np.arange(600, dtype=np.float32).reshape(100, 2, 3)
    raw, typed = parse(ADD), parse(ADD)
    raw.graph.initializer.append(numpy_helper.from_array(values, "w"))
    typed.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT, values.shape, values))
    inline = load(workspace, raw)
    onnx.save(raw, "apart.onnx", save_as_external_data=True, location="apart.data")
    assert inline == load(workspace, typed) == stored(workspace, Path("apart.onnx"))
    assert [workspace.blobs.read(blob) for blob in inline.weights] == [values.tobytes()]


def test_map_types_survive_an_edit(workspace):
    proto = parse("g (map(int64, float) x) => (seq(map(int64, float)) y) { y = com.microsoft.Own(x) }")
    edited = whole(workspace, graphs.store(workspace, graphs.to_ir(workspace, proto)))
    assert (edited.graph.input, edited.graph.output) == (proto.graph.input, proto.graph.output)
    assert edited.graph.input[0].type.map_type.key_type == TensorProto.INT64


@pytest.mark.parametrize(
    "damage",
    [
        lambda graph: graph.node[0].attribute[0].ClearField("type"),
        lambda graph: graph.node[0].attribute[0].ClearField("t"),
        lambda graph: setattr(graph.output[0].type.tensor_type, "elem_type", 99),
    ],
)
def test_a_missing_or_unknown_type_is_refused(workspace, damage):
    damage((proto := parse("g () => (float y) { y = Constant<value = float {1}>() }")).graph)
    with pytest.raises(BadInput, match="type"):
        load(workspace, proto)


def test_unsorted_nodes_are_sorted(workspace):
    record = load(workspace, "g (float[2] x) => (float[2] y) { y = Neg(t) t = Relu(x) }")
    assert [node.op_type for node in whole(workspace, record).graph.node] == ["Relu", "Neg"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("g (float[2] x) => (float[2] y) { y = Neg(t) t = Relu(y) }", "cycle"),
        ("g (float[2] x) => (float[2] y) { y = Neg(x) y = Relu(x) }", "two sources"),
        ("g (float[2] x) => (float[2] y) { y = Neg(z) }", "nothing gives the value 'z'"),
        ("g (float[2] x) => (float[2] y) <float[2] w = {1}> { y = Add(x, w) }", "does not fill"),
        ('g (float[2] x) => (float[2] y) { y = f.F(x) } <domain: "f"> F (a) => (b) { b = f.F(a) }', "call themselves"),
    ],
)
def test_a_graph_that_is_none_is_refused(workspace, text, cause):
    with pytest.raises(BadInput, match=cause):
        load(workspace, text)
