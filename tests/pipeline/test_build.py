import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import console, onnxfit, spawn
from models import CASES, EXAMPLE, saved
from placement import placement

from onnxfit.stages.providers import books
from onnxfit.stages.runtime import client

NO_KERNEL = "g (bfloat16[2] x) => (bfloat16[2] y) { [t] y = Tanh(x) }"
SIX_NODES = """g (float[2,2] x) => (float[2,2] y)
    <float[2,2] w = {1,2,3,4}, float[2] a = {1,2}, float[2] b = {3,4}, float two = {2}>
    { c = Add(a, b) m = MatMul(x, w) s = Add(m, c) r = Relu(s) i = Identity(r) y = Mul(i, two) }"""
WRONG_RULE = {
    "name": "tanh-sigmoid",
    "source": "g (x) => (y) { y = Tanh(x) }",
    "target": "g (x) => (y) { y = Sigmoid(x) }",
}


def fine_tune(path):
    model = onnx.load(EXAMPLE)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and tensor.dims:
            tensor.raw_data = (onnx.numpy_helper.to_array(tensor) + np.float32(0.01)).tobytes()
    return saved(model, path)


def test_the_loop_takes_the_example_to_one_partition():
    assert placement(str(EXAMPLE), {})["partitions"] == 5
    job = onnxfit("build", EXAMPLE, "ep=qnn").job
    truth = placement("transformer.fit.onnx", {})
    assert (truth["partitions"], truth["cpu"], job["exit_code"]) == (1, [], 0)
    assert [(each["partitions"], set(each["enabled"])) for each in job["rounds"]] == [
        (5, {"constant-folding"}),
        (1, {"additive-attention-mask", "gathernd-to-gather"}),
    ]
    assert job["verification"]["passed"] and job["output"]["portable"] and job["analysis"][0]["lint"]["passed"]
    assert job["files"] == ["transformer.fit.onnx", "transformer.fit.onnx.lock.json"]


def test_the_console_tells_the_story():
    shown = console("build", EXAMPLE, "ep=qnn").stdout
    assert shown.startswith("Fully Supported")
    for words in (
        "before   5 partitions, 4 nodes on the CPU",
        "turned on",
        "3 × Attention",
        "outputs match",
        "came from the cache",
    ):
        assert words in shown


@pytest.mark.parametrize(("words", "rounds"), [(["--no-analyze"], 0), (["--max-optim-iterations", "0"], 1)])
def test_the_loop_can_be_cut_short(words, rounds):
    result = onnxfit("build", EXAMPLE, "ep=qnn", "--no-verify", *words)
    assert (result.status, len(result.job["rounds"]), result.job["verification"]) == (0, rounds, None)
    assert result.job["output"]["capabilities"] == ["constant-folding"]


def test_autoconf_respects_what_is_disabled():
    job = onnxfit("build", EXAMPLE, "ep=qnn", "--disable-gathernd-to-gather").job
    assert [node["op_type"] for node in job["analysis"][0]["nodes"] if node["level"] == "PARTIAL"] == ["GatherND"]


def test_unsupported_nodes_fail_the_build_unless_allowed():
    result = onnxfit("build", saved(NO_KERNEL), "ep=qnn")
    assert result.status == 1 and "UNSUPPORTED" in result.job["error"] and not Path("model.fit.onnx").exists()
    allowed = onnxfit("build", "model.onnx", "ep=qnn", "--allow-unsupported-nodes")
    assert allowed.status == 0 and allowed.job["verification"]["passed"] is None and Path("model.fit.onnx").exists()


def test_a_preset_loses_the_fusions_that_the_provider_refuses():
    model = saved("""g (float[2,2] x) => (float[2,2] y) <float[2,2] w = {1,2,3,4}, float[2] b = {3,4}>
        { m = Gemm(x, w, b) y = Relu(m) }""")
    job = onnxfit("build", model, "ep=qnn", "optim=max").job
    assert job["analysis"][0]["lint"]["passed"] and any("gemm-activation-fusion" in note for note in job["notes"])
    named = onnxfit("build", model, "ep=qnn", "--enable-gemm-activation-fusion").job
    assert named["output"]["domains"] == ["com.microsoft"] and any("by name" in note for note in named["notes"])


