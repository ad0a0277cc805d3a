import os
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from command import console, onnxfit
from mishaps import assert_refused, contents, symlink, weighted

from onnxfit import BadInput, optimize_onnx
from onnxfit.cache.files import stamp
from onnxfit.execution import graph


def point_at(path, location):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    Path(path).write_bytes(model.SerializeToString())


@pytest.mark.parametrize(
    "location", ["../secret", "sub/../../secret", "..\\secret", "{}/secret", "C:secret", "link", "up/secret", ""]
)
def test_a_model_cannot_reach_outside_its_folder(location):
    weighted("models/m.onnx", data="secret")
    Path("models/secret").rename("secret")
    if location in ("link", "up/secret"):
        symlink("models/link", "../secret")
        symlink("models/up", "..")
    point_at("models/m.onnx", location.format(Path.cwd()))
    assert_refused(console("build", "models/m.onnx", "ep=cpu"), "outside the model's folder")


def test_links_of_a_hugging_face_cache_are_followed_within_it():
    repo = Path("hub/models--owner--repo")
    (snapshot := repo / "snapshots/abc/onnx").mkdir(parents=True)
    weighted(repo / "blobs/111", data="model.onnx_data")
    (repo / "blobs/model.onnx_data").rename(repo / "blobs/222")
    symlink(snapshot / "model.onnx", "../../../blobs/111")
    (data := snapshot / "model.onnx_data").symlink_to("../../../blobs/222")
    assert onnxfit("build", snapshot / "model.onnx", "ep=cpu").job["verification"]["passed"]
    data.unlink()
    data.symlink_to((repo / "blobs/222").rename("hub/token").absolute())
    assert_refused(console("build", snapshot / "model.onnx", "ep=cpu"), "outside the model's folder")


@pytest.mark.parametrize("location", ["sub/w.bin", "./sub//w.bin", "sub\\w.bin", "sub/onnx::MatMul_1"])
def test_hard_linked_weights_below_the_model_load(location):
    weighted("models/m.onnx", data="w.bin")
    Path("models/sub").mkdir()
    os.link("models/w.bin", Path("models", location.replace("\\", "/")))
    point_at("models/m.onnx", location)
    assert onnxfit("build", "models/m.onnx", "ep=cpu").job["verification"]["passed"]


@pytest.mark.parametrize("command", ["optimize", "build", "analyze", "partition"])
@pytest.mark.parametrize("out", ["m.onnx", "w.data", "soft", "hard", "here/m.onnx", "new/../m.onnx"])
def test_an_input_is_never_written_over(command, out):
    weighted("in/m.onnx", data="w.data")
    if out in ("soft", "here/m.onnx"):
        symlink("in/soft", "w.data")
        symlink("in/here", ".")
    os.link("in/m.onnx", "in/hard")
    before = contents("in")
    assert_refused(console(command, "in/m.onnx", "ep=cpu", "-o", f"in/{out}"), "is an input")
    assert contents("in") == before


def test_the_data_file_of_an_output_spares_the_input_too():
    weighted("in/m.onnx", data="out.onnx.data")
    before = contents("in")
    assert_refused(console("build", "in/m.onnx", "ep=cpu", "--external-data", "-o", "in/out.onnx"), "is an input")
    assert contents("in") == before


@pytest.fixture
def project(monkeypatch):
    """Inputs of every kind. The test must leave them as they are."""
    weighted("in/m.onnx", data="w.data")
    weighted("in/other.onnx", data="other.data")
    Path("in/cut.onnx").write_bytes(Path("in/other.onnx").read_bytes()[:-3])
    Path("in/data/more").mkdir(parents=True)
    for name in ("0", "1", "2", "3", "4", "more/5"):
        np.savez(f"in/data/{name}.npz", x=np.ones((1, 1, 32), np.float32))
    Path("in/ep").mkdir()
    texts = {
        "tokenizer.json": "{}",
        "baseline.json": "{}",
        "main.yaml": "defaults: [base, _self_]",
        "base.yaml": "defaults: [nested, _self_]",
        "nested.yaml": "timeout: 100",
        "ep/phone.yaml": "name: qnn",
        "zoo.yaml": "models: [m.onnx, {model: other.onnx, data: {path: data}}]",
    }
    for name, text in texts.items():
        Path("in", name).write_text(text)
    monkeypatch.chdir("in")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(Path.cwd()))
    before = contents(".")
    yield
    assert contents(".") == before


@pytest.mark.parametrize(
    "command",
    [
        "analyze m.onnx --data data data.limit=2 --output data/4.npz",
        "build m.onnx --data data data.limit=1 -o data/more/5.npz",
        "analyze missing.onnx --data data --csv data/0.npz",
        "analyze m.onnx --data data --output tokenizer.json",
        "analyze m.onnx --baseline ~/baseline.json --output baseline.json",
        "analyze m.onnx -c main.yaml --optim-config base.yaml",
        "analyze m.onnx -c main.yaml --optim-config nested.yaml",
        "analyze m.onnx -c main.yaml --optim-config ep/phone.yaml",
        "optimize m.onnx -c zoo.yaml -o other.onnx",
        "optimize m.onnx -c zoo.yaml -o other.data",
        "optimize m.onnx -c zoo.yaml -o data/0.npz",
        "analyze m.onnx device=gpu --output w.data",
        "analyze cut.onnx --output other.data",
    ],
)
def test_an_input_that_is_not_read_is_spared_too(project, command):
    assert_refused(console(*command.split(), "ep=cpu"), "is an input")


