"""The blocks of a float model, found again in its quantized form, so that a block's name means the same in both."""

from dataclasses import replace

import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..model import graphs
from ..workspace import Workspace
from .records import Block


def carried_over(workspace: Workspace, blocks: tuple[Block, ...], fitted: Blob, quantized: Blob) -> tuple[Block, ...]:
    """Quantizing keeps the names of tensors. A node that gives none of those belongs with the first that reads it."""
    float_nodes = list(graphs.read(workspace, fitted).graph)
    block_of_tensor: dict[str | None, str | None] = {value.name: None for node in float_nodes for value in node.outputs}
    for block in reversed(blocks):
        block_of_tensor |= {value.name: block.name for place in block.nodes for value in float_nodes[place].outputs}

    nodes = list(graphs.read(workspace, quantized).graph)
    block_of: dict[ir.Node, str | None] = {}
    for node in reversed(nodes):
        as_before = [block_of_tensor[value.name] for value in node.outputs if value.name in block_of_tensor]
        of_readers = [block_of[reader] for reader in node.successors() if reader in block_of]
        block_of[node] = next(iter(as_before or of_readers), None)

    places: dict[str | None, list[int]] = {}
    for place, node in enumerate(nodes):
        places.setdefault(block_of[node], []).append(place)
    names = [str(node.name) for node in nodes]

    def carried(block: Block) -> Block:
        members = places[block.name]
        return replace(block, nodes=tuple(members), start_nodes=(names[members[0]],), end_nodes=(names[members[-1]],))

    return tuple(carried(block) for block in blocks if block.name in places)