@pytest.mark.parametrize("command", ["optimize", "build"])
def test_a_change_of_outputs_is_traced_to_its_capability_and_nothing_is_written(command):
    model = saved((CASES / "gelu_exact.onnxtxt").read_text().replace('"" : 20', '"" : 17'))
    result = onnxfit(command, model, "ep=cpu", "optim=portable", "--enable-gelu-approximation")
    verification = result.job["verification"]
    assert (result.status, verification["passed"], verification["capability"]) == (1, False, "gelu-approximation")
    assert verification["first_divergence"] == "y"
    assert not list(Path().glob("*fit*"))


def test_a_wrong_rule_of_the_users_is_caught():
    Path("mine.json").write_text(json.dumps({"version": 1, "groups": [{"name": "mine", "rules": [WRONG_RULE]}]}))
    model = saved("g (float[4] x) => (float[4] y) { a = Neg(x) t = Tanh(a) y = Abs(t) }")
    result = onnxfit("optimize", model, "optim.rules=mine.json")
    assert result.status == 1 and "mine.json changes the outputs, first at the tensor t" in result.job["error"]


def test_build_drops_a_choice_of_autoconf_that_changes_the_outputs():
    """With no tolerance at all, the rounding of an expanded Erf counts as a change."""
    model = saved("g (float[2,64] x) => (float[2,64] y) { a = Relu(x) e = Erf(a) y = Tanh(e) }")
    assert "expand-erf" in onnxfit("build", model, "ep=qnn").job["output"]["capabilities"]
    result = onnxfit("build", model, "ep=qnn", "verify.atol=0", "verify.rtol=0")
    assert result.status == 0 and result.job["verification"]["passed"]
    assert "expand-erf" not in result.job["output"]["capabilities"] and "Dropped expand-erf" in result.job["notes"][0]


def test_the_original_is_run_once_through_rounds_a_bisection_and_the_device_check(monkeypatch):
    graphs, call = [], client.call

    def watched(workspace, function, **arguments):
        if function == "sessions:run":
            graphs.append([node.op_type for node in onnx.load(arguments["model"]).graph.node])
        return call(workspace, function, **arguments)

    monkeypatch.setattr(client, "call", watched)
    model = saved("g (float[2,8] x) => (float[2,8] y) <int64[4] z = {0, 1, 0, -1}> { e = Erf(x) y = Pad(e, z) }")
    job = onnxfit("build", model, "ep=qnn", "verify.atol=0", "verify.rtol=0").job
    assert job["verification"]["device"] and "Dropped expand-erf" in str(job["notes"])
    assert graphs.count(["Erf", "Pad"]) == 1 and len(graphs) > 3


def test_a_second_run_computes_nothing_and_imports_no_onnx():
    assert {"load", "patterns", "check", "inform", "aggregate", "ort_graph", "rewrite", "verify"} <= set(
        onnxfit("build", EXAMPLE, "ep=qnn").ran
    )
    stdout, stderr = spawn(
        "build", EXAMPLE, "ep=qnn", "--json", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    ).communicate()
    assert all(task["cached"] for task in json.loads(stdout)["tasks"])
    imported = {line.rpartition("|")[2].strip() for line in stderr.splitlines()}
    assert "hydra" in imported and not imported & {"onnx", "onnxruntime", "onnx_ir"}


def test_a_copy_costs_its_digest_and_a_fine_tune_reuses_the_analysis():
    onnxfit("build", EXAMPLE, "ep=qnn")
    assert onnxfit("build", shutil.copy(EXAMPLE, "copy.onnx"), "ep=qnn").ran == ["digest"]
    ran = onnxfit("build", fine_tune("tuned.onnx"), "ep=qnn").ran
    assert "verify" in ran and not {"resolve", "patterns", "check", "inform"} & set(ran)


def test_a_weight_changed_in_place_gives_a_new_result():
    path = Path(shutil.copy(EXAMPLE, "model.onnx"))
    first, status = onnxfit("optimize", path, "--no-verify").job["output"]["digest"], path.stat()
    weight = max(onnx.load(path).graph.initializer, key=lambda tensor: len(tensor.raw_data)).raw_data
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(weight))
        file.write(np.float32(7).tobytes())
    if os.name != "nt":  # Windows has no change time to tell by.
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert onnxfit("optimize", path, "--no-verify").job["output"]["digest"] != first


