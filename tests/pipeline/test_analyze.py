"""The analyzer through the command, with Qualcomm's compiler as the judge wherever it can be."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from command import console, onnxfit
from models import CASES, EXAMPLE, parse, saved
from placement import placement

LONE_ERF = "g (float[2,8] x) => (float[2,8] y) { [a] r = Relu(x) [erf] e = Erf(r) [b] y = Tanh(e) }"
GELU = """g (float[2,8] x) => (float[2,8] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}>
    { [div] d = Div(x, root) [erf] e = Erf(d) [add] a = Add(e, one) [mul] m = Mul(x, a) [half] y = Mul(m, half) }"""
QUANTIZED = """g (float[1,2,4,4] x) => (float[1,2,4,4] y)
    <float s = {0.1}, uint8 z = {128}, uint8[2,2,1,1] w = {1,2,3,4}> {
    [q0] a = QuantizeLinear(x, s, z) [dq0] b = DequantizeLinear(a, s, z) [dqw] v = DequantizeLinear(w, s, z)
    [conv] c = Conv(b, v) [q1] d = QuantizeLinear(c, s, z) [dq1] y = DequantizeLinear(d, s, z) }"""
MODELS = {
    "lone erf": LONE_ERF,
    "whole gelu": GELU,
    "six dimensions": """g (float[2,2,2,2,2,2] x) => (float[64] y) <int64[1] flat = {64}>
        { [t] t = Transpose<perm=[5,4,3,2,1,0]>(x) [r] r = Reshape(t, flat) [n] y = Neg(r) }""",
    "windows of a batch of one": """g (float[1,4,4,8] x) => (float[4,4,8] y)
        <int64[6] a = {1,2,2,2,2,8}, int64[3] b = {4,4,8}>
        { [r] r = Reshape(x, a) [t] t = Transpose<perm=[0,1,3,2,4,5]>(r) [s] s = Reshape(t, b) [n] y = Neg(s) }""",
    "dynamic": "g (float[n,8] x) => (float[n,8] y) { [a] r = Relu(x) [b] y = Tanh(r) }",
    "folded at load": """g (float[2,8] x) => (float[2,8] y) <float c = {0.5}>
        { [erf] e = Erf(c) [shape] s = Shape(x) [r] r = Reshape(x, s) [mul] y = Mul(r, e) }""",
    "expanded by the cpu": """g (float[2,8] x) => (float[2,8] y) { [i] i = Identity(x) [h] h = HardSwish(i) [n]
        y = Neg(h) }""",
    "half precision": """g (float16[2,8] x) => (float16[2,8] y)
        { [a] t = Tanh(x) [s] s = Softmax(t) [erf] e = Erf(s) [n] y = Neg(e) }""",
    "branches around a fallback": """g (float[2,8] x) => (float[2,8] y)
        { [a] a = Relu(x) [erf] e = Erf(a) [b] b = Tanh(a) [c] c = Add(e, b) [acos] d = Acos(c) [n] y = Neg(d) }""",
    "int64 at the edges": "g (int64[2,8] x) => (int64[8,2] y) { [t] y = Transpose(x) }",
    "int64 inside": """g (int64[2,8] x) => (float[8,2] y) { [t] t = Transpose(x) [a] a = Add(t, t) [c]
        y = Cast<to=1>(a) }""",
    "sized by data": """g (float[8] x) => (float[1,?] y) { [a] a = Relu(x) [nz] n = NonZero(a) [c]
        y = Cast<to=1>(n) }""",
    "dynamic where static would fail": """g (int64[n,2,2,2] x) => (float[n,2,2,2,1] y) <int64[1] last = {4}>
        { [u] u = Unsqueeze(x, last) [c] y = Cast<to=1>(u) }""",
    "transposed between quantizers": """g (float[2,4] x) => (float[4,2] y) <float s = {0.1}, uint8 z = {3}> {
        [a] a = Tanh(x) [q] q = QuantizeLinear(a, s, z) [t] t = Transpose(q) [d] d = DequantizeLinear(t, s, z)
        [b] y = Tanh(d) }""",
    "16-bit quantizers and a quantized setting": """g (float[2,4] x) => (float[2,6] y)
        <float s = {0.1}, uint16 z = {3}, int64[4] pads = {0,1,0,1}> { [a] a = Tanh(x)
        [q] q = com.microsoft.QuantizeLinear(a, s, z) [d] d = com.microsoft.DequantizeLinear(q, s, z)
        [v] v = com.microsoft.DequantizeLinear(z, s, z) [pad] p = Pad(d, pads, v)
        [r] r = com.microsoft.QuantizeLinear(p, s, z) [e] e = com.microsoft.DequantizeLinear(r, s, z)
        [b] y = Tanh(e) }""",
    **{
        f"a quantized {op}": f"""g (float[2,4] x) => (float[?,?] y) <float s = {{0.1}}, uint8 z = {{3}}> {{
        [a] a = Tanh(x) [q] q = QuantizeLinear(a, s, z) [d] d = DequantizeLinear(q, s, z) [op] p = {op}(d)
        [r] r = QuantizeLinear(p, s, z) [e] e = DequantizeLinear(r, s, z) [b] y = Tanh(e) }}"""
        for op in ("Erf", "ReduceProd", "Softsign")
    },
    "a quantized NonZero": """g (float[8] x) => (int64[1,?] y) <float s = {0.1}, uint8 z = {3}>
        { [a] a = Tanh(x) [q] q = QuantizeLinear(a, s, z) [d] d = DequantizeLinear(q, s, z) [nz] y = NonZero(d) }""",
    "sequences": """g (float[4,2] x) => (float[2,2] y) <int64 i = {0}, int64 n = {2}>
        { [split] s = SplitToSequence(x, n) [at] y = SequenceAt(s, i) }""",
    "the default domain by name": """<ir_version: 8, opset_import: ["ai.onnx" : 17]>
        g (float[2] x) => (float[2] y) { [r] y = ai.onnx.Relu(x) }""",
    "quantized": QUANTIZED.replace("Conv(b, v)", "Add(b, v)").replace("2,2,1,1", "4"),
    "loop": """g (float[2,8] x, int64 n, bool c) => (float[2,8] y) { [a] a = Relu(x) [loop] y = Loop(n, c, a)
        <body = b (int64 i, bool k, float[2,8] v) => (bool l, float[2,8] w) { [keep] l = Identity(k) [in]
        w = Neg(v) }> }""",
    "simple if": """g (float[2,8] x, bool c) => (float[2,8] y) { [if] y = If(c) <
        then_branch = a () => (float[2,8] p) { [p] p = Relu(x) }, else_branch = b () => (float[2,8] q) { [q]
        q = Neg(x) }> }""",
    "if around a fallback": """g (float[2,8] x, bool c) => (float[2,8] y) { [if] y = If(c) <
        then_branch = a () => (float[2,8] p) { [p] p = Erf(x) }, else_branch = b () => (float[2,8] q) { [q]
        q = Neg(x) }> }""",
    "captures": (CASES / "subgraph_capture.onnxtxt").read_text(),
}
NEAR_MISS = (CASES / "gelu_near_miss.onnxtxt").read_text().replace("batch", "2")


def fallen(result):
    return {name for name, level in result.levels.items() if level != "SUPPORTED"}


@pytest.mark.parametrize("name", MODELS)
def test_rules_and_compile_both_agree_with_the_compiler(name):
    truth = placement(saved(MODELS[name]), {})
    for flags, source in (([], "measured"), (["--compile"], "compiled")):
        result = onnxfit("analyze", "model.onnx", "ep=qnn", "--no-information", *flags)
        assert fallen(result) == {node for node, _ in truth["cpu"]}
        assert result.analysis["partitions"] == truth["partitions"]
        assert result.status == int(bool(truth["cpu"]))
        assert {node["source"] for node in result.analysis["nodes"]} == {source}
        assert result.analysis["disagreements"] == []


def test_a_near_miss_of_gelu_compiles_and_is_wrong_until_it_is_built():
    assert placement(saved(NEAR_MISS), {})["cpu"] == []
    for flags in ([], ["--compile"]):
        (cause,) = onnxfit("analyze", "model.onnx", "ep=qnn", *flags).analysis["causes"]
        assert (cause["kind"], cause["level"]) == ("wrong_result", "UNSUPPORTED")
    assert onnxfit("build", "model.onnx", "ep=qnn").job["verification"]["device"]["passed"]


def test_a_cpu_node_that_onnx_runtime_moved_and_renamed_is_not_lost():
    assert [op_type for _, op_type in placement(saved(QUANTIZED), {})["cpu"]] == ["QuantizeLinear", "DequantizeLinear"]
    assert fallen(onnxfit("analyze", "model.onnx", "ep=qnn", "--compile")) == {"q0", "dq1"}


def test_causes_are_ranked_by_cost_and_carry_their_fix():
    analysis = onnxfit("analyze", EXAMPLE, "ep=qnn").analysis
    first, second = analysis["causes"]
    assert (first["nodes"], first["fix"]) == (3, ["--enable-additive-attention-mask"])
    assert "Attention" in first["current"] and "bool" in first["current"] and first["target"]
    assert first["partitions"] > second["partitions"] > 0
    assert analysis["optimization_config"].keys() == {"additive_attention_mask", "gathernd_to_gather"}
    assert {node["module"] for node in analysis["nodes"] if node["op_type"] == "Attention"} == {
        f"layers.{n}" for n in range(3)
    }


def test_lint_only_has_the_same_lint():
    full, lint_only = (onnxfit("analyze", EXAMPLE, "ep=qnn", *flag).analysis for flag in ([], ["--no-information"]))
    assert (lint_only["lint"], lint_only["nodes"]) == (full["lint"], full["nodes"])
    assert (lint_only["optimization_config"], lint_only["information"]) == (None, [])


@pytest.mark.parametrize(("shape", "fix"), [("batch,8", "+shapes.batch=1"), ("?,8", "+shapes.x=[1,8]")])
def test_one_dynamic_dimension_is_one_cause_whose_fix_works(shape, fix):
    model = saved(GELU.replace("2,8", shape))
    (cause,) = onnxfit("analyze", model, "ep=qnn").analysis["causes"]
    assert (cause["kind"], cause["nodes"], cause["fix"]) == ("dynamic_input", 5, [fix])
    assert onnxfit("analyze", model, "ep=qnn", fix).status == 0


def test_a_dimension_whose_name_hydra_cannot_spell_is_pinned_by_flag():
    model = parse(MODELS["dynamic"])
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "past + 1.x"
    (cause,) = onnxfit("analyze", saved(model), "ep=qnn").analysis["causes"]
    assert onnxfit("analyze", "model.onnx", "ep=qnn", *cause["fix"]).status == 0


def test_a_size_that_depends_on_data_is_not_blamed_on_the_inputs():
    (cause,) = onnxfit("analyze", saved(MODELS["sized by data"]), "ep=qnn").analysis["causes"]
    assert (cause["kind"], cause["fix"]) == ("data_dependent_shape", [])


def test_a_fused_node_passes_its_verdict_to_its_parts():
    result = onnxfit("analyze", CASES / "layernorm_exact.onnxtxt", "ep=qnn")
    assert set(result.levels.values()) == {"PARTIAL"}
    assert [(p["kind"], p["level"]) for p in result.analysis["patterns"]] == [("layer_norm", "PARTIAL")]


def test_the_nodes_of_local_functions_count_and_decide_their_calls():
    text = (CASES / "local_functions.onnxtxt").read_text()
    assert onnxfit("analyze", saved(text), "ep=qnn").levels == dict.fromkeys(
        ["default_call", "nested_call", "leak", "inner_call", "add"], "SUPPORTED"
    )
    result = onnxfit("analyze", saved(text.replace("Add (t, v)", "Erf (t)")), "ep=qnn")
    assert fallen(result) == {"nested_call", "add"}


def test_a_classifier_that_ends_in_a_map():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 1]>
        g (float[1,2] x) => (seq(map(int64, float)) y)
        { [s] s = Softmax(x) [zip] y = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1]>(s) }""")
    assert onnxfit("analyze", saved(model), "ep=cpu").status == 0
    assert onnxfit("analyze", "model.onnx", "ep=qnn", "--compile").levels == {"s": "SUPPORTED", "zip": "PARTIAL"}


