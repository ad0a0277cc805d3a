import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from models import CASES, case, parse, stored, whole

from onnxfit.stages.errors import BadInput
from onnxfit.stages.model.records import File
from onnxfit.stages.partition.blocks import partition
from onnxfit.stages.partition.extract import extract
from onnxfit.stages.partition.validate import validate


class Net:
    """Writes a graph in ONNX's text syntax, with nodes named `node_17` and random weights."""

    def __init__(self, quantized=False):
        self.lines, self.quantized = [], quantized

    def __call__(self, op, *inputs):
        self.lines.append(f"v{len(self.lines)} = {op}({', '.join(inputs)})")
        value = f"v{len(self.lines) - 1}"
        if self.quantized and "Linear" not in op:
            return self("DequantizeLinear", self("QuantizeLinear", value, "scale"), "scale")
        return value

    def conv(self, x, stride=1, weight="k"):
        return self("Relu", self(f"Conv<strides=[{stride},{stride}], pads=[1,1,1,1]>", x, weight))

    def model(self, inputs, *outputs):
        head = f"g ({inputs}) => ({', '.join(outputs)}) <float scale = {{0.1}}, float[4] twice = {{1,1,2,2}}>"
        model = parse(head + "{" + "\n".join(self.lines) + "}")
        random = np.random.default_rng(0)
        for name, shape in {"w": (4, 4), "b": (4,), "k": (4, 4, 3, 3), "k2": (4, 8, 3, 3), "k4": (4, 16, 3, 3)}.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(size=shape).astype("f"), name))
        for place, node in enumerate(model.graph.node):
            node.name = f"node_{place}"
        return model


def transformer(layers=6, pre_norm=False, quantized=False):
    n = Net(quantized)
    x, mask = n("MatMul", "x", "w"), n("Neg", "mask")

    def attention(x):
        q, k, v = (n("MatMul", x, "w") for _ in range(3))
        return n("MatMul", n("MatMul", n("Softmax", n("Add", n("MatMul", q, n("Transpose", k)), mask)), v), "w")

    for _ in range(layers):
        for f in (attention, lambda x: n("MatMul", n("Relu", n("MatMul", x, "w")), "w")):
            if pre_norm:
                x = n("Add", x, f(n("LayerNormalization", x, "b")))
            else:
                x = n("LayerNormalization", n("Add", x, f(x)), "b")
    return n.model("float[4,4] x, float[4,4] mask", n("MatMul", x, "w"))


def detector():
    n = Net()
    x, levels = n.conv("x", 2), []
    for _ in range(3):
        x = n.conv(x, 2)
        levels.append(x := n("Add", x, n.conv(n.conv(x))))
    pools = [n.conv(x)]
    for _ in range(3):
        pools.append(n("MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>", pools[-1]))
    down = [n.conv(n("Concat<axis=1>", *pools), weight="k4")]
    for lateral in levels[1::-1]:
        down.append(n.conv(n("Concat<axis=1>", n("Resize", down[-1], '""', "twice"), lateral), weight="k2"))
    up = [down[-1]]
    for lateral in down[1::-1]:
        up.append(n.conv(n("Concat<axis=1>", n.conv(up[-1], 2), lateral), weight="k2"))
    return n.model("float[1,4,32,32] x", *(n.conv(n.conv(level)) for level in up))


def blocks_of(workspace, model, granularity="layer"):
    return partition(workspace, stored(workspace, model).structure, granularity)


def check(workspace, model, document):
    path = Path("partition.json")
    path.write_text(json.dumps(document, indent=1), encoding="utf-8-sig", newline="\r\n")
    return validate(workspace, stored(workspace, model).structure, File(path, "", ""))


@pytest.mark.parametrize("pre_norm", [False, True])
@pytest.mark.parametrize("quantized", [False, True])
def test_each_layer_is_a_block_and_the_shared_mask_does_not_leak(workspace, pre_norm, quantized):
    model = transformer(6, pre_norm, quantized)
    result = blocks_of(workspace, model)
    layers = [block for block in result.blocks if block.kind == "TransformerLayer"]
    assert [sum(model.graph.node[i].op_type == "MatMul" for i in b.nodes) for b in layers] == [8] * 6
    assert len({len(block.nodes) for block in layers[1:]}) == 1
    assert result.quantized == quantized
    validation = check(workspace, model, result.document())
    assert validation.faults == ()
    assert [b.nodes for b in validation.partition.blocks] == [b.nodes for b in result.blocks]


