"""Checking anyone's subgraph_partition.json against a model."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib import resources

import jsonschema

from onnxfit.cache.blobs import Blob

from ..errors import BadInput, one_line
from ..model.graphs import read
from ..model.records import File
from ..workspace import Workspace
from .blocks import naming_fault, notes
from .boundaries import MAX_SHARE, is_too_large, resolve
from .landmarks import find_cuts
from .network import COMPUTE, NO_BOUNDARY, Network
from .records import Block, Partition, Validation

FILES = ("subgraph_partition.schema.json",)


def validate(workspace: Workspace, structure: Blob, file: File) -> Validation:
    try:
        document = json.loads(file.path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{file.path.name} is not JSON: {one_line(error)}") from None
    net = Network(read(workspace, structure).graph)
    schema = json.loads(resources.files(__package__).joinpath(*FILES).read_bytes())
    errors = list(jsonschema.Draft202012Validator(schema).iter_errors(document))
    faults = [f"{error.json_path}: {one_line(error.message, 200)}" for error in errors]
    if any(error.validator in ("type", "required") for error in errors):
        return Validation(tuple(faults), Partition(net.quantized, (), ()))

    entries = document["subgraphs"]
    if document.get("num_subgraphs", len(entries)) != len(entries):
        faults.append(f"num_subgraphs is {document['num_subgraphs']}, but there are {len(entries)} subgraphs")
    if document.get("quantized", False) != net.quantized:
        faults.append(f"quantized must be {json.dumps(net.quantized)} for this model")
    faults += [f"{n} blocks are named {name!r}" for name, n in Counter(e["name"] for e in entries).items() if n > 1]
    if unwritable := naming_fault(net):
        faults.append(unwritable)

    places = {name: i for i, name in enumerate(net.names)}
    layer_ends = {cut for cut, kind in find_cuts(net, False)[1].items() if kind == "TransformerLayer"}
    owners: dict[int, str] = {}
    blocks = []
    for entry in entries:
        name = entry["name"]
        start_names, end_names = tuple(entry["start_nodes"]), tuple(entry["end_nodes"])
        starts, ends = ([places[n] for n in names if n in places] for names in (start_names, end_names))
        reached = resolve(net, starts, set(ends))
        block_faults = [f"the model has no node {n!r}" for n in (*start_names, *end_names) if n not in places]
        block_faults += _block_faults(net, starts, ends, reached)
        if (layers := len(reached & layer_ends)) > 1:
            block_faults.append(f"holds the ends of {layers} layers; each layer must be a block of its own")
        if shared := Counter(owners[i] for i in sorted(reached) if i in owners):
            block_faults += [f"overlaps {other!r} on {count:,} nodes" for other, count in shared.items()]
        faults += [f"block {name!r}: {fault}" for fault in block_faults]
        nodes = tuple(sorted(i for i in reached if i not in owners))
        owners.update(dict.fromkeys(nodes, name))
        blocks.append(Block(name, "Block", entry["description"], start_names, end_names, nodes))
    if missed := [i for i, op in enumerate(net.ops) if op in COMPUTE and i not in owners]:
        faults.append(f"{len(missed):,} compute nodes are in no block: {_names(net, missed)}")
    return Validation(tuple(faults), Partition(net.quantized, tuple(blocks), notes(net, blocks), unwritable))


def _block_faults(net: Network, starts: list[int], ends: list[int], reached: set[int]) -> Iterator[str]:
    for node in sorted({*starts, *ends}):
        if net.ops[node] in NO_BOUNDARY:
            yield f"{_names(net, [node])} is a {net.ops[node]}, which cannot be a boundary"
    if unreached := set(ends) - reached:
        yield f"no start node reaches the end {_names(net, unreached)}"
    passed = reached - set(ends)
    if redundant := [i for i, n in Counter(starts).items() if n > 1 or not passed.isdisjoint(net.producers[i])]:
        yield f"the start {_names(net, redundant)} is redundant: another start reaches it"
    bounded = set(ends)
    for node in sorted(passed, reverse=True):
        if not bounded.isdisjoint(net.consumers[node]):
            bounded.add(node)
    if leaked := [i for i in reached - bounded if net.ops[i] not in NO_BOUNDARY]:
        yield f"leaks past its end nodes into {len(leaked):,} nodes: {_names(net, leaked)}"
    if is_too_large(net, list(reached)):
        yield f"has {len(reached):,} of the {len(net):,} nodes, more than {MAX_SHARE:.0%}"
    if net.is_lone_activation(sorted(reached)) and any(op in COMPUTE for op in net.ops):
        yield "is a lone activation"


def _names(net: Network, nodes: Iterable[int]) -> str:
    places = sorted(nodes)
    return ", ".join(repr(net.names[i]) for i in places[:3]) + (", …" if len(places) > 3 else "")