def test_unnamed_nodes_are_told_apart():
    result = onnxfit(
        "analyze", saved("g (float[2] x) => (float[2] y) { r = Relu(x) e = Erf(r) y = Tanh(e) }"), "ep=qnn"
    )
    assert [(n["name"], n["level"]) for n in result.analysis["nodes"]] == [
        ("", "SUPPORTED"),
        ("", "PARTIAL"),
        ("", "SUPPORTED"),
    ]


@pytest.mark.parametrize("ep", ["qnn", "cpu", "cuda"])
def test_what_cannot_run_is_never_a_pass(ep):
    custom = onnxfit("analyze", CASES / "unknown_custom_domain.onnxtxt", f"ep={ep}")
    assert (custom.status, custom.levels["before"], custom.levels["vendor_op"]) == (1, "SUPPORTED", "UNKNOWN")
    assert not custom.analysis["lint"]["passed"]
    assert onnxfit("analyze", CASES / "duplicate_node_names.onnxtxt", f"ep={ep}").analysis["lint"]["errors"] == 2
    mismatch = saved("g (float[2] x, int32[2] i) => (float[2] y) { [r] r = Relu(x) [add] y = Add(r, i) }")
    assert onnxfit("analyze", mismatch, f"ep={ep}").levels["add"] == "UNSUPPORTED"
    assert onnxfit("analyze", saved(LONE_ERF.replace("Erf", "Relu"), opset=999), f"ep={ep}").status == 1


