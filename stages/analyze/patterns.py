"""The known subgraphs in the user's graph, and the source module of each node."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
import onnx

from onnxfit.cache.blobs import Blob

from ..errors import BadInput, one_line
from ..model import protos
from ..model.graphs import read_proto
from ..model.records import File, Repeat
from ..model.structure import MODULE_TAGS
from ..patterns import catalog
from ..workspace import Workspace
from . import origins
from .opened import users_graph
from .records import Found, Patterns

# For each kind of pattern: a word in its module's class name, and operators of which the module must hold one.
MODULE_KINDS = {
    "gelu": ("gelu", {"Erf", "Tanh"}),
    "rms_norm": ("rmsnorm", {"ReduceMean"}),
    "layer_norm": ("layernorm", {"ReduceMean"}),
    "attention": ("attention", {"Softmax"}),
}


class Sidecar(msgspec.Struct):
    nodes: dict[str, str]


def patterns(
    workspace: Workspace, structure: Blob, metadata: File | None, repeats: tuple[Repeat, ...] = ()
) -> Patterns:
    nodes = list(protos.nodes(read_proto(workspace, structure)))
    tags = _read_sidecar(metadata)
    names = tuple(node.name for node in nodes)
    op_types = tuple(node.op_type for node in nodes)
    modules = {place: module for place, node in enumerate(nodes) if (module := _module(node, tags))}
    model = users_graph(workspace, structure, repeats)
    matches = [
        Found(match.kind, match.form, tuple(origins.places(node.name)[0] for node in match.nodes), match.reason)
        for match in catalog.with_near_misses(model)
    ]
    matches = sorted((copy for match in matches for copy in _copies(match, repeats)), key=_sort_key)
    matches += _match_by_module(modules, op_types, matches)
    return Patterns(names, op_types, {place: path for place, (path, _) in modules.items()}, tuple(matches))


def _copies(match: Found, repeats: tuple[Repeat, ...]) -> Iterator[Found]:
    """A match and its copy in each layer that was left out. One that spans the gap begins in the last of those."""
    for repeat in repeats:
        if match.nodes[-1] in repeat.layer:
            steps = range(0, len(repeat.left_out) + 1, repeat.length)
            yield from (_shift_match(match, repeat.span, step) for step in steps)
            return
        if match.nodes[-1] >= repeat.left_out.stop:
            match = _shift_match(match, repeat.layer, len(repeat.left_out))
    yield match


def _shift_match(match: Found, within: range, step: int) -> Found:
    nodes = tuple(place + step if place in within else place for place in match.nodes)
    return Found(match.kind, match.form, nodes, match.reason)


def _sort_key(match: Found) -> tuple[bool, int, tuple[int, ...]]:
    return match.reason is not None, match.nodes[-1], match.nodes


def _read_sidecar(metadata: File | None) -> dict[str, str]:
    if metadata is None:
        return {}
    try:
        return msgspec.json.decode(metadata.path.read_text(encoding="utf-8-sig"), type=Sidecar).nodes
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"{metadata.path}: not HTP metadata: {one_line(error)}") from None


def _module(node: onnx.NodeProto, sidecar: dict[str, str]) -> tuple[str, str] | None:
    """The path and the class of the module that made a node."""
    if not (sidecar or node.metadata_props):
        return None
    props = {entry.key: entry.value for entry in node.metadata_props}
    tag, scopes, classes = (props.get(key, "") for key in MODULE_TAGS)
    if tag := sidecar.get(node.name, tag):
        return tag, tag.rpartition("/")[2]
    # PyTorch writes two Python lists, from the whole model down to the operator itself.
    paths, kinds = (re.findall("'([^']*)'", text)[-2:-1] for text in (scopes, classes))
    return (paths[0], "".join(kinds).rpartition(".")[2]) if any(paths) else None


def _match_by_module(
    modules: dict[int, tuple[str, str]], op_types: Sequence[str], matches: list[Found]
) -> Iterator[Found]:
    """Where a module's class names a pattern that is written in a form the catalog lacks, the module is the match."""
    members = defaultdict(list)
    for place, module in modules.items():
        if op_types[place] != "Constant":
            members[module].append(place)
    matched = {place for match in matches if match.kind in MODULE_KINDS for place in match.nodes}
    for (_, class_name), places in members.items():
        for kind, (word, telling) in MODULE_KINDS.items():
            cores = {place for place in places if op_types[place] in telling}
            if word in class_name.lower() and cores and cores.isdisjoint(matched):
                yield Found(kind, "by_module", tuple(places))
                break
