"""A fitted model that is ready to be quantized, block by block.

ranges → (histograms) → calibrate ┐
                        partition ┴→ (equalize) → transform → annotate → solve, for each layer or block → emit
                                               └→ (moments) ──┘
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from onnxfit.cache.blobs import Blob
from onnxfit.conf.backends import BACKENDS
from onnxfit.conf.schema import Config
from onnxfit.stages.errors import BadInput
from onnxfit.stages.model.records import File, Model
from onnxfit.stages.providers.records import Target
from onnxfit.stages.quantize.records import (
    FLOAT,
    NO_SOLVING,
    SCHEMES,
    Calibration,
    Scheme,
    Sensitivity,
    Solving,
    Transformed,
)
from onnxfit.stages.quantize.specs import Annotation, Solution
from onnxfit.stages.samples.records import Ranges

from ..config import fields, targets
from ..execution.tasks import Pending, compute, compute_all
from . import catalog
from .graphs import Variant
from .judging import Judge

HEAD = "head"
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

    async def solutions(self) -> dict[str, tuple[Solution, ...]]:
        tasks = {
            block: [catalog.solve(specs=specs) for specs in each.specs_by_task] for block, each in self.blocks.items()
        }
        await compute_all(task for of_block in tasks.values() for task in of_block)  # Side by side.
        return {block: tuple(await compute_all(of_block)) for block, of_block in tasks.items()}

    async def with_each_alone(self) -> dict[str, Pending[Model]]:
        """For each block in which anything is rounded, a model for the CPU in which only that block is."""
        return {
            block: catalog.emit(model=self.model.later, nodes=self.blocks[block].nodes, solutions=solutions)
            for block, solutions in (await self.solutions()).items()
            if self.blocks[block].nodes
        }


@dataclass(frozen=True)
class Quantizer:
    fitted: Pending[Model]
    calibration: Pending[Calibration]
    nodes_by_block: dict[str, tuple[int, ...]]
    book: File
    provider: str
    int32_norm_bias: bool
    block_size: int
    equalized: Transformed | None = None
    solving: Solving = NO_SOLVING

    @property
    def model(self) -> Pending[Model]:
        """The float model that the calibration is of."""
        return Pending(self.equalized.model) if self.equalized else self.fitted

    @property
    def places(self) -> dict[str, tuple[int, ...]]:
        """Of each block's nodes, in that model."""
        return self.equalized.places if self.equalized else self.nodes_by_block

    @property
    def in_float(self) -> Pending[Model]:
        """The model without what only quantizing needs."""
        transformed = replace(self, equalized=None)._transformed(dict.fromkeys(self.nodes_by_block))
        return Pending(transformed.later.model)

    def uniform(self, scheme: str) -> dict[str, str]:
        """The plan of a fixed scheme. A head keeps 8 bits, since no later layer evens out its errors."""
        plan = dict.fromkeys(self.nodes_by_block, scheme)
        return plan | {HEAD: "w8a16"} if scheme == "w4a16" and HEAD in plan and len(plan.keys() - {REST}) > 1 else plan

    async def with_calibration(self, calibration: Calibration) -> "Quantizer":
        equalized = None
        if exponents := calibration.equalizing_exponents:
            equalized = await compute(
                catalog.equalize(model=self.fitted.later, places=self.nodes_by_block, exponents=exponents)
            )
        return replace(self, calibration=Pending(calibration), equalized=equalized)

    async def with_feedback(self, bits: int, samples: tuple[Blob, ...], sibling: Solving = NO_SOLVING) -> "Quantizer":
        """For the weights of at most so many bits. Those that a sibling has too are rounded as they are there."""
        moments = await compute(catalog.moments(model=self.model.later, samples=samples, known=sibling.moments))
        return replace(self, solving=Solving(bits, moments, samples))

    def _scheme_named(self, name: str) -> Scheme | None:
        scheme = SCHEMES.get(name)
        return replace(scheme, block_size=self.block_size) if scheme and scheme.weights == 4 else scheme

    def _transformed(self, schemes: dict[str, Scheme | None]) -> Pending[Transformed]:
        return catalog.transform(
            model=self.model.later,
            calibration=self.calibration.later,
            places=self.places,
            schemes=schemes,
            blocks_need_conv=BACKENDS[self.provider].quantizing.blocks_need_conv,
        )

    async def annotated(self, schemes: Schemes) -> Annotated:
        """A block that has no scheme stays as it is."""
        model, annotations = self.annotating(schemes)
        return Annotated(model, await compute(annotations))

    def annotating(self, schemes: Schemes) -> tuple[Pending[Model], Pending[dict[str, Annotation]]]:
        by_block = {block: self._scheme_named(schemes[block]) for block in self.nodes_by_block if block in schemes}
        transformed = self._transformed(by_block)
        annotations = catalog.annotate(
            transformed=transformed.later,
            calibration=self.calibration.later,
            schemes=by_block,
            book=self.book,
            provider=self.provider,
            int32_norm_bias=self.int32_norm_bias,
            solving=self.solving,
        )
        return Pending(transformed.later.model), annotations

    async def model_with(self, schemes: Schemes) -> Pending[Model]:
        annotated = await self.annotated(schemes)
        return catalog.emit(
            model=annotated.model.later,
            nodes=tuple(node for block in annotated.blocks.values() for node in block.nodes),
            solutions=tuple(each for block in (await annotated.solutions()).values() for each in block),
            book=self.book,
            provider=self.provider,
        )

    async def sensitivities(self, schemes: Schemes, judge: Judge, most_samples: int | None = None) -> Sensitivities:
        """Quantize each block alone in its scheme, and run the model from that block on. Float blocks are left out."""
        feeds, results = await judge.samples(most_samples)
        entries = await compute(catalog.entries(model=self.model.later, feeds=feeds, places=self.places))
        return {
            block: catalog.sensitivity(
                model=model.later,
                feeds=feeds,
                entries=entries.get(block, ()),
                expected=results,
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
    settings = config.quantize
    return Quantizer(model, calibration, places, book, config.ep.name, settings.int32_norm_bias, settings.block_size)


def calibrated(variant: Variant, ranges: Pending[Ranges], target: Target, config: Config) -> Pending[Calibration]:
    model, samples = variant.model.later, variant.original.calibration
    settings = config.quantize
    calibrate = partial(catalog.calibrate, model=model, ranges=ranges.later, takes_floats=target.takes_floats)
    if settings.ranges in ("auto", "minmax") or samples is None:
        return calibrate()
    histograms = catalog.histograms(model=model, ranges=ranges.later, feeds=samples.later)
    percentile = settings.percentile if settings.ranges == "percentile" else None
    return calibrate(histograms=histograms.later, percentile=percentile)
