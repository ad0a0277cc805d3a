from pathlib import Path

import hydra
import numpy as np
import onnx
import pytest
from command import onnxfit
from models import EXAMPLE, parse, saved
from omegaconf import OmegaConf

from onnxfit import (
    BadInput,
    ONNXStaticAnalyzer,
    Report,
    SupportLevel,
    analyze_onnx,
    build,
    optimize_onnx,
    sweep,
    verify,
)

DYNAMIC = "g (float[n] x) => (float[n] y) { y = Relu(x) }"


def test_analysis_leads_to_a_model_that_fits():
    result = analyze_onnx(EXAMPLE, ep="qnn")
    assert not result.is_fully_supported("QNNExecutionProvider") and result.lint.warnings == 4
    assert result.get_unsupported_operators("qnn") == ["Attention", "GatherND"]
    assert result.get_optimization_opportunities("qnn") == list(result.optimization_config)
    assert result.analysis[0].level is SupportLevel.PARTIAL
    report = optimize_onnx(EXAMPLE, "out/fit.onnx", **result.optimization_config)
    assert report.verification.passed
    assert ONNXStaticAnalyzer().analyze(report.output.path, ep="qnn").is_fully_supported()


def test_a_proto_is_analyzed_as_it_is_and_left_as_it_was():
    model = parse(DYNAMIC)
    assert not ONNXStaticAnalyzer().analyze_from_proto(model, "qnn").is_fully_supported()
    pinned = ONNXStaticAnalyzer().analyze_from_proto(model, "qnn", shapes={"n": 3}, autoconf=False)
    assert pinned.lint.passed and pinned.optimization_config is None and model == parse(DYNAMIC)


def test_the_api_and_the_command_share_one_cache():
    assert build(EXAMPLE, ep="qnn").analysis[0].partitions == 1
    assert onnxfit("build", EXAMPLE, "ep=qnn").ran == []
    onnx.checker.check_model("transformer.fit.onnx", full_check=True)


def test_failures_are_exceptions():
    with pytest.raises(RuntimeError, match="UNSUPPORTED"):
        build(saved("g (bfloat16[2] x) => (bfloat16[2] y) { y = Tanh(x) }"), ep="qnn")
    assert not Path("model.fit.onnx").exists()
    with pytest.raises(BadInput, match="no such file"):
        analyze_onnx("absent.onnx")
    with pytest.raises(BadInput, match="gelu_fusion"):
        optimize_onnx(EXAMPLE, gelu_fuson=True)
    with pytest.raises(BadInput, match="cuda was not analyzed"):
        analyze_onnx(EXAMPLE, "cpu").is_fully_supported("cuda")


def test_it_works_inside_the_callers_own_hydra(tmp_path):
    with hydra.initialize_config_dir(str(tmp_path), version_base=None):
        assert analyze_onnx(saved(DYNAMIC), overrides=["ep=cpu"]).analysis[0].ep == "cpu"
        assert hydra.compose(overrides=["+mine=1"]).mine == 1


def test_a_config_is_a_file_a_dict_or_a_dictconfig():
    tree = {"model": saved(DYNAMIC), "ep": "qnn", "shapes": {"n": "${size}"}, "size": 3}
    Path("c.yaml").write_text(OmegaConf.to_yaml(tree))
    app = OmegaConf.create({"batch": 3, "fit": {"model": "model.onnx", "ep": "qnn", "shapes": {"n": "${batch}"}}})
    for config in ("c.yaml", tree, OmegaConf.create(tree), app.fit):
        (found,) = analyze_onnx(config=config).analysis
        assert found.ep == "qnn" and found.lint.passed
    assert analyze_onnx(ep="cuda", config=tree).analysis[0].ep == "cuda"
    assert build(config=tree | {"output": Path("out.onnx"), "verify": {"enabled": False}}).verification is None
    assert Path("out.onnx").exists()


def test_numpy_integers_are_sizes():
    for shapes in ({"n": np.int64(3)}, {"x": np.array([3])}, {"x": (np.int32(3),)}):
        assert analyze_onnx(saved(DYNAMIC), "qnn", shapes=shapes).lint.passed


def test_verify_and_sweep():
    model, other = saved(DYNAMIC), parse(DYNAMIC.replace("Relu", "Neg"))
    assert verify(model, model).verification.passed and verify(model, other).verification.passed is False
    assert verify(model, ep="qnn", shapes={"n": 3}).verification.device.passed
    best, worst = sweep(EXAMPLE, "out", overrides=["ep=qnn", "build.max_optim_iterations=0,3"])
    assert (best.analysis[0].partitions, worst.analysis[0].partitions) == (1, 5) and Path(best.output.path).exists()


def test_a_result_shows_as_a_few_lines():
    for result in (analyze_onnx(EXAMPLE, "qnn"), build(EXAMPLE, "&amp.onnx", ep="qnn", verify=False)):
        assert "Support" in repr(result) and len(repr(result)) < 600 and repr(result).count("\n") < 6
        assert "on qnn/npu" in result._repr_html_() and "&amp.onnx" not in result._repr_html_()
    assert isinstance(result, Report)
