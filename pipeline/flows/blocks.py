"""A fitted model that is ready to be quantized, block by block.

ranges → (histograms) → calibrate ┐
                        partition ┴→ transform → annotate → solve, for each block → emit
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from onnxfit.conf.schema import Config
from onnxfit.stages.errors import BadInput
from onnxfit.stages.model.records import File, Model
from onnxfit.stages.providers.records import Target
from onnxfit.stages.quantize.records import FLOAT, SCHEMES, Calibration, Scheme, Sensitivity, Transformed
from onnxfit.stages.quantize.specs import Annotation, Solution
from onnxfit.stages.samples.records import Ranges

from ..config import fields, targets
from ..execution.tasks import Pending, compute, compute_all
from . import catalog
from .graphs import Variant
from .judging import Judge, expected

REST = "rest"
"""The name of the nodes that are in no block."""
Schemes = Mapping[str, str]
"""The scheme of each block."""
Sensitivities = dict[str, Pending[Sensitivity]]
"""By block: the outputs with only that block quantized, against the float model's."""


@dataclass(frozen=True)
class Annotated:
    model: Pending[Model]
    """Transformed, and still float."""
    blocks: dict[str, Annotation]

    async def solutions(self) -> dict[str, Solution]:
        solutions = await compute_all(catalog.solve(specs=each.specs) for each in self.blocks.values())
        return dict(zip(self.blocks, solutions, strict=True))

    async def with_each_alone(self) -> dict[str, Pending[Model]]:
        """For each block, a model for the CPU in which only that block is quantized."""
        return {
            block: catalog.emit(model=self.model.later, nodes=self.blocks[block].nodes, solutions=(solution,))
            for block, solution in (await self.solutions()).items()
        }


@dataclass(frozen=True)
class Quantizer:
    model: Pending[Model]
    calibration: Pending[Calibration]
    nodes_by_block: dict[str, tuple[int, ...]]
    book: File
    provider: str
    for_speed: bool

    @property
    def in_float(self) -> Pending[Model]:
        """The model without what only quantizing needs."""
        return Pending(self._transformed(dict.fromkeys(self.nodes_by_block)).later.model)

    def _transformed(self, schemes: dict[str, Scheme | None]) -> Pending[Transformed]:
        return catalog.transform(
            model=self.model.later, calibration=self.calibration.later, places=self.nodes_by_block, schemes=schemes
        )

    async def annotated(self, schemes: Schemes) -> Annotated:
        """A block that has no scheme stays as it is."""
        by_block = {block: SCHEMES.get(schemes[block]) for block in self.nodes_by_block if block in schemes}
        transformed = self._transformed(by_block)
        annotations = catalog.annotate(
            transformed=transformed.later,
            calibration=self.calibration.later,
            schemes=by_block,
            book=self.book,
            provider=self.provider,
            for_speed=self.for_speed,
        )
        return Annotated(Pending(transformed.later.model), await compute(annotations))

    async def model_with(self, schemes: Schemes) -> Pending[Model]:
        annotated = await self.annotated(schemes)
        return catalog.emit(
            model=annotated.model.later,
            nodes=tuple(node for block in annotated.blocks.values() for node in block.nodes),
            solutions=tuple((await annotated.solutions()).values()),
            book=self.book,
            provider=self.provider,
        )

    async def sensitivities(self, schemes: Schemes, judge: Judge) -> Sensitivities:
        """Quantize each block alone in its scheme, and run the model from that block on. Float blocks are left out."""
        feeds = judge.original.feeds.later
        entries = await compute(catalog.entries(model=self.model.later, feeds=feeds, places=self.nodes_by_block))
        return {
            block: catalog.sensitivity(
                model=model.later,
                feeds=feeds,
                entries=entries.get(block, ()),
                expected=expected(judge.original).later,
                metrics=judge.metrics.later,
                metric_file=judge.metric_file,
            )
            for block, model in (await (await self.annotated(schemes)).with_each_alone()).items()
            if schemes[block] != FLOAT
        }


async def nodes_by_block(model: Pending[Model], config: Config) -> dict[str, tuple[int, ...]]:
    """The places of each block's nodes. Every node is in one."""
    partition = catalog.partition(structure=model.later.structure, granularity=config.partition.granularity)
    blocks = (await compute(partition)).blocks
    summary = await compute(catalog.summary(model=model.later))
    block_of = {node: block.name for block in reversed(blocks) for node in block.nodes}
    members: dict[str, list[int]] = {block.name: [] for block in blocks} | {REST: []}
    for node in range(summary.main_nodes):
        members[block_of.get(node, REST)].append(node)
    return {name: tuple(nodes) for name, nodes in members.items() if nodes}


async def quantizer_for(model: Pending[Model], calibration: Pending[Calibration], config: Config) -> Quantizer:
    places = await nodes_by_block(model, config)
    if unknown := sorted(config.quantize.blocks.keys() - places):
        raise BadInput(f"quantize.blocks.{unknown[0]}: no such block; {fields.nearest(unknown[0], places)}")
    if (book := targets.own_rules(config)) is None:
        raise BadInput(f"quantizing needs the rules of {config.ep.name}, which `onnxfit rules generate` makes")
    return Quantizer(model, calibration, places, book, config.ep.name, config.build.objective == "speed")


def calibrated(variant: Variant, ranges: Pending[Ranges], target: Target, config: Config) -> Pending[Calibration]:
    model, samples = variant.model.later, variant.original.calibration
    settings = config.quantize
    calibrate = partial(catalog.calibrate, model=model, ranges=ranges.later, takes_floats=target.takes_floats)
    if settings.ranges == "minmax" or samples is None:
        return calibrate()
    histograms = catalog.histograms(model=model, ranges=ranges.later, feeds=samples.later)
    percentile = settings.percentile if settings.ranges == "percentile" else None
    return calibrate(histograms=histograms.later, percentile=percentile)
