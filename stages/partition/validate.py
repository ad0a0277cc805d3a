"""Checking anyone's subgraph_partition.json against a model."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib import resources

import jsonschema

from onnxfit.cache.blobs import Blob

from ..errors import BadInput, one_line
from ..model.graphs import read_proto
from ..model.records import File
from ..workspace import Workspace
from .blocks import naming_fault, notes
from .boundaries import MAX_SHARE, is_too_large, resolve
from .flow import COMPUTE, NO_BOUNDARY, Flow
from .landmarks import find_cuts
from .records import Block, Partition, Validation


def validate(workspace: Workspace, structure: Blob, file: File) -> Validation:
    try:
        document = json.loads(file.path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{file.path.name} is not JSON: {one_line(error)}") from None
    flow = Flow(read_proto(workspace, structure).graph)
    schema = json.loads(resources.files(__package__).joinpath("subgraph_partition.schema.json").read_bytes())
    errors = list(jsonschema.Draft202012Validator(schema).iter_errors(document))
    faults = [f"{error.json_path}: {one_line(error.message, 200)}" for error in errors]
    if any(error.validator in ("type", "required") for error in errors):
        return Validation(tuple(faults), Partition(flow.quantized, (), ()))

    entries = document["subgraphs"]
    if document.get("num_subgraphs", len(entries)) != len(entries):
        faults.append(f"num_subgraphs is {document['num_subgraphs']}, but there are {len(entries)} subgraphs")
    if document.get("quantized", False) != flow.quantized:
        faults.append(f"quantized must be {json.dumps(flow.quantized)} for this model")
    faults += [f"{n} blocks are named {name!r}" for name, n in Counter(e["name"] for e in entries).items() if n > 1]
    if unwritable := naming_fault(flow):
        faults.append(unwritable)

    places = {node.name: i for i, node in enumerate(flow.nodes)}
    layer_ends = {cut for cut, kind in find_cuts(flow, False)[1].items() if kind == "TransformerLayer"}
    owners: dict[int, str] = {}
    blocks = []
    for entry in entries:
        name, start_names, end_names = entry["name"], tuple(entry["start_nodes"]), tuple(entry["end_nodes"])
        starts, ends = ([places[n] for n in names if n in places] for names in (start_names, end_names))
        reached = resolve(flow, starts, set(ends))
        found = [f"the model has no node {n!r}" for n in (*start_names, *end_names) if n not in places]
        found += _block_faults(flow, starts, ends, reached)
        if (layers := len(reached & layer_ends)) > 1:
            found.append(f"holds the ends of {layers} layers; each layer must be a block of its own")
        if shared := Counter(owners[i] for i in sorted(reached) if i in owners):
            found += [f"overlaps {other!r} on {count:,} nodes" for other, count in shared.items()]
        faults += [f"block {name!r}: {fault}" for fault in found]
        nodes = tuple(sorted(i for i in reached if i not in owners))
        owners.update(dict.fromkeys(nodes, name))
        blocks.append(Block(name, "Block", entry["description"], start_names, end_names, nodes))
    if missed := [i for i, op in enumerate(flow.ops) if op in COMPUTE and i not in owners]:
        faults.append(f"{len(missed):,} compute nodes are in no block: {_names(flow, missed)}")
    return Validation(tuple(faults), Partition(flow.quantized, tuple(blocks), notes(flow, blocks), unwritable))


def _block_faults(flow: Flow, starts: list[int], ends: list[int], reached: set[int]) -> Iterator[str]:
    for node in sorted({*starts, *ends}):
        if flow.ops[node] in NO_BOUNDARY:
            yield f"{_names(flow, [node])} is a {flow.ops[node]}, which cannot be a boundary"
    if unreached := set(ends) - reached:
        yield f"no start node reaches the end {_names(flow, unreached)}"
    passed = reached - set(ends)
    if redundant := [i for i, n in Counter(starts).items() if n > 1 or not passed.isdisjoint(flow.producers[i])]:
        yield f"the start {_names(flow, redundant)} is redundant: another start reaches it"
    bounded = set(ends)
    for node in sorted(passed, reverse=True):
        if not bounded.isdisjoint(flow.consumers[node]):
            bounded.add(node)
    if leaked := [i for i in reached - bounded if flow.ops[i] not in NO_BOUNDARY]:
        yield f"leaks past its end nodes into {len(leaked):,} nodes: {_names(flow, leaked)}"
    if is_too_large(flow, list(reached)):
        yield f"has {len(reached):,} of the {len(flow):,} nodes, more than {MAX_SHARE:.0%}"
    if flow.is_lone_activation(sorted(reached)) and any(op in COMPUTE for op in flow.ops):
        yield "is a lone activation"


def _names(flow: Flow, nodes: Iterable[int]) -> str:
    places = sorted(nodes)
    return ", ".join(repr(flow.nodes[i].name) for i in places[:3]) + (", …" if len(places) > 3 else "")
