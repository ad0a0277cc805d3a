"""From a user's files to a stored model, in three steps so that analysis can stop after the second.

`scan` finds where the tensors lie, `load` gives the structure, and `weights` copies the weights into the store.
"""

import itertools
import mmap
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import onnx
import onnx.parser
from google.protobuf import message, text_format

from onnxfit.cache.files import read_chunks

from ..errors import BadInput, one_line
from ..workspace import Workspace
from . import binaries, protos, wire
from .graphs import store_proto
from .mend import densify, mend_text, raise_to_ir4
from .records import BINARY, File, Model, Outline
from .structure import ZEROS, stays_in_graph, structure_of
from .validate import check_node_count, validate

MAX_TEXT_NESTING = 200  # ONNX's text parser recurses without a limit of its own.
COPIES_AT_ONCE = 4
LFS_POINTER = b"version https://git-lfs"
# The text parsers let the errors of their number conversions through.
UNREADABLE = (message.DecodeError, text_format.ParseError, onnx.parser.ParseError, ValueError, IndexError)


def scan(workspace: Workspace, file: File, text: bool) -> Outline:
    with file.path.open("rb") as handle:
        head = handle.read(64)
        if not head:
            raise BadInput("the file is empty")
        if LFS_POINTER in head:
            raise BadInput("this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`")
        try:
            if text:
                proto = _parse_text(file.path.read_text(encoding="utf-8-sig"))
            else:
                with mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ) as buffer:
                    nodes = itertools.count(1)
                    proto = onnx.ModelProto.FromString(wire.cut(buffer, lambda: check_node_count(next(nodes))))
            mend_text(proto)
        except UnicodeDecodeError:
            raise BadInput("a model in text form must be UTF-8; a binary one must be named .onnx") from None
        except UNREADABLE as error:
            if not text and head.lstrip(b"\xef\xbb\xbf").isascii() and b"\x08" not in head:
                raise BadInput("not an ONNX model: it is text (a model in text form must be named .onnxtxt)") from None
            cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
            raise BadInput(f"not a readable ONNX model: {one_line(cause)}") from None
    densify(proto)
    validate(proto)
    raise_to_ir4(proto)
    locations = {
        protos.external_data(t).get("location", "") for _, t in protos.constants(proto) if protos.is_external(t)
    }
    locations.update(map(binaries.location, binaries.references(proto)))
    return Outline(workspace.blobs.put(proto.SerializeToString()), tuple(sorted(locations - {wire.THIS_FILE})))


def load(workspace: Workspace, outline: Outline, files: Mapping[str, File]) -> Model:
    """The structure alone, as a model of its own. `files` has a file for each location in the outline."""
    proto, large = _gather(workspace, outline, files)
    for tensor, _ in large:
        protos.set_reference(tensor, ZEROS)
    structure = workspace.blobs.put(structure_of(proto))
    return Model(structure, (), structure)


def weights(workspace: Workspace, outline: Outline, files: Mapping[str, File]) -> Model:
    proto, large = _gather(workspace, outline, files)
    with ThreadPoolExecutor(COPIES_AT_ONCE) as threads:
        blobs = list(threads.map(workspace.blobs.put_chunks, (wire.chunks([span]) for _, span in large)))
    for (tensor, _), blob in zip(large, blobs, strict=True):
        protos.set_reference(tensor, blob.digest)
    for reference in binaries.references(proto):
        blob = workspace.blobs.put_chunks(read_chunks(files[binaries.location(reference)].path))
        reference.s = f"{blob.digest}{BINARY}".encode()
    return store_proto(workspace, proto)


def _gather(
    workspace: Workspace, outline: Outline, sources: Mapping[str, File]
) -> tuple[onnx.ModelProto, list[tuple[onnx.TensorProto, wire.Span]]]:
    """Read the tensors that belong in the graph. Returns it, and each of the others with the place of its data."""
    for location in outline.data_files:
        if next(read_chunks(sources[location].path), b"").startswith(LFS_POINTER):
            raise BadInput(f"the weights file {location} is a Git LFS pointer; fetch the weights with `git lfs pull`")
    proto = onnx.ModelProto.FromString(workspace.blobs.read(outline.graph))
    large = []
    for name, tensor in protos.constants(proto):
        if protos.is_external(tensor):
            span = _span(name, tensor, sources)
            if stays_in_graph(tensor.data_type, span.length):
                protos.set_data(tensor, b"".join(wire.chunks([span])))
            else:
                large.append((tensor, span))
    return proto, large


def _span(name: str, tensor: onnx.TensorProto, sources: Mapping[str, File]) -> wire.Span:
    where = protos.external_data(tensor)
    needed = protos.byte_count(tensor)
    path = sources[where["location"]].path
    offset = where.get("offset") or "0"
    length = where.get("length", "").lstrip("0") or str(needed)  # A length of 0 counts as not given.
    if not (re.fullmatch(r"\d{1,19} \d{1,19}", f"{offset} {length}") and int(length) == needed):
        raise BadInput(one_line(f"tensor {name!r} needs {needed:,} bytes, but has {length} at offset {offset}"))
    if int(offset) + needed > path.stat().st_size:
        raise BadInput(f"the weights file {where['location']} is cut off: it ends before tensor {name!r} does")
    return wire.Span(path, int(offset), needed)


def _parse_text(text: str) -> onnx.ModelProto:
    """Parse ONNX's text syntax or protobuf's: people save both as .onnxtxt. Only the first has `=>` in its code."""
    code = re.sub(r'"(?:[^"\\\n]|\\.)*"|#.*', "", text)
    depth = 0
    for bracket in re.findall("[{}()<>]", code.replace("=>", "")):
        depth += 1 if bracket in "{(<" else -1
        if depth > MAX_TEXT_NESTING:
            raise BadInput(f"its brackets are nested more than {MAX_TEXT_NESTING} deep")
    if "=>" in code or code.lstrip().startswith("<"):
        return onnx.parser.parse_model(text)
    return text_format.Parse(text, onnx.ModelProto())