@pytest.mark.parametrize("out", ["data/4.npz", "main.yaml", "base.yaml"])
def test_the_api_spares_the_same_files(project, out):
    with pytest.raises(BadInput, match="is an input"):
        optimize_onnx("m.onnx", out, data="data", config="main.yaml", overrides=["data.limit=1"])


def test_an_output_among_the_inputs_can_be_written_again(project):
    written = ["data/report.json", "tuned.yaml"]
    words = ("m.onnx", "ep=cpu", "--data=data", "-c", "main.yaml", "--output", written[0], "--optim-config", written[1])
    assert [console("analyze", *words).status for _ in range(2)] == [0, 0]
    for path in written:
        Path(path).unlink()


def test_a_job_spares_the_inputs_of_later_jobs(monkeypatch):
    monkeypatch.setattr(graph, "WINDOW", 1)  # As in a batch of hundreds, where the first ends before the last begins.
    for name in ("a", "b", "b.fit"):
        weighted(f"zoo/{name}.onnx")
    weighted("zoo/z.onnx", seed=1, data="a.fit.onnx.data")
    before = contents("zoo")
    result = onnxfit("optimize", "zoo", "--external-data", "-o", "zoo")
    assert {Path(job["model"]).stem: job["exit_code"] for job in result.jobs} == {"a": 2, "b": 2, "b.fit": 0, "z": 0}
    assert before.items() <= contents("zoo").items()


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_odd_paths_with_external_data(executor):
    odd = "my [v2] (größe, 模型) a=b ${x} #1 %20" + "?" * (sys.platform != "win32")
    model, out = weighted(f"{odd}/{odd}.onnx", data=f"{odd}.bin"), Path(f"out {odd}/{odd}.onnx")
    words = ["-o", out, f"cache.dir=cache {odd}", f"executor={executor}"]
    assert onnxfit("build", model, "ep=cpu", "save.external_data=true", *words).job["verification"]["passed"]
    assert sorted(contents(out.parent)) == [out.name, f"{out.name}.data", f"{out.name}.lock.json"]
    assert Path(f"cache {odd}/v1/index/cache.db").exists()
    onnx.checker.check_model(out, full_check=True)
    feed = {"x": np.ones((1, 32), np.float32)}
    given = [model, out, onnx.load(out).SerializeToString()]
    expected, *others = (onnxruntime.InferenceSession(each).run(None, feed)[0] for each in given)
    assert np.allclose(others, expected)
    assert onnxfit("rebuild", f"{out}.lock.json", *words).status == 0


@pytest.mark.parametrize("spoilt", ["m.onnx", "m.onnx.data", "m.onnx.lock.json"])
def test_only_what_is_wrong_is_written_again(spoilt):
    def build():
        assert onnxfit("build", "model.onnx", "ep=cpu", "--external-data", "-o", "out/m.onnx").status == 0
        return {path.name: stamp(path) for path in Path("out").iterdir()}

    weighted()
    stamps, right = build(), contents("out")
    assert build() == stamps
    Path("out", spoilt).write_bytes(right[spoilt][::-1])
    assert {name for name, _ in build().items() - stamps.items()} == {spoilt}
    assert contents("out") == right


@pytest.mark.parametrize(
    "words",
    [
        ["--html", "out.onnx"],
        ["--csv", "new/../out.onnx.lock.json"],
        ["--html", "out.onnx.data", "--external-data"],
        ["--junit", "out_ctx.onnx", "--context"],
        ["--html", "same", "--markdown", "same"],
        ["--html", "rules/qnn-npu.json", "analyze.rules=rules"],
        ["--csv", "conf/ep/mine.yaml", "--config-dir", "conf"],
    ],
)
def test_a_clash_among_the_files_of_a_run_is_refused_before_any_work(words):
    for path in map(Path, ("rules/qnn-npu.json", "conf/ep/mine.yaml")):
        path.parent.mkdir(parents=True)
        path.write_text("mine")
    result = onnxfit("build", weighted(), "ep=qnn", "-o", "out.onnx", *words)
    assert (result.status, result.tasks) == (2, []) and not [*Path().glob("out*")]
    assert Path("rules/qnn-npu.json").read_text() == Path("conf/ep/mine.yaml").read_text() == "mine"


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows refuses to replace a file that is open")
@pytest.mark.parametrize("held", ["out/m.onnx", "out/m.onnx.data"])
def test_the_old_files_all_survive_if_one_is_held_open(held):
    words = ("ep=cpu", "--external-data", "-o", "out/m.onnx")
    assert console("build", weighted(), *words).status == 0
    old = contents("out")
    with Path(held).open("rb"):
        assert_refused(console("build", weighted(seed=1), *words), Path(held).name)
    assert contents("out") == old
