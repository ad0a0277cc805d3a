"""Real devices. There is none here, so the code is given the device lists that such machines give."""

import errno
import sys
from pathlib import Path

import onnx
import pytest
from command import console, onnxfit
from halves import data, scaled
from mishaps import assert_refused
from models import saved

from onnxfit.conf.backends import BACKENDS
from onnxfit.execution import machine
from onnxfit.stages.errors import BadInput
from onnxfit.stages.providers import contexts, hardware
from onnxfit.stages.providers.records import Hardware, Target
from onnxfit.stages.runtime import placements

QNN, OPENVINO = BACKENDS["qnn"], BACKENDS["openvino"]
LINEAR = "a = MatMul(h, up) y = Relu(a)"
INTEGER_PRODUCT = "g (uint8[2,4] a, int8[4,2] b) => (int32[2,2] y) { y = MatMulInteger(a, b) }"

CPU = {"type": "CPU", "device_id": "0x0"}
X_ELITE = {"type": "NPU", "Description": "Snapdragon(R) X Elite - X1E78100 - Qualcomm(R) Hexagon(TM) NPU"}
X_PLUS = {"type": "NPU", "Description": "Snapdragon(R) X Plus - X1P64100 - Qualcomm(R) Hexagon(TM) NPU"}
X2_ELITE = {"type": "NPU", "Description": "Snapdragon(R) X2 Elite Extreme - X2E94100 - Qualcomm(R) Hexagon(TM) NPU"}
NAMELESS = {"type": "NPU", "device_id": "0x1"}
VIRTUAL = {"type": "NPU", "Description": "Qualcomm(R) NPU - Virtual", "is_virtual": "1", "target_architecture": "60"}


@pytest.fixture
def laptop(monkeypatch):
    """A function that makes onnxfit believe in these devices. QNN's simulator still does the work."""

    def with_devices(*listings):
        monkeypatch.setattr(hardware, "find", lambda backend, python: hardware.identify(backend, "ARM64", listings))

    return with_devices


@pytest.mark.parametrize(
    ("backend", "architecture", "listing", "chips"),
    [
        (QNN, "ARM64", X_ELITE, ["x_elite"]),
        (QNN, "ARM64", X_PLUS, ["x_elite"]),
        (QNN, "ARM64", X2_ELITE, ["x2_elite"]),
        (QNN, "aarch64", {"type": "NPU", "target_architecture": "93"}, ["qcs6490"]),
        (QNN, "aarch64", NAMELESS, [None]),
        (QNN, "AMD64", X_ELITE, []),
        (QNN, "ARM64", VIRTUAL, []),
        (OPENVINO, "AMD64", {"type": "NPU", "device_id": "0x643e"}, ["lunar_lake"]),
        (OPENVINO, "AMD64", {"type": "NPU", "device_id": "0xad1d"}, ["meteor_lake"]),
        (OPENVINO, "AMD64", {"type": "NPU", "device_id": "0x643e", "is_virtual": "1"}, []),
    ],
)
def test_a_device_list_tells_the_chip(backend, architecture, listing, chips):
    found = hardware.identify(backend, architecture, [CPU, listing])
    assert [each.chip for each in found if each.device == "npu"] == chips


def test_the_driver_is_part_of_a_device():
    listing = {"type": "NPU", "device_id": "0xb03e", "os_driver_version": "32.0.100.4404"}
    assert hardware.identify(OPENVINO, "AMD64", [listing]) == [
        Hardware("npu", "panther_lake", "0xb03e", "32.0.100.4404")
    ]


def test_the_chip_that_is_there_is_the_default_and_goes_into_the_lock(laptop, tmp_path):
    laptop(CPU, X2_ELITE)
    result = onnxfit("build", saved(scaled(LINEAR, 1)), "ep=qnn", "--context", "-o", "out.onnx")
    assert (result.status, result.analysis["chip"], result.job["context"]["chip"]) == (0, "x2_elite", "x2_elite")
    assert result.job["verification"]["device"]["backend"] == "hardware"
    assert result.job["context"]["needs"].startswith("QNN 2.")
    assert '"chip": "x2_elite"' in (tmp_path / "out.onnx.lock.json").read_text()


