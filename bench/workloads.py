"""The models and the peers that speed.py needs. Each is made once, under the work folder."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

WINML_NEEDS = """click colorama pyarrow==23.0.1 pandas==2.3.3 numpy==2.2.6 onnx==1.18.0 onnx-ir onnxscript onnxruntime
ml-dtypes pydantic rich psutil jsonschema filelock tqdm rapidfuzz"""


def once(folder: Path, fill: Callable[[Path], object]) -> Path:
    if not (done := folder.with_name(f"{folder.name}.done")).exists():
        folder.mkdir(parents=True, exist_ok=True)
        fill(folder)
        done.touch()
    return folder


def environment(folder: Path, *installs: str) -> Path:
    scripts = folder / ("Scripts" if os.name == "nt" else "bin")

    def fill(_: Path) -> None:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for packages in installs:
            subprocess.run([scripts / "pip", "install", "--quiet", *packages.split()], check=True)

    once(folder, fill)
    return scripts


def onnxslim(work: Path) -> Path:
    return environment(work / "onnxslim", "onnxslim onnxruntime") / "onnxslim"


def winml(work: Path) -> Path:
    """Its Windows-only dependencies are left out; analysis runs without them."""
    return environment(work / "winml", "--no-deps winml-cli==0.4.0", WINML_NEEDS) / "winml"


def exported(work: Path, name: str) -> Path:
    """A model of make_zoo.py, with the samples of make_inputs.py beside it."""

    def export(folder: Path) -> None:
        python = environment(work / "exporter", "torch==2.13.0 transformers onnx onnxscript") / "python"
        for script in ("make_zoo.py", "make_inputs.py"):
            subprocess.run([python, Path(__file__).with_name(script), folder, name], check=True)

    return once(work / name, export) / f"{name}.onnx"


def fine_tunes(work: Path, base: Path, count: int) -> Path:
    """Copies with another first value in every weight."""

    def fill(folder: Path) -> None:
        model = onnx.load(base)
        for number in range(count):
            for tensor in model.graph.initializer:
                if tensor.data_type == onnx.TensorProto.FLOAT and tensor.dims:
                    tensor.raw_data = np.float32(number / 100).tobytes() + tensor.raw_data[4:]
            onnx.save(model, folder / f"tuned_{number}.onnx")

    return once(work / "fine_tunes", fill)


def chain(layers: int, width: int, weight: Callable[[int], onnx.TensorProto]) -> onnx.ModelProto:
    """Five nodes to a layer: a residual MLP."""
    nodes, tensors = [], []
    for n in range(layers):
        steps = [
            ("MatMul", [f"x{n}", f"w{n}"]),
            ("Add", [f"0_{n}", f"b{n}"]),
            ("Tanh", [f"1_{n}"]),
            ("Mul", [f"2_{n}", f"x{n}"]),
        ]
        nodes += [helper.make_node(op, inputs, [f"{step}_{n}"], f"{op}_{n}") for step, (op, inputs) in enumerate(steps)]
        nodes.append(helper.make_node("Add", [f"3_{n}", f"x{n}"], [f"x{n + 1}"], f"Residual_{n}"))
        tensors += [weight(n), numpy_helper.from_array(np.full(width, n / layers, np.float32), f"b{n}")]
    ends = [[helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, [4, width])] for n in (0, layers)]
    return helper.make_model(
        helper.make_graph(nodes, "chain", *ends, tensors), ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
    )


def small_chain(layers: int) -> onnx.ModelProto:
    random = np.random.default_rng(0)
    return chain(layers, 8, lambda n: numpy_helper.from_array(random.random((8, 8), np.float32) / 8, f"w{n}"))


def deep(work: Path, nodes: int) -> Path:
    return (
        once(work / f"deep_{nodes}", lambda folder: onnx.save(small_chain(nodes // 5), folder / "deep.onnx"))
        / "deep.onnx"
    )


def flawed(work: Path, nodes: int) -> Path:
    """As `deep`, with one node at the end that falls back."""

    def fill(folder: Path) -> None:
        graph = (model := small_chain(nodes // 5)).graph
        graph.node.append(helper.make_node("Softsign", [graph.output[0].name], ["y"], "flaw"))
        graph.output[0].name = "y"
        onnx.save(model, folder / "flawed.onnx")

    return once(work / f"flawed_{nodes}", fill) / "flawed.onnx"


def zoo(work: Path, models: int) -> Path:
    def fill(folder: Path) -> None:
        for number in range(models):
            model = small_chain(20)
            for node in model.graph.node:
                node.name += f"_of_{number}"  # So that no two share a structure.
            onnx.save(model, folder / f"model_{number}.onnx")

    return once(work / f"zoo_{models}", fill)


def large(work: Path, layers: int = 80, width: int = 4096) -> Path:
    def fill(folder: Path) -> None:
        values = np.random.default_rng(0).random((width, width), np.float32) / width
        with (folder / "large.data").open("wb") as data:

            def weight(n: int) -> onnx.TensorProto:
                values[0, 0] = n / width
                where = {"location": "large.data", "offset": data.tell(), "length": data.write(values.tobytes())}
                entries = [{"key": key, "value": str(value)} for key, value in where.items()]
                return onnx.TensorProto(
                    name=f"w{n}", data_type=1, dims=values.shape, data_location=1, external_data=entries
                )

            onnx.save(chain(layers, width, weight), folder / "large.onnx")
        np.savez(folder / "large.npz", x0=np.random.default_rng(0).random((4, 4, width), np.float32) / 100)

    return once(work / "large", fill) / "large.onnx"