@pytest.mark.parametrize("ep", ["qnn", "cpu"])
def test_no_kernel_anywhere_is_unsupported(ep):
    result = onnxfit("analyze", saved("g (bfloat16[2] x) => (bfloat16[2] y) { [t] y = Tanh(x) }"), f"ep={ep}")
    assert result.levels == {"t": "UNSUPPORTED"}
    assert "CPU" in result.analysis["nodes"][0]["reason"]


def test_what_the_compiler_accepts_and_cannot_finalize_is_unsupported():
    model = saved("""g (float[1,4,8] x) => (float[1,4,8] y)
        <float two = {2}, float eps = {0.001}, float[8] w = {1,2,3,4,5,6,7,8}>
        { p = Pow(x, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, eps) s = Sqrt(e) r = Reciprocal(s)
        n = Mul(x, r) y = Mul(w, n) }""")
    with pytest.raises(Exception, match="finalize"):
        placement(model, {})
    analysis = onnxfit("analyze", model, "ep=qnn").analysis
    assert analysis["lint"]["errors"] and analysis["optimization_config"] == {
        "reciprocalmul_div": True,
        "avoid_compiler_faults": True,  # For the Pow.
    }


def test_probes_settle_the_unknown_and_are_shared_between_models():
    lstm = """g (float[3,1,2] x) => (float[3,1,1,1] y) <float[1,4,2] w = {1,2,3,4,5,6,7,8}, float[1,4,1] r = {1,2,3,4}>
        { [NAME] e = LSTM<hidden_size=1, activations=["Relu", "Tanh", "Tanh"]>(x, w, r) y = AFTER(e) }"""
    first = saved(lstm.replace("NAME", "e").replace("AFTER", "Relu"))
    assert onnxfit("analyze", first, "ep=qnn").levels["e"] == "UNKNOWN"
    probed = onnxfit("analyze", first, "ep=qnn", "--run-unknown-op")
    assert probed.analysis["nodes"][0]["source"] == "probe" and probed.ran.count("probe") == 1
    assert fallen(probed) == {name for name, _ in placement(first, {})["cpu"]}
    second = onnxfit("analyze", saved(lstm.replace("NAME", "f").replace("AFTER", "Tanh")), "ep=qnn", "--run-unknown-op")
    assert "check" in second.ran and "probe" not in second.ran and second.levels["f"] == probed.levels["e"]


