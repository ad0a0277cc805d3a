"""A key covers the code that its stage can run, and no more."""

import inspect
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from command import onnxfit, spawn
from decoders import grouped, prompts, seq2seq
from halves import RMS, data, scaled
from mishaps import weighted
from models import CASES, EXAMPLE, saved
from proving import mobile

import onnxfit as package
from onnxfit.execution import closure, machine
from onnxfit.execution.executors import Executor
from onnxfit.execution.tasks import Stage, imported
from onnxfit.flows import catalog
from onnxfit.stages.runtime import children

STAGES = [each for each in vars(catalog).values() if isinstance(each, Stage)]
LAYERS = " ".join(f"a{n} = Acos(x{n}) x{n + 1} = Tanh(a{n})" for n in range(300))
DEEP = f"g (float[2] x0) => (float[2] x300) {{ {LAYERS} }}"
IMAGE = "g (float[1,3,4,4] x) => (float[1,3,4,4] y) { y = Relu(x) }"
ERF = "g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { n = Neg(w) a = Add(x, n) e = Erf(a) y = Tanh(e) }"


def is_ours(path):
    return any(Path(path).is_relative_to(root) for root in closure.ROOTS.values())


@pytest.mark.slow
def test_an_edit_reruns_the_stages_that_can_run_it_and_no_other():
    shutil.copytree(Path(package.__file__).parent, "copy/onnxfit")
    for name, root in closure.ROOTS.items():
        shutil.copytree(root, Path("copy", *name.split(".")), dirs_exist_ok=True)

    def ran_after_editing(*paths):
        for path in paths:
            with Path("copy/onnxfit", path).open("a") as file:
                file.write("\n")
        process = spawn("build", "model.onnx", "ep=qnn", "--json", env=os.environ | {"PYTHONPATH": "copy"})
        return {task["stage"] for task in json.loads(process.communicate()[0])["tasks"] if not task["cached"]}

    saved(ERF)
    everything = ran_after_editing()
    assert ran_after_editing("stages/quantize/solve.py", "flows/loop.py", "report/records.py") == set()
    assert ran_after_editing("stages/analyze/causes.py", "stages/optimize/rewrite/fit/einsum.py") == {
        "check",
        "rewrite",
    }
    assert ran_after_editing("conf/rewrites/qnn.json") == {"ort_graph", "rewrite", "aggregate"}
    assert ran_after_editing("stages/runtime/sessions.py") >= {"resolve", "ort_graph", "outputs"}
    assert ran_after_editing("execution/codec.py") == everything


def test_no_stage_imports_a_module_outside_its_closure():
    script = """if True:
        import importlib, json, sys
        found = {}
        for module in sys.argv[1:]:
            for name in [name for name in sys.modules if name.startswith("onnxfit.")]:
                del sys.modules[name]
            importlib.import_module(module)
            found[module] = [each.__file__ for name, each in sys.modules.items() if name.startswith("onnxfit.")]
        print(json.dumps(found))"""
    found = json.loads(subprocess.check_output([sys.executable, "-c", script, *{stage.module for stage in STAGES}]))
    for module, files in found.items():
        assert set(files) <= closure.closure(module), module