def test_sublayers(workspace):
    kinds = [block.kind for block in blocks_of(workspace, transformer(), "sublayer").blocks]
    assert kinds[1:-1] == ["SelfAttentionBlock", "FFNBlock"] * 6


def test_a_detector(workspace):
    result = blocks_of(workspace, detector())
    expected = "stem stage_0 stage_1 stage_2 sppf fpn_0 fpn_1 pan_0 pan_1 detection_head"
    assert " ".join(block.name for block in result.blocks) == expected
    assert check(workspace, detector(), result.document()).faults == ()


def test_layers_above_a_quarter_are_split(workspace):
    model = transformer(2)
    result = blocks_of(workspace, model)
    assert max(len(block.nodes) for block in result.blocks) <= len(model.graph.node) / 4
    assert check(workspace, model, result.document()).faults == ()


@pytest.mark.parametrize("name", sorted(path.stem for path in CASES.glob("*.onnxtxt")))
def test_awkward_models_give_a_valid_file_once_named(workspace, name):
    model = case(name)
    for place, node in enumerate(model.graph.node):
        node.name = f"node_{place}"
    assert check(workspace, model, blocks_of(workspace, model).document()).faults == ()


@pytest.mark.parametrize("name", ["unnamed_nodes", "duplicate_node_names"])
def test_nodes_without_names_have_blocks_but_no_file(workspace, name):
    result = blocks_of(workspace, case(name))
    assert result.blocks
    assert "onnxfit optimize" in result.unwritable


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda blocks: blocks[1]["end_nodes"].remove("node_1"), "leaks"),
        (lambda blocks: blocks[1]["end_nodes"].remove("node_1"), "overlaps"),
        (lambda blocks: blocks[1]["end_nodes"].remove("node_1"), "more than 25%"),
        (lambda blocks: blocks[2].update(end_nodes=blocks[3]["end_nodes"]), "2 layers"),
        (lambda blocks: blocks[2]["start_nodes"].extend(blocks[2]["end_nodes"]), "redundant"),
        (lambda blocks: blocks[2]["end_nodes"].append("node_0"), "no start node reaches"),
        (lambda blocks: blocks[2]["start_nodes"].append("w"), "no node 'w'"),
        (lambda blocks: blocks[2].update(resolved_nodes=[]), "resolved_nodes"),
        (lambda blocks: blocks[2].update(name="layer_0"), "2 blocks are named"),
        (lambda blocks: blocks[2].pop("description"), "description"),
        (lambda blocks: blocks.pop(), "in no block"),
        (lambda blocks: blocks.pop(), "num_subgraphs"),
    ],
)
def test_faults(workspace, change, fault):
    document = blocks_of(workspace, transformer()).document()
    change(document["subgraphs"])
    assert any(fault in line for line in check(workspace, transformer(), document).faults)


def test_a_file_that_is_not_json(workspace):
    Path("partition.json").write_bytes(b"\xff{")
    with pytest.raises(BadInput, match="not JSON"):
        validate(workspace, stored(workspace, transformer()).structure, File(Path("partition.json"), "", ""))


@pytest.mark.parametrize("make", [transformer, detector])
def test_extracted_blocks_in_a_row_compute_the_model(workspace, make):
    def run(proto, values):
        session = ort.InferenceSession(proto.SerializeToString())
        outputs = session.run(None, {value.name: values[value.name] for value in session.get_inputs()})
        return dict(zip((value.name for value in session.get_outputs()), outputs, strict=True))

    proto, random = make(), np.random.default_rng(0)
    shapes = {value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in proto.graph.input}
    values = {name: random.normal(size=shape).astype("f") for name, shape in shapes.items()}
    expected = run(proto, values)
    for block in blocks_of(workspace, proto).blocks:
        values |= run(whole(workspace, extract(workspace, stored(workspace, proto), block.nodes)), values)
    for name, value in expected.items():
        np.testing.assert_allclose(values[name], value, atol=1e-4 * np.abs(value).max())