def test_analysis_stores_no_weights():
    weight = onnx.numpy_helper.from_array(np.random.default_rng(0).random((1024, 1024), np.float32), "w")
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[1,1024] x) => (float[1,1024] y) { y = MatMul(x, w) }'
    )
    model.graph.initializer.append(weight)
    assert onnxfit("analyze", saved(model), "ep=qnn").status == 0
    assert onnxfit("cache", "info").document["cache"]["bytes"] < 20_000


def test_each_pipe_is_its_own_task_and_one_with_nothing_on_is_left_out():
    pipes = {"ort_graph", "rewrite", "fusion", "surgery"}
    assert pipes & set(onnxfit("optimize", EXAMPLE, "--no-verify").ran) == {"ort_graph"}
    assert pipes <= set(onnxfit("optimize", EXAMPLE, "--no-verify", "optim=max").ran)


def test_a_dry_run_shows_the_graph_and_does_nothing():
    result = onnxfit("build", EXAMPLE, "ep=qnn", "--dry-run")
    assert result.status == 0 and set(result.ran) == {"digest", "scan"} and not list(Path().glob("*.onnx"))
    planned = {task["stage"]: task for task in result.tasks if task["cached"] is None}
    assert planned["ort_graph"]["inputs"] == [planned["prepare"]["key"]]
    assert "would run" in console("build", EXAMPLE, "ep=qnn", "--dry-run").stdout


def test_explain_names_what_changed_and_rebuild_runs_everything():
    model = saved("g (float[n,2] x) => (float[n,2] y) { y = Relu(x) }")
    first = onnxfit("analyze", model, "ep=cpu", "+shapes.n=1")
    shown = console("analyze", model, "ep=cpu", "+shapes.n=2", "--explain").stdout
    assert 'shapes was {"n":1} and is {"n":2}' in shown and "its input `structure` changed" in shown
    assert sorted(onnxfit("analyze", model, "ep=cpu", "+shapes.n=1", "--rebuild").ran) == sorted(first.ran)


def test_verify_passes_only_what_it_has_compared():
    original = saved("g (float[4] x) => (float[4] y) { a = Neg(x) y = Abs(a) }", "a.onnx")
    assert onnxfit("verify", original, saved("g (float[4] x) => (float[4] y) { y = Abs(x) }", "b.onnx")).status == 0
    wrong = onnxfit("verify", original, saved("g (float[4] x) => (float[4] y) { a = Relu(x) y = Abs(a) }", "c.onnx"))
    assert (wrong.status, wrong.job["verification"]["first_divergence"]) == (1, "a")
    np.savez("zeros.npz", x=np.zeros(4, np.float32))
    assert onnxfit("verify", original, "c.onnx", "--data", "zeros.npz").status == 0
    custom = CASES / "unknown_custom_domain.onnxtxt"
    assert (
        console("verify", custom, custom).status,
        onnxfit("verify", custom, custom).job["verification"]["passed"],
    ) == (1, None)
    assert onnxfit("verify", original, "absent.onnx").job["error"] == "absent.onnx: no such file"


def test_a_model_that_no_longer_opens_fails_even_if_it_could_never_be_compared():
    random = "g (float[4] x) => (float[4] y) { r = RandomNormalLike(x) y = Add(x, r) }"
    broken = random.replace("y = Add(x, r)", "i = Cast<to=6>(r) y = Add(x, i)")
    assert onnxfit("verify", saved(random), saved(broken, "broken.onnx")).job["verification"]["passed"] is False


def test_folding_gives_range_the_scalars_that_it_then_needs():
    model = saved("""g (float[3] x, float start) => (float[?] y) <float one = {1}>
        { s = Shape(x) limit = Cast<to=1>(s) y = Range(start, limit, one) }""")
    result = onnxfit("optimize", model, "--disable-constant-folding", "--enable-fold-shape-arithmetic")
    assert result.job["pipes"][0]["changes"] and result.job["verification"]["passed"]


