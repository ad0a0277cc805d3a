"""Ways to get a model into a test."""

from pathlib import Path

import onnx
import onnx.parser

from onnxfit.cache import files
from onnxfit.stages.model import load, save, wire
from onnxfit.stages.model.graphs import store_proto
from onnxfit.stages.model.mend import raise_to_ir4
from onnxfit.stages.model.records import File

CASES = Path(__file__).parent / "cases"
EXAMPLE = Path(__file__).parent.parent / "examples/transformer.onnx"


def parse(text, opset=17):
    """A model from ONNX's text syntax. The header may be left out."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    return onnx.parser.parse_model(text if "ir_version" in text else header + text)


def case(name):
    return parse((CASES / f"{name}.onnxtxt").read_text())


def saved(model, path="model.onnx", opset=17):
    onnx.save(parse(model, opset) if isinstance(model, str) else model, path)
    return str(path)


def stored(workspace, model, opset=17):
    """A `Model` record from text, a proto or a path."""
    if not isinstance(model, Path):
        raise_to_ir4(proto := parse(model, opset) if isinstance(model, str) else model)
        return store_proto(workspace, proto)

    def file(path):
        return File(path, files.digest(files.read_chunks(path)), files.stamp(path))

    outline = load.scan(workspace, file(model), text=model.suffix != ".onnx")
    sources = {wire.THIS_FILE: file(model)} | {name: file(model.parent / name) for name in outline.data_files}
    return load.weights(workspace, outline, sources)


def whole(workspace, model):
    """The `ModelProto` of a `Model` record, weights included."""
    return onnx.ModelProto.FromString(b"".join(wire.chunks(save.inline(workspace.blobs, model))))
