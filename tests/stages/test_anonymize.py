"""What `--save-node` writes runs and has the features of the original, but none of its data."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from command import onnxfit
from models import case, parse, saved

from onnxfit.stages.analyze import settings
from onnxfit.stages.analyze.anonymize import anonymize
from onnxfit.stages.providers.excerpt import excerpt, runnable
from onnxfit.stages.providers.features import features
from onnxfit.stages.providers.groups import groups
from onnxfit.stages.providers.units import lift_constants, units

HEADER = '<ir_version: 10, opset_import: ["" : 20, "ai.onnx.ml" : {}, "mine" : 1]>'
# All that is private here is the float 0.7317, the integer 7317 (also as a varint, or as two bytes),
# or a text that has "private" in it.
PRIVATE = (np.float32(0.7317).tobytes(), np.int64(7317).tobytes(), b"\x95\x39", bytes([73, 17]), b"private")
TREES = """
    nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [7317, 0, 0],
    nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [0.7317, 0.0, 0.0],
    nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0]"""
WITH_DATA = {
    "linear": """(float[1,2] x) => (float[1,1] y) {
        y = ai.onnx.ml.LinearRegressor <coefficients = [0.7317, 2.0], intercepts = [0.7317]> (x) }""",
    "regression trees": f"""(float[1,8000] x) => (float[1,1] y) {{
        y = ai.onnx.ml.TreeEnsembleRegressor <n_targets = 1, base_values = [0.7317], {TREES}, target_treeids = [0, 0],
            target_nodeids = [1, 2], target_ids = [0, 0], target_weights = [0.7317, 1.0]> (x) }}""",
    "classification trees": f"""(float[1,8000] x) => (string[1] y, float[1,2] z) {{
        y, z = ai.onnx.ml.TreeEnsembleClassifier <classlabels_strings = ["private", "b"], post_transform = "SOFTMAX",
            {TREES}, class_treeids = [0, 0], class_nodeids = [1, 2], class_ids = [0, 1],
            class_weights = [0.7317, 1.0]> (x) }}""",
    "trees of opset 5": """(float[1,8000] x) => (float[1,1] y) {
        y = ai.onnx.ml.TreeEnsemble <n_targets = 1, tree_roots = [0], nodes_featureids = [7317],
            nodes_modes = uint8[1] {6}, nodes_splits = float[1] {0.7317}, membership_values = float[2] {0.7317, nan},
            nodes_truenodeids = [0], nodes_falsenodeids = [1], nodes_trueleafs = [1], nodes_falseleafs = [1],
            leaf_targetids = [0, 0], leaf_weights = float[2] {0.7317, 1}> (x) }""",
    "support vectors": """(float[1,2] x) => (int64[1] y, float[1,2] z) {
        y, z = ai.onnx.ml.SVMClassifier <classlabels_ints = [7317, 1], kernel_type = "RBF", rho = [0.7317],
            kernel_params = [0.5, 0.0, 3.0], vectors_per_class = [1, 1], coefficients = [0.7317, 1.0],
            support_vectors = [0.7317, 1.0, 2.0, 3.0]> (x) }""",
    "labels": """(int64[2] x) => (string[2] y) {
        y = ai.onnx.ml.LabelEncoder <keys_int64s = [7317, 1], values_strings = ["private", "b"],
            default_string = "private"> (x) }""",
    "n-grams": """(int64[3] x) => (float[2] y) {
        y = TfIdfVectorizer <mode = "TFIDF", min_gram_length = 1, max_gram_length = 1, max_skip_count = 0,
            ngram_counts = [0], ngram_indexes = [0, 1], pool_int64s = [7317, 5], weights = [0.7317, 1.0]> (x) }""",
    "regex": '(string[2] x) => (bool[2] y) { y = RegexFullMatch <pattern = "private"> (x) }',
    "table": "(int64[2] x) => (int64[2] y) <int64[3] t = {7317, 1, 2}> { y = Gather(t, x) }",
    "strings": '(int64[2] x) => (string[2] y) <string[2] t = {"private", "b"}> { y = Gather(t, x) }',
    "indices": "(float[8000] x) => (float[2] y) <int64[2] i = {7317, -2}> { y = Gather(x, i) }",
    "divisors": "(int64[2] x) => (int64[2] y) <int64[2] d = {7317, 2}> { y = Div(x, d) }",
    "lone weight": "(float[2] x) => (float[2] y) <float[1] s = {0.7317}> { y = PRelu(x, s) }",
    "channel scales": """(int8[2] x) => (float[2] y) <float[2] s = {0.7317, 1}, int8[2] z = {73, 17}> {
        y = DequantizeLinear <axis = 0> (x, s, z) }""",
    "bodies": """(bool c, float[2,2] x) => (float[4] y) { y = If(c) <
        then_branch = private () => (float[4] private_result) {
            w = Constant <value_floats = [0.7317, 1.0]> ()
            one = Constant <value_ints = [1]> ()
            three = Constant <value = int64[1] {3}> ()
            size = Add(one, three)
            m = Mul(x, w)
            private_result = Reshape(m, size)
        },
        else_branch = b () => (float[4] r) {
            t = Constant <value_ints = [7317, 1, 2, 3]> ()
            r = Cast <to = 1> (t)
        }> }""",
    "custom": """(float[2] x) => (float[2] y) {
        y = mine.Op <blob = "private", w = [0.7317], ids = [7317], t = int64[2] {7317, 1}, axes = [0]> (x) }""",
}
WITH_SETTINGS = {
    "pad": """(float[2,3] x) => (float[2,6] y) <int64[4] p = {0, 1, 0, 2}> { y = Pad <mode = "reflect"> (x, p) }""",
    "reshape": "(float[2,3] x) => (float[3,2] y) <int64[2] s = {3, -1}> { y = Reshape(x, s) }",
    "reduce": "(float[2,3,4] x) => (float[2,1,1] y) <int64[2] a = {1, 2}> { y = ReduceMax(x, a) }",
    "resize": "(float[1,2] x) => (float[1,5] y) <float[2] s = {1, 2.5}> { y = Resize(x, , s) }",
    "clip": "(float[2] x) => (float[2] y) <float a = {-0.3}, float b = {6}> { y = Clip(x, a, b) }",
    "pool": """(float[1,1,5] x) => (float[1,1,3] y) {
        y = MaxPool <kernel_shape = [3], strides = [2], pads = [1, 1]> (x) }""",
    "quantize": "(float[2] x) => (uint8[2] y) <float s = {0.3}, uint8 z = {7}> { y = QuantizeLinear(x, s, z) }",
}


def model_of(text):
    return parse(HEADER.format(5 if "TreeEnsemble " in text else 3) + "g " + text)


def first_unit(proto):
    model = ir.serde.deserialize_model(proto)
    return next(iter([*groups(model), *units(model.graph)])), model.opset_imports


def before_and_after(proto):
    unit, opsets = first_unit(proto)
    before = excerpt(unit.nodes, opsets, in_context=False)
    after = onnx.ModelProto.FromString(before)
    anonymize(after, unit)
    return runnable(before), runnable(after.SerializeToString())


def run(proto):
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    types = {"tensor(float)": np.float32, "tensor(string)": str, "tensor(bool)": bool}
    feed = {each.name: np.ones(each.shape, types.get(each.type) or each.type[7:-1]) for each in session.get_inputs()}
    return [output.shape for output in session.run(None, feed)]


def leaked(data):
    return [private for private in PRIVATE if private in data]


@pytest.mark.parametrize("name", WITH_DATA)
def test_data_is_made_up_and_the_node_stays_what_it_was(name):
    proto = model_of(WITH_DATA[name])
    for annotated in (*proto.graph.initializer, *proto.graph.node[0].attribute):
        annotated.doc_string = "private"
    before, after = before_and_after(proto)
    assert leaked(proto.SerializeToString()) and not leaked(after.SerializeToString())
    if name != "custom":
        onnx.checker.check_model(after, full_check=True)
        assert run(after) == run(before)
    if "trees" not in name and name not in ("labels", "regex", "custom"):  # Their data shows in their features.
        assert features(*first_unit(after)) == features(*first_unit(before))


@pytest.mark.parametrize("name", WITH_SETTINGS)
def test_settings_stay(name):
    before, after = before_and_after(model_of(WITH_SETTINGS[name]))
    before.graph.name = after.graph.name
    assert onnx.printer.to_text(after) == onnx.printer.to_text(before)


def test_a_pattern_is_still_recognised():
    gelu = ir.serde.serialize_model(lift_constants(ir.serde.deserialize_model(case("gelu_exact"))))
    unfold = parse("""g (float[1,6] x) => (float[1,6] y) <int64[3,2] i = {0, 1, 2, 3, 4, 5}, int64[2] s = {1, 6}> {
        [a] w = Gather <axis = 1> (x, i) [b] t = Transpose <perm = [0, 2, 1]> (w) [c] y = Reshape(t, s) }""")
    for proto in (gelu, unfold):
        for place, node in enumerate(proto.graph.node):
            node.name = f"n{place}"
        (before, _), (after, _) = map(first_unit, before_and_after(proto))
        assert before.is_pattern and (after.subject, after.form) == (before.subject, before.form)


def test_every_list_and_text_of_a_standard_operator_is_a_setting_or_known_to_be_data():
    kinds = onnx.AttributeProto
    data = {
        (schema.name, name)
        for schema in onnx.defs.get_all_schemas_with_history()
        if schema.domain == "" and schema.name != "Constant"
        for name, attribute in schema.attributes.items()
        if int(attribute.type) != kinds.GRAPH
        if not settings.is_setting(onnx.NodeProto(op_type=schema.name), kinds(name=name, type=int(attribute.type)))
    }
    assert data == {
        ("ConstantOfShape", "value"),
        ("RegexFullMatch", "pattern"),
        ("StringNormalizer", "stopwords"),
        *(("TfIdfVectorizer", name) for name in ("pool_int64s", "pool_strings", "weights")),
    }


@pytest.mark.parametrize(("name", "ep"), [("linear", "ep=qnn"), ("bodies", "ep=coreml")])
def test_the_command_saves_such_a_node_with_the_same_verdict(name, ep):
    levels = ("--save-node=partial", "--save-node=unknown", "--no-information")
    result = onnxfit("analyze", saved(model_of(WITH_DATA[name])), ep, *levels)
    (file,) = result.job["files"]
    assert not leaked(Path(file).read_bytes())
    again = onnxfit("analyze", file, ep, "--no-information")
    assert again.analysis["nodes"][0]["level"] == result.analysis["nodes"][0]["level"] != "SUPPORTED"
