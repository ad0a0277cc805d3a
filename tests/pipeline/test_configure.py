import json
import os
from pathlib import Path

import pytest
import yaml
from command import console, onnxfit
from models import saved

import onnxfit.conf as conf
from onnxfit.conf.backends import BACKENDS
from onnxfit.conf.capabilities import PRESETS, REGISTRY

RELU = "g (float[batch,2] x) => (float[batch,2] y) { y = Relu(x) }"


def composed(*words):
    result = console("build", *words, "--cfg", "job")
    assert result.status == 0, result.stderr
    return yaml.safe_load(result.stdout)


def test_flags_are_only_overrides():
    flags = ["--ep", "QNN", "--shape", "batch=2", "--enable-gelu-fusion", "--no-verify", "--max-optim-iterations", "1"]
    overrides = [
        "ep=qnn",
        "+shapes.batch=2",
        "optim.gelu_fusion=true",
        "verify.enabled=false",
        "build.max_optim_iterations=1",
    ]
    assert composed(*flags) == composed(*overrides) != composed()


def test_the_command_line_beats_the_file_which_beats_the_defaults():
    Path("c.yaml").write_text(
        "ep: qnn\noptim: {preset: max, gelu_fusion: false}\nverify: {seed: 4, trials: 2}\nshapes: {a: 1, b: 2}\n"
    )
    config = composed("-c", "c.yaml", "verify.seed=5", "optim=portable", "~shapes.a")
    assert (config["ep"]["name"], config["optim"]["preset"], config["optim"]["gelu_fusion"]) == (
        "qnn",
        "portable",
        False,
    )
    assert (config["verify"]["seed"], config["verify"]["trials"], config["shapes"]) == (5, 2, {"b": 2})


def test_the_printed_config_is_a_config_file():
    config = composed("ep=cuda", "optim=max", "+shapes.x=[1,2]")
    Path("c.yaml").write_text(yaml.safe_dump(config))
    assert composed("-c", "c.yaml") == config


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.yaml", "\ufeffep: QNN\r\ndevice: NPU\r\nshapes:\r\noptim:\r\n  gelu-fusion: true\r\n"),
        ("c.JSON", '\ufeff{\r\n\t"ep": "qnn", "device": "npu",\r\n\t"optim": {"gelu_fusion": true}\r\n}'),
        ("c.yml", "ep.name: QNNExecutionProvider\ndevice: npu\noptim.gelu_fusion: yes\n"),
    ],
)
def test_config_files_as_people_save_them(name, content):
    Path(name).write_bytes(content.encode())
    assert composed("-c", name) == composed("ep=qnn", "device=npu", "optim.gelu_fusion=true")


def test_a_config_file_may_name_the_model():
    Path("c.yaml").write_text(yaml.safe_dump({"model": saved(RELU, "a (1).onnx"), "ep": "cpu"}))
    assert onnxfit("analyze", "-c", "c.yaml").job["model"] == "a (1).onnx"


def test_a_users_own_group_choices():
    Path("mine/ep").mkdir(parents=True)
    Path("mine/ep/phone.yaml").write_text("defaults: [qnn, _self_]\nsoc_model: 57\n")
    assert composed("--config-dir", "mine", "ep=phone")["ep"] == {
        "name": "qnn",
        "chip": None,
        "options": {},
        "python": None,
        "soc_model": 57,
        "htp_arch": None,
    }


def test_a_path_that_hydras_grammar_refuses_is_taken_as_typed():
    assert composed("cache.dir=/a b/[é]=(1)")["cache"]["dir"] == "/a b/[é]=(1)"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["optim.gelu_fuson=true"], "optim.gelu_fuson: no such key; did you mean optim.gelu_fusion?"),
        (["+analyse.compile=true"], "did you mean analyze.compile?"),
        (["ep=qn"], "ep=qn: no such choice; did you mean qnn?"),
        (["device=nup"], "did you mean npu?"),
        (["ep=qnn", "device=gpu"], "qnn has no gpu"),
        (["ep=all"], "one provider"),
        (["verify.enabled=maybe"], "verify.enabled=maybe: it must be true or false"),
        (["verify.trials=0"], "at least 1"),
        (["+shapes.batch=big"], "a size is a whole number"),
        (["+shapes.bach=1"], "did you mean batch?"),
        (["+shapes.x=[1,3]"], "does not fit"),
        (["--enable-gelu-fuson"], "did you mean --enable-gelu-fusion?"),
        (["--no-verfy"], "did you mean --no-verify?"),
        (["--enable-bias-gelu-fusion", "--disable-gelu-fusion"], "requires gelu-fusion"),
        (["optim=default,max"], "add --multirun"),
        (["--multirun", "verify.seed=range(0,99999999999)"], "more than 10,000 points"),
        (["--multirun", "executor=sync,threads"], "cannot be swept"),
        (["verify.seed=("], "not a valid override"),
        (["verify.seed=${nowhere}"], "verify.seed"),
        (["-c", "absent.yaml"], "absent.yaml: " + ("" if os.name == "nt" else "No such file")),
    ],
)
def test_a_mistake_is_one_line_and_exit_2(words, message):
    result = console("build", saved(RELU), *words)
    assert (result.status, result.stdout) == (2, "")
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert message in onnxfit("build", "model.onnx", *words).job["error"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"ep: [", "not a YAML"),
        (b"- a", "a mapping"),
        (b"config_version: 2", "newer"),
        ("ep: qnn".encode("utf-16"), "UTF-8"),
        (b"[" * 9000, "not a YAML"),
    ],
)
def test_a_bad_config_file_names_its_fault(content, message):
    Path("c.yaml").write_bytes(content)
    result = console("analyze", saved(RELU), "-c", "c.yaml")
    assert result.status == 2 and message in result.stderr


def test_each_provider_and_preset_is_a_group_choice():
    folder = Path(conf.__file__).parent
    assert {path.stem for path in folder.glob("ep/*.yaml")} == {"auto", "all", *BACKENDS}
    assert {path.stem for path in folder.glob("optim/*.yaml")} == set(PRESETS)


def test_the_listings():
    listed = onnxfit("optimize", "--list-capabilities").document["capabilities"]
    assert len(listed) == len(REGISTRY) >= 57 and len({each["category"] for each in listed}) >= 13
    assert [each["name"] for each in listed if each["default"]] == ["constant-folding"]
    assert all(name in console("optimize", "--list-capabilities").stdout for name in ("gelu-fusion", "Lossy."))
    assert "--enable-attention-expandedattention" in console("optimize", "--list-rewrites").stdout


def test_version_help_and_completion(capsys):
    assert console("--version").stdout.startswith("onnxfit 0.")
    assert "--enable-gelu-fusion" in console("--completion", "bash").stdout
    assert "did you mean analyze?" in console("analyse").stderr
    assert json.loads(console("analyze", "--json").stdout)["jobs"][0]["exit_code"] == 2
    assert "rebuild" in console().stdout