def test_another_chip_is_judged_by_probes():
    result = onnxfit("analyze", saved(LONE_ERF), "ep=qnn", "ep.soc_model=62")
    assert fallen(result) == {"erf"}
    assert {node["source"] for node in result.analysis["nodes"]} == {"probe"}


def test_compile_shows_where_the_rules_were_wrong():
    Path("rules").mkdir()
    book = {"format": 1, "provider": "qnn", "devices": ["npu"], "source": "measured", "basis": "wishes"}
    book |= {
        "options": {"soc_model": "60", "htp_arch": "73"},
        "rules": {op: [{"outcome": "takes"}] for op in ("Relu", "Erf", "Tanh")},
    }
    Path("rules/qnn-npu.json").write_text(json.dumps(book))
    assert onnxfit("analyze", saved(LONE_ERF), "ep=qnn", "analyze.rules=rules").status == 0
    analysis = onnxfit("analyze", "model.onnx", "ep=qnn", "analyze.rules=rules", "--compile").analysis
    assert analysis["disagreements"] == [{"name": "erf", "op_type": "Erf", "rules": "SUPPORTED", "compiler": "PARTIAL"}]
    assert "not supported by QNN" in analysis["nodes"][1]["reason"]


@pytest.mark.parametrize(
    "words",
    [
        ["ep=cuda", "--compile"],
        ["ep=openvino", "--run-unknown-op"],
        ["ep=qnn", "+ep.options.backend_type=gpu", "--compile"],
    ],
)
def test_a_provider_that_is_absent_or_cannot_start_is_no_verdict(words):
    result = onnxfit("analyze", saved(LONE_ERF), *words)
    assert (result.status, result.job["analysis"]) == (3, [])
    assert "pip install" in result.job["error"]