@pytest.mark.slow
def test_no_stage_runs_or_reads_anything_outside_its_closure(monkeypatch):
    seen, runtime = {}, Path(children.__file__).parent

    def watched(self, task, arguments, run=Executor.run):
        def note(frame, event, _):
            if event == "call":
                codes.add(frame.f_code)
                if frame.f_code is Path.open.__code__ and frame.f_locals["self"].parent != books:
                    files.add(frame.f_locals["self"])
                if frame.f_code is children.call.__code__:
                    files.add(runtime / f"{frame.f_locals['function'].split(':')[0].removeprefix('runtime.')}.py")

        files, codes = seen.setdefault(task.stage, set()), set()
        __import__(task.stage.module)
        sys.setprofile(note)
        try:
            return run(self, task, arguments)
        finally:
            sys.setprofile(None)
            files.update(Path(code.co_filename) for code in codes if code.co_name != "warm_up")

    books = Path(closure.ROOTS["onnxfit.stages"], "providers/rules")  # They are arguments.
    monkeypatch.setattr(Executor, "run", watched)
    monkeypatch.setattr(children, "warm_up", lambda *_: None)
    model, norm = saved(ERF.replace("[2] x", "[n] x")), CASES / "layernorm_exact.onnxtxt"
    Path("mine.py").write_text("import numpy\nsamples = lambda: [numpy.ones((1, 4, 16))]\nloss = lambda *_: 0")
    quantized, merged = (
        ("quantize=w8a16", "decoder.cache_dtype=uint8", "--data", prompts()),
        seq2seq() / "decoder_model_merged.onnx",
    )
    saved("g (float[1,n] x) => (float[1,n] y) { a = Neg(x) y = Tanh(a) }", "any.onnx")
    data("any.npz", shape=(1, 3))
    for words in (
        ["build", model, "ep=qnn", "+shapes.n=2", "--time", "--compile", "--enable-clamp-constant-values"],
        ["optimize", norm, "--enable-skip-layer-norm-fusion"],
        ["analyze", model, "ep=qnn", "+shapes.n=2", "ep.soc_model=62", "--save-node=partial", "--no-information"],
        ["verify", model, saved(ERF.replace("Tanh", "Neg"), "other.onnx")],
        ["verify", saved(scaled(RMS, 2000), "norm.onnx"), "ep=qnn", "--data", data()],
        ["build", "norm.onnx", "ep=qnn", "--data", data(), "quantize=auto", "quantize.ranges=mse", "--no-on-device"],
        ["build", grouped(), "ep=qnn", "decoder.cache_length=8", "decoder.prefill=2", "--context", *quantized],
        [
            "build",
            merged,
            "ep=cpu",
            f"decoder.encoder={merged.with_name('encoder_model.onnx')}",
            "decoder.cache_length=8",
        ],
        [
            "build",
            "any.onnx",
            "ep=qnn",
            "cut.at=[a]",
            "+buckets.cut_length=[2,3]",
            "quantize=w8a16",
            "--data",
            "any.npz",
        ],
        [
            "build",
            mobile(),
            "ep=qnn",
            "quantize=w8a8",
            "--data",
            data("mobile.npz", 12, (1, 3, 32, 32)),
            "--no-on-device",
            "--html",
            "page.html",
        ],
        ["analyze", weighted("apart.onnx", data="weights.bin"), "ep=cpu"],
        ["build", Path(__file__).parent.parent / "npu_cases/int64_negation.onnxtxt", "ep=qnn", "--no-verify"],
        ["build", "norm.onnx", "ep=cpu", "data.loader=mine.py:samples", "data.save=fed", "--metric", "mine.py:loss"],
        [
            "build",
            saved(IMAGE, "image.onnx"),
            "ep=cpu",
            "io.layout=nhwc",
            "--data",
            data("images.npz", shape=(1, 3, 4, 4)),
        ],
        ["levels", model, "--no-verify"],
        ["analyze", saved(DEEP, "deep.onnx"), "ep=qnn"],
        ["partition", EXAMPLE, "--extract", "blocks"],
        ["partition", EXAMPLE, "--validate", "subgraph_partition.json"],
    ):
        assert onnxfit(*words, "executor=sync").status < 2
    assert {stage.name for stage in STAGES} - {stage.name for stage in seen} == {
        "subjects",
        "survey",
        "condense",
        "differences",
        "table",
    }
    for stage, files in seen.items():
        assert set(map(str, filter(is_ours, files))) <= closure.closure(stage.module), stage.name


def test_another_platform_reruns_what_has_native_code(monkeypatch):
    first = set(onnxfit("analyze", saved(ERF), "ep=qnn").ran)
    monkeypatch.setattr(machine, "system", lambda: "win32 ARM64")
    assert first - set(onnxfit("analyze", "model.onnx", "ep=qnn").ran) == {"digest", "limits", "aggregate"}


def test_a_placeholder_is_not_mistaken_for_its_value():
    with pytest.raises(TypeError, match="compute"):
        bool(catalog.subjects().later)


def test_no_argument_can_take_the_place_of_the_code_in_a_key():
    for stage in STAGES:
        parameters = inspect.signature(imported(stage.function.__name__)).parameters
        assert {"function", "code", "platform", "machine", "msgspec", *stage.needs.libraries}.isdisjoint(parameters)
