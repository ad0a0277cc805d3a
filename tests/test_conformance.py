import runpy
from pathlib import Path

import pytest


@pytest.mark.slow
def test_a_sample_of_onnxs_own_models_survives_analysis_and_optimization():
    script = runpy.run_path(str(Path(__file__).parent.parent / "bench/survival.py"))
    counts, faults = script["check"](41, ["optim=portable"], [script["CLASSICS"] / "light_squeezenet.onnx"])
    assert faults == []
    assert counts["with expected outputs"] > 20
