import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import console, onnxfit, spawn
from mishaps import assert_refused, weighted
from models import parse, saved

RELU = '<ir_version: 10, opset_import: ["" : 17]>\n# größe => {\ng (float[2] x) => (float[2] y) {\n  y = Relu(x)\n}\n'
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 8192\n"


@pytest.mark.parametrize("command", ["analyze", "build"])
@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("model.onnx", None, "no such file"),
        ("model.onnx", lambda data: b"", "empty"),
        ("model.onnx", lambda data: data[: len(data) // 2], "cut off"),
        ("model.onnx", lambda data: b"\x89PNG\r\n\x1a\n" + bytes(99), "not a readable ONNX model"),
        ("model.onnx", lambda data: b"<!DOCTYPE html><html>Sign in</html>", "it is text"),
        ("model.onnx", lambda data: POINTER, "Git LFS"),
        ("weights.bin", None, "weights.bin is missing"),
        ("weights.bin", lambda data: data[:-1], "weights.bin is cut off"),
        ("weights.bin", lambda data: b"", "weights.bin is cut off"),
        ("weights.bin", lambda data: POINTER, "Git LFS"),
    ],
)
def test_a_bad_file_gets_one_line(command, file, damage, cause):
    weighted(data="weights.bin")
    Path(file).write_bytes(damage(Path(file).read_bytes())) if damage else Path(file).unlink()
    assert_refused(console(command, "model.onnx", "ep=cpu"), cause)
    assert not Path("model.fit.onnx").exists()


