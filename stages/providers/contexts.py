"""Compiling models ahead of time, so that an application's session only has to load the result."""

import functools
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import onnx

from onnxfit.cache.files import read_chunks
from onnxfit.conf.backends.backend import Backend

from ..errors import BadInput, DoesNotFit
from ..model import binaries, protos
from ..model.graphs import on_disk, read_proto, store_proto
from ..model.records import BINARY, Model
from ..runtime.children import Died, Refused
from ..runtime.client import in_order, readable
from ..workspace import Workspace
from . import probe
from .records import Installation, Opening, Target


def contexts(workspace: Workspace, models: tuple[Model, ...], provider: Installation) -> tuple[Model, ...]:
    """An EPContext model for each. Several share one binary, which has their common weights once."""
    plain = [read_proto(workspace, model.graph) for model in models]
    if any(map(binaries.is_compiled, plain)):
        raise BadInput("it is a compiled context already; compile the model that it was made from")
    with workspace.blobs.temporary_folder() as folder:
        paths = [folder / f"model{place}" for place in range(len(models))]
        for path, proto in zip(paths, plain, strict=True):
            path.write_bytes(proto.SerializeToString())
        settings = {"weights": workspace.blobs.folder, "room": sum(map(probe.room, plain)), "share": len(models) > 1}
        try:
            probe.call(workspace, provider, "write_contexts", models=paths, **settings)
        except (Refused, Died) as error:
            raise DoesNotFit(f"{provider.target} cannot compile it: {readable(error)}") from None
        made = [path.with_suffix(".ctx.onnx") for path in paths]
        if not all(path.exists() for path in made):
            raise DoesNotFit(f"{provider.target} compiles none of its nodes, so there is no context to write")
        name = functools.cache(lambda old: workspace.blobs.put_chunks(read_chunks(folder / old)).digest + BINARY)
        compiled = [_read_context(path, proto, name) for path, proto in zip(made, plain, strict=True)]
    require_architecture(compiled[0], provider.target)
    return tuple(store_proto(workspace, each) for each in compiled)


def architecture_of(metadata: Mapping[str, str], backend: Backend) -> str | None:
    """The architecture that the provider says, in a context's metadata, that it compiled for."""
    pattern = backend.messages.context_architecture
    found = re.match(pattern, metadata.get(binaries.COMPATIBILITY + backend.runtime_name, "")) if pattern else None
    return found[1] if found else None


def require_architecture(context: onnx.ModelProto, target: Target) -> None:
    """On a device, a provider may compile for the chip that is there, though we could not tell which that is."""
    actual = architecture_of({entry.key: entry.value for entry in context.metadata_props}, target.backend)
    if target.chip and actual not in (None, target.chip.architecture):
        wanted = f"{target.chip.name} has {target.chip.architecture}"
        raise BadInput(f"{target} compiled for this machine's NPU, of architecture {actual}, and {wanted}")


def runtime_of(workspace: Workspace, context: Model, target: Target) -> str | None:
    """The vendor's runtime that compiled a context, with its version."""
    nodes = protos.nodes(read_proto(workspace, context.graph))
    versions = (each.s.decode() for node in nodes for each in node.attribute if each.name == "ep_sdk_version")
    version = next(filter(None, versions), None)
    return f"{target.backend.packaging.runtime or target.provider} {version.removeprefix('v')}" if version else None


def _read_context(path: Path, plain: onnx.ModelProto, name: Callable[[str], str]) -> onnx.ModelProto:
    """Read and normalize a context model. ONNX Runtime writes its newest IR version, and every domain that it knows."""
    proto = onnx.ModelProto.FromString(path.read_bytes())
    used = {"", *(node.domain for node in protos.nodes(proto))}
    imports = [(entry.domain, entry.version) for entry in proto.opset_import if entry.domain in used]
    proto.ir_version = plain.ir_version
    proto.ClearField("opset_import")
    proto.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in imports)
    proto.metadata_props.sort(key=lambda entry: entry.key)
    for reference in binaries.references(proto):
        reference.s = name(binaries.location(reference)).encode()
    return in_order(proto)


def opening(workspace: Workspace, model: Model, provider: Installation) -> Opening:
    proto = read_proto(workspace, model.graph)
    with on_disk(workspace, proto) as files:
        try:
            return Opening(probe.call(workspace, provider, "seconds_to_open", room=probe.room(proto), **files))
        except Refused as error:
            return Opening(None, readable(error))