@pytest.mark.parametrize(
    ("provider", "hint"),
    [("ov", "pip install onnxruntime-ep-openvino"), ("trt", "onnxruntime-ep-nv-tensorrt-rtx`"), ("vitis", "installer")],
)
def test_the_hint_for_an_absent_provider_names_its_makers_package(provider, hint):
    assert hint in onnxfit("analyze", saved(LONE_ERF), f"ep={provider}", "--compile").job["error"]


@pytest.mark.skipif("OPENVINO_PYTHON" not in os.environ, reason="OpenVINO needs an environment of its own")
def test_openvino_in_its_own_environment_agrees_with_its_rules():
    model = saved(
        """g (float[2,4,4] x) => (float[2] y) { [a] a = Det(x) [b] b = Neg(a) [c] c = Abs(b) [d]
        d = Tanh(c) [e] y = Relu(d) }"""
    )
    python = f"ep.python={os.environ['OPENVINO_PYTHON']}"
    result = onnxfit("analyze", model, "ep=openvino", python, "--compile")
    assert result.levels["a"] == "PARTIAL" and result.levels["e"] == "SUPPORTED"
    assert result.analysis["disagreements"] == []
    assert onnxfit("analyze", model, "ep=openvino", "device=npu", python, "--compile").status == 3


def test_auto_says_what_it_chose_and_all_covers_every_provider():
    model = saved(GELU)
    assert "ep=auto chose qnn/npu" in console("analyze", model).stdout
    assert onnxfit("analyze", model, "--device", "CPU").analysis["ep"] == "cpu"
    sources = {
        (each["ep"], each["device"]): each["source"]
        for each in onnxfit("analyze", model, "ep=all", "device=all").job["analysis"]
    }
    assert {key for key, source in sources.items() if source == "measured"} == {
        ("qnn", "npu"),
        ("cpu", "cpu"),
        ("openvino", "cpu"),
        ("openvino", "npu"),
    }
    assert len(sources) == 12
    assert "cuda/gpu*" in console("analyze", model, "ep=all").stdout


@pytest.mark.parametrize("spelling", ["QNN", "QNNExecutionProvider", "qnnexecutionprovider"])
def test_a_provider_may_be_spelt_in_any_way(spelling):
    assert onnxfit("analyze", saved(LONE_ERF), "--ep", spelling).analysis["ep"] == "qnn"


def test_saved_nodes_run_and_get_the_same_verdict():
    files = onnxfit("analyze", EXAMPLE, "ep=qnn", "--save-node", "partial").job["files"]
    assert len(files) == 4
    for file in files[:2]:
        onnx.checker.check_model(file, full_check=True)
        session = onnxruntime.InferenceSession(file)
        kinds = {"tensor(float)": np.float32, "tensor(bool)": bool}
        session.run(None, {each.name: np.ones(each.shape, kinds[each.type]) for each in session.get_inputs()})
        assert set(onnxfit("analyze", file, "ep=qnn").levels.values()) == {"PARTIAL"}