def test_levels_side_by_side():
    levels = onnxfit("levels", saved(SIX_NODES), "--time", "latency.runs=3").job["levels"]
    assert [(each["nodes"], each["portable"]) for each in levels] == [(6, True), (3, True), (2, False), (2, False)]
    assert (levels[2]["appeared"], levels[2]["vanished"]) == ({"FusedGemm": 1}, {"Gemm": 1, "Relu": 1})
    assert all(each["passed"] and each["latency"]["runs"] == 3 for each in levels)
    assert "extended is not portable: it has nodes of com.microsoft" in console("levels", "model.onnx").stdout


def test_levels_of_a_model_that_does_not_open():
    result = onnxfit("levels", CASES / "unknown_custom_domain.onnxtxt")
    assert result.status == 2 and "cases.vendor" in result.job["error"]


def test_levels_finds_where_onnx_runtime_itself_changes_the_outputs():
    result = onnxfit("levels", CASES / "layernorm_wrong_power.onnxtxt")
    assert (result.status, [each["passed"] for each in result.job["levels"][:2]]) == (1, [True, False])


def test_partition_writes_validates_extracts_and_shows_support():
    result = console("partition", EXAMPLE, "ep=qnn", "--extract", "blocks")
    assert result.status == 0 and "Partial Support" in result.stdout
    document = json.loads(Path("subgraph_partition.json").read_text())
    assert len(list(Path("blocks").glob("*.onnx"))) == document["num_subgraphs"] > 3
    assert onnxfit("partition", EXAMPLE, "--validate", "subgraph_partition.json").status == 0
    document["subgraphs"][1]["end_nodes"] = ["no such node"]
    Path("bad.json").write_text(json.dumps(document))
    invalid = onnxfit("partition", EXAMPLE, "--validate", "bad.json")
    assert invalid.status == 1 and "no such node" in invalid.job["partition"]["faults"][0]


def test_autoconfs_trials_are_tasks_that_the_next_round_finds_done():
    model = saved("g (float[2] x) => (float[2] y) { a = Relu(x) e = Erf(a) y = Tanh(e) }")
    assert "rewrite" in console("analyze", model, "ep=qnn", "--explain", "cache.dir=other").stdout
    assert "rewrite" in onnxfit("build", model, "ep=qnn", "--no-verify", "--max-optim-iterations=0").ran
    result = onnxfit("build", model, "ep=qnn", "--no-verify")
    assert result.analysis["lint"]["passed"] and not {"rewrite", "resolve", "check"} & set(result.ran)


@pytest.mark.parametrize("words", [["--run-unknown-op"], ["ep.soc_model=62"]])
def test_autoconf_works_from_probes_too(words):
    model = saved("g (float[2] x) => (float[2] y) { a = Relu(x) e = Erf(a) y = Tanh(e) }")
    assert onnxfit("analyze", model, "ep=qnn", *words).analysis["optimization_config"] == {"expand_erf": True}


def test_a_rewrite_says_why_it_left_a_match_alone():
    model = saved('g (float[4,4] x) => (float[4] y) { a = Relu(x) [trace] y = Einsum<equation="ii->i">(a) }')
    why = "einsum-to-matmul left trace alone: it takes a diagonal"
    assert why in console("optimize", model, "--enable-einsum-to-matmul", "-v").stdout
    assert why not in console("optimize", model, "--enable-einsum-to-matmul").stdout
    assert all(why in console(command, model, "ep=qnn", "-v").stdout for command in ("analyze", "build"))


def test_the_limit_on_ranks_comes_from_the_providers_rules():
    model = saved("g (float[1,2,2,2,2] x) => (float[1,2,2,2,2] y) { y = Relu(x) }")
    words = ("optimize", model, "ep=qnn", "--enable-lower-tensor-rank")
    assert onnxfit(*words).job["output"]["nodes"] == 1
    book = json.loads((books.SHIPPED / "qnn-npu.json").read_text())
    book["rules"]["Relu"].insert(0, {"outcome": "refuses", "when": {"rank": ["5"]}})
    Path("qnn-npu.json").write_text(json.dumps(book))
    assert onnxfit(*words, "analyze.rules=.").job["output"]["nodes"] == 3