def test_on_a_chip_with_no_floats_the_float_model_is_fitted_for_the_usual_one(laptop):
    laptop({"type": "NPU", "target_architecture": "93"})
    job = onnxfit("build", saved(scaled(LINEAR, 1)), "ep=qnn", "quantize=w8a8", "--data", data(), "--no-verify").job
    assert job["analysis"][0]["chip"] == "qcs6490" and job["rounds"][-1]["lint"]["passed"]


def test_a_chip_that_we_do_not_know_is_not_called_the_usual_one(laptop):
    laptop(NAMELESS)
    assert onnxfit("analyze", saved(scaled(LINEAR, 1)), "ep=qnn").analysis["chip"] is None


def test_a_device_compiles_for_no_other_chip(laptop):
    laptop(X_ELITE)
    model = saved(scaled(LINEAR, 1))
    for words in (["build", "--context"], ["analyze", "--compile"], ["build", "--on-device"]):
        assert_refused(console(words[0], model, "--chip", "8_gen3", words[1]), "this machine's NPU is x_elite")
    job = onnxfit("build", model, "--chip", "8_gen3").job
    assert (job["exit_code"], job["verification"]["device_skipped"]) == (0, "this machine's NPU is x_elite")


def test_a_context_of_another_architecture_is_refused():
    onnxfit("build", saved(scaled(LINEAR, 1)), "ep=qnn", "--context", "--no-verify", "-o", "out.onnx")
    context = onnx.load("out_ctx.onnx")
    contexts.require_architecture(context, Target("qnn", "npu", QNN.chip_named("8_gen2").options))
    with pytest.raises(BadInput, match="architecture 73, and 8_gen3 has 75"):
        contexts.require_architecture(context, Target("qnn", "npu", QNN.chip_named("8_gen3").options))


def test_two_machines_share_nothing_that_ran_on_a_device(laptop):
    words = ["build", saved(scaled(LINEAR, 1)), "ep=qnn", "--context", "--no-estimate"]
    assert onnxfit(*words).job["verification"]["device"]["backend"] == "simulator"
    for driver in ("30.0.140.0", "30.0.219.1000"):
        laptop(X_ELITE | {"DriverVersion": driver})
        ran = set(onnxfit(*words).ran)
        assert {"context", "device_outputs"} <= ran and ran.isdisjoint({"check", "outputs"})
    assert onnxfit(*words).ran == []


def test_another_kind_of_cpu_runs_only_integer_kernels_again(monkeypatch):
    models = [saved(INTEGER_PRODUCT, "integers.onnx"), saved(scaled(LINEAR, 1), "floats.onnx")]
    for model in models:
        onnxfit("optimize", model)
    monkeypatch.setattr(machine, "features", lambda: "x86_64 AVX2")
    assert ["outputs" in onnxfit("optimize", model).ran for model in models] == [True, False]


def test_weights_are_not_shared_on_a_chip_that_cannot_load_them():
    words = ["--chip", "8_gen1", "--context", "save.share_weights=true", "decoder.cache_length=8"]
    assert_refused(console("build", saved(scaled(LINEAR, 1)), *words), "8_gen1 cannot load contexts that share")


@pytest.mark.skipif(sys.platform == "win32", reason="it starts a shell script")
def test_a_provider_that_crashes_while_it_lists_its_devices_has_none():
    crashing = Path("python").absolute()
    crashing.write_text("#!/bin/sh\nkill -SEGV $$\n")
    crashing.chmod(0o755)
    assert hardware.find(OPENVINO, str(crashing)) == []


def test_a_restart_of_the_npu_is_the_machines_trouble():
    provider = {"restart": QNN.messages.restart}
    placements.raise_if_restarted(provider, "Failed to finalize QNN graph.")
    with pytest.raises(OSError, match="restarted") as raised:
        placements.raise_if_restarted(
            provider, "ENGINE_ERROR : NPU crashed. SSR detected. Caused QNN graph execute error"
        )
    assert raised.value.errno == errno.EAGAIN


def test_an_old_runtime_is_named():
    placements.require_runtime("1.24.1")
    with pytest.raises(RuntimeError, match=r"ONNX Runtime 1\.23\.2 is too old"):
        placements.require_runtime("1.23.2")
