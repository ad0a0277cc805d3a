from dataclasses import dataclass

from ..model.records import Model


@dataclass(frozen=True)
class Block:
    name: str
    kind: str
    """Such as `TransformerLayer`; see docs/partition.md. `Block` when no type fits, and in a validated file."""
    description: str
    start_nodes: tuple[str, ...]
    end_nodes: tuple[str, ...]
    nodes: tuple[int, ...]
    """What Quark resolves the block to, as places in the main graph's node list."""


@dataclass(frozen=True)
class Partition:
    quantized: bool
    blocks: tuple[Block, ...]
    notes: tuple[str, ...]
    unwritable: str | None = None
    """Why `document()` would be no valid file. The blocks' `nodes` are right all the same."""

    def document(self) -> dict[str, object]:
        """The content of subgraph_partition.json."""
        subgraphs = [
            {"name": b.name, "description": b.description, "start_nodes": [*b.start_nodes], "end_nodes": [*b.end_nodes]}
            for b in self.blocks
        ]
        return {"quantized": self.quantized, "num_subgraphs": len(subgraphs), "subgraphs": subgraphs}


@dataclass(frozen=True)
class Validation:
    faults: tuple[str, ...]
    partition: Partition


@dataclass(frozen=True)
class Sides:
    before: Model
    after: Model
    lengths: tuple[str, ...]
    """The dimensions of the later side's inputs that are not fixed."""
