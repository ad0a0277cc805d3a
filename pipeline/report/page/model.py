"""One model: the picture of its blocks, and the data behind the node table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import TypeVar

from onnxfit.stages.analyze.records import Analysis, NodeVerdict, SupportLevel, worst
from onnxfit.stages.errors import printable

from ..console.quantization import by_cost
from ..records import Blocks, Report
from .plot import Plot, Sample, drawn

T = TypeVar("T")
MAX_CARDS = 32
MAX_CELLS = 96
"""In one card. Beyond these limits a card stands for several blocks, and a cell for several nodes."""


@dataclass(frozen=True)
class Cell:
    level: SupportLevel
    """The worst of its nodes, so that no fallback is lost in a large model."""
    title: str


@dataclass(frozen=True)
class Card:
    name: str
    kind: str
    nodes: tuple[int, ...]
    levels: dict[SupportLevel, int]
    """How many nodes have each level other than SUPPORTED, the worst first."""
    cells: tuple[Cell, ...]


@dataclass(frozen=True)
class View:
    """An analysis as the page shows it: of one provider, or of the model before or after the build."""

    label: str
    analysis: Analysis
    blocks: Blocks
    cards: list[Card]
    outside: Card | None
    """The nodes that are in no block, if any of them is not supported."""
    nodes_per_cell: int
    component: str = ""
    is_past: bool = False


def components(report: Report) -> dict[str, Report]:
    """The report as it reads for each model that the job made. A sole model has no name."""
    return {name: replace(report, **vars(each)) for name, each in report.by_component.items()} or {"": report}


def block_times(report: Report) -> dict[str, float]:
    return {block.name: block.ms for block in report.estimate.blocks} if report.estimate else {}


def cost_of_blocks(report: Report) -> Plot | None:
    """What each quantized block loses, against its estimated time."""
    times = block_times(report)
    blocks = by_cost(report.quantization) if report.quantization else []
    samples = [
        Sample(each.name, SupportLevel.SUPPORTED, times[each.name], 100 * (each.noise or 0))
        for each in blocks
        if each.name in times
    ]
    return drawn(samples, "estimated time, ms", "error, % of the limit", limit=100) if len(samples) > 1 else None


def views(report: Report) -> list[View]:
    return [
        replace(view, component=name, label=f"{view.label}: {name}" if name else view.label)
        for name, each in components(report).items()
        for view in _views_of_one(each)
    ]


def _views_of_one(report: Report) -> list[View]:
    if report.before:
        after = [_view("After", each, report.partition) for each in report.analysis]
        return [replace(_view("Before", report.before, report.partition_before), is_past=True), *after]
    return [_view(f"{each.ep}/{each.device}", each, report.partition) for each in report.analysis]


def _view(label: str, analysis: Analysis, blocks: Blocks | None) -> View:
    nodes, blocks = analysis.nodes, blocks or Blocks(())
    spans = [
        (
            run[0].name if len(run) == 1 else f"{run[0].name} … {run[-1].name}",
            ", ".join(dict.fromkeys(block.kind for block in run)),
            [place for block in run for place in block.nodes],
        )
        for run in _runs(blocks.blocks, ceil(len(blocks.blocks) / MAX_CARDS))
    ] or [("whole model", "no blocks", list(range(len(nodes))))]
    inside = {place for _, _, places in spans for place in places}
    strays = [p for p, node in enumerate(nodes) if p not in inside and node.level != SupportLevel.SUPPORTED]
    per_cell = ceil(max(len(strays), *(len(places) for _, _, places in spans)) / MAX_CELLS)

    def card(name: str, kind: str, places: list[int]) -> Card:
        members = [nodes[place] for place in sorted(places)]
        counts = Counter(node.level for node in members)
        del counts[SupportLevel.SUPPORTED]
        levels = {level: counts[level] for level in reversed(SupportLevel) if level in counts}
        return Card(name, kind, tuple(places), levels, tuple(map(_cell, _runs(members, per_cell))))

    outside = card("in no block", "the rest of the graph", strays) if strays else None
    return View(label, analysis, blocks, [card(*span) for span in spans], outside, per_cell)


def _runs(items: Sequence[T], length: int) -> list[Sequence[T]]:
    return [items[start : start + length] for start in range(0, len(items), length or 1)]


def _cell(nodes: Sequence[NodeVerdict]) -> Cell:
    level = worst(node.level for node in nodes)
    first = next(node for node in nodes if node.level == level)
    return Cell(level, f"{first.op_type} {first.name}" + (f" and {len(nodes) - 1:,} more" if len(nodes) > 1 else ""))


def node_table(views: Sequence[View]) -> dict[str, object]:
    """For nodes.js. Each text is stored once, since names repeat across views and reasons across nodes."""
    texts: dict[str, int] = {}
    tables = []
    for view in views:
        cards = [*view.cards, *filter(None, [view.outside])]
        card_of = {place: number for number, card in enumerate(cards) for place in card.nodes}
        block_of = {place: block.name for block in view.blocks.blocks for place in block.nodes}
        rows = []
        for place, node in enumerate(view.analysis.nodes):
            words = (node.name, node.module, node.op_type, block_of.get(place), node.level, node.source, node.reason)
            rows.append([card_of.get(place), node.cause, *(texts.setdefault(word or "", len(texts)) for word in words)])
        causes = [printable(cause.current) for cause in view.analysis.causes]
        tables.append({"rows": rows, "card": [printable(card.name) for card in cards], "cause": causes})
    return {"texts": [*map(printable, texts)], "views": tables}