def test_a_node_name_cannot_choose_where_it_is_saved_or_steer_the_terminal():
    model = parse(LONE_ERF)
    model.graph.node[1].name = "../../[bold]\x1b[2Jx"
    result = console("analyze", saved(model), "ep=qnn", "--save-node", "partial")
    assert "\x1b" not in result.stdout and r"../../[bold]\x1b[2Jx" in result.stdout
    assert len(list(Path("model.qnn-npu.nodes").glob("*.onnx"))) == 1


def test_module_tags_name_findings_and_reveal_patterns_in_unknown_forms():
    model = saved("g (float[2,8] x) => (float[2,8] y) { [erf] e = Erf(x) [m] m = Mul(e, x) [s] y = Add(m, x) }")
    tag = "/Bert/Layer.0/GELUActivation"
    Path("tags.json").write_text(
        "\ufeff" + json.dumps({"nodes": dict.fromkeys(["erf", "m", "s"], tag)}), encoding="utf-8"
    )
    assert onnxfit("analyze", model, "ep=qnn").analysis["patterns"] == []
    analysis = onnxfit("analyze", model, "ep=qnn", "--htp-metadata", "tags.json").analysis
    assert [(p["kind"], p["module"], p["level"]) for p in analysis["patterns"]] == [("gelu", tag, "PARTIAL")]
    assert analysis["causes"][0]["examples"] == [tag]


@pytest.mark.parametrize(
    ("validator", "text", "words"),
    [
        ("constant_folding", MODELS["folded at load"], "1 Erf"),
        ("dynamic_input", MODELS["dynamic"], "[n, 8]"),
        ("pattern_matching", NEAR_MISS, "looks like gelu"),
        (
            "qdq",
            QUANTIZED.replace("(d, s, z)", "(d, t, z)").replace("<float s", "<float t = {0.5}, float s"),
            "scale 0.5",
        ),
        ("shape_inference", MODELS["sized by data"], "2 tensors"),
    ],
)
def test_each_validator_speaks_only_of_its_own_fault(validator, text, words):
    result = onnxfit("analyze", saved(text), "ep=cpu")
    (remark,) = result.analysis["information"]
    assert (remark["validator"], result.status) == (validator, 0)
    assert words in remark["message"]


def test_the_report_and_the_suggestions_can_be_saved():
    assert (
        console("analyze", "-m", EXAMPLE, "ep=qnn", "--output", "out/report.json", "--optim-config", "fit.yaml").status
        == 1
    )
    assert json.loads(Path("out/report.json").read_text())["jobs"][0]["analysis"][0]["lint"]["warnings"] == 4
    assert onnxfit("optimize", EXAMPLE, "-c", "fit.yaml").status == 0
    assert onnxfit("analyze", "transformer.fit.onnx", "ep=qnn").status == 0


def test_constants_may_share_a_name_as_in_a_merged_export():
    text = """g (float[2] x) => (float[2] y) {
        [c] a = Constant<value_float = 2.0>()  [c] b = Constant<value_float = 3.0>()  m = Mul(x, a)  y = Add(m, b) }"""
    assert onnxfit("analyze", saved(text), "ep=qnn").analysis["lint"]["passed"]


def test_a_pass_by_a_vendors_table_says_that_it_was_not_measured():
    model = saved("g (float[2] x) => (float[2] y) { y = Tanh(x) }")
    assert console("analyze", model, "ep=cuda").stdout.startswith("Listed, not measured")
    assert [onnxfit("analyze", model, f"ep={ep}").analysis["measured"] for ep in ("cuda", "qnn")] == [False, True]
    matrix = console("analyze", model, "ep=all", "--html", "page.html").stdout
    assert [line.split()[1] for line in sorted(matrix.splitlines()) if line.startswith(("cuda", "qnn"))] == [
        "listed",
        "fits",
    ]
    assert "of them not measured" in Path("page.html").read_text()