@pytest.mark.parametrize("name", ["m.onnxtxt", "M.ONNXTXT", "m.TextProto"])
@pytest.mark.parametrize("text", [RELU, f"# a => b\n{parse(RELU)}"], ids=["onnx", "protobuf"])
def test_a_text_model_as_windows_saves_it(name, text):
    Path(name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert [node["op_type"] for node in onnxfit("analyze", name, "ep=cpu").analysis["nodes"]] == ["Relu"]


def test_text_in_utf16_is_refused():
    Path("m.onnxtxt").write_text(RELU, encoding="utf-16")
    assert_refused(console("analyze", "m.onnxtxt", "ep=cpu"), "UTF-8")


@pytest.mark.skipif(sys.platform == "win32", reason="Python gives no time of the last change on Windows")
def test_one_weight_changed_in_place_gives_a_new_result():
    weighted(data="weights.bin")
    first, before = onnxfit("build", "model.onnx", "ep=cpu"), Path("weights.bin").stat()
    with Path("weights.bin").open("r+b") as file:
        file.write(bytes(4))
    os.utime("weights.bin", ns=(before.st_atime_ns, before.st_mtime_ns))
    second = onnxfit("build", "model.onnx", "ep=cpu")
    assert second.job["output"]["digest"] != first.job["output"]["digest"]
    assert not {"patterns", "check"} & set(second.ran)


def nested(depth):
    text = "y0 = Relu(x)"
    for n in range(depth):
        text = f"y{n + 1} = If(c) <then_branch = t () => (y{n}) {{ {text} }}, else_branch = e () => (x) {{ }}>"
    return f'<ir_version: 10, opset_import: ["" : 17]> g (float x, bool c) => (float y{depth}) {{ {text} }}'


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a limit on memory")
@pytest.mark.slow
def test_models_beyond_the_limits_are_refused_in_little_memory():
    import resource

    (zoo := Path("zoo")).mkdir()
    size = 40_000_000  # Twenty million empty nodes, which would be gigabytes once decoded.
    length = bytes(size >> shift & 0x7F | 0x80 * (shift < 21) for shift in (0, 7, 14, 21))
    (zoo / "nodes.onnx").write_bytes(b"\x08\x0a\x3a" + length + b"\x0a\x00" * (size // 2))
    doubling = "".join(f'<domain: "f"> F{n} (a) => (c) {{ b = f.F{n + 1}(a) c = f.F{n + 1}(b) }}' for n in range(22))
    saved(f"g (float x) => (float y) {{ y = f.F0(x) }} {doubling}", zoo / "calls.onnx")
    saved(nested(28), zoo / "bodies.onnx")
    (zoo / "braces.onnxtxt").write_text(nested(3000))
    (zoo / "angles.textproto").write_text("graph <" + "node < attribute < g < " * 3000)
    (huge := parse(RELU)).graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[2**62] * 60)
    saved(huge, zoo / "shape.onnx")

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    process = spawn("analyze", zoo, "ep=cpu", "executor=sync", preexec_fn=cap)
    causes = {Path(line.split(": ")[1]).stem: line for line in process.communicate()[1].splitlines()}
    assert (process.returncode, len(causes)) == (2, 6), causes
    assert "1,000,000 nodes" in causes["nodes"] and "1,000,000 nodes" in causes["calls"]
    assert all("deep" in causes[name] for name in ("bodies", "braces", "angles"))


def test_an_input_of_absurd_size_or_rank_is_refused():
    model = saved("g (float[n,n] x) => (float[n,n] y) { y = Relu(x) }")
    assert_refused(console("build", model, "ep=cpu", "+shapes.n=1000000"), "268,435,456 values")
    assert console("build", model, "ep=cpu", "+shapes.n=1000000", "--no-verify").status == 0
    assert_refused(console("analyze", saved(f"g (float{[1] * 65} x) => (y) {{ y = Relu(x) }}")), "rank above 64")


def test_external_data_of_length_0_is_read_by_its_shape():
    path = weighted(data="weights.bin")
    assert console("build", path, "ep=cpu", "-o", "a.onnx").status == 0
    model = onnx.load(path, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = "0" if entry.key == "length" else entry.value
    path.write_bytes(model.SerializeToString())
    assert console("build", path, "ep=cpu", "-o", "b.onnx").status == 0
    assert Path("a.onnx").read_bytes() == Path("b.onnx").read_bytes()


@pytest.mark.parametrize(("node", "status"), [("Reshape(x, s)", 1), ("Gather(x, s)", 0)])
def test_a_shape_in_external_data_is_no_pass_until_a_build_has_inlined_it(node, status):
    model = parse(f"g (float[6] x) => (y) {{ y = {node} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([3, 2]), "s"))
    onnx.save(model, "model.onnx", save_as_external_data=True, size_threshold=0)
    result = console("analyze", "model.onnx", "ep=cpu")
    assert result.status == status and ("reads a shape from 's'" in result.stderr) == bool(status)
    assert "Fully Supported" not in result.stdout or not status
    assert console("build", "model.onnx", "ep=cpu", "--external-data", "-o", "out.onnx").status == 0
    assert console("analyze", "out.onnx", "ep=cpu").status == 0


@pytest.mark.parametrize(
    ("name", "folder", "revision"),
    [
        ("hf://a/b", "models", "main"),
        ("hf://models/a/b@refs/pr/1", "models", "refs/pr/1"),
        ("hf://datasets/a/b@v1", "datasets", "v1"),
    ],
)
@pytest.mark.slow
def test_the_hubs_own_names(name, folder, revision):
    repo = Path(f"hub/{folder}--a--b")
    weighted(repo / "snapshots" / ("0" * 40) / "onnx/model.onnx", data="weights.bin")
    (repo / "refs" / revision).parent.mkdir(parents=True)
    (repo / "refs" / revision).write_text("0" * 40)
    offline = os.environ | {"HF_HUB_CACHE": "hub", "HF_HUB_OFFLINE": "1"}
    assert spawn("optimize", f"{name}/onnx/model.onnx", "--no-verify", env=offline).communicate()[1] == ""
    assert [*Path().glob("b.*onnx")]
    assert_refused(console("analyze", name), "is named hf://owner/repo/file")


def test_piped_output_is_utf8_whatever_the_code_page():
    model = saved("g (float[n] x) => (float[n] y) { y = Relu(x) }", "модель.onnx")
    process = spawn("analyze", model, "ep=qnn", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "модель.onnx" in process.communicate()[0]
