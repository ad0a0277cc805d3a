"""A fitted model that is ready to be quantized, block by block.

ranges → (histograms) → calibrate ┐
                        partition ┴→ quantize → outputs, from the block's entries on → verify
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from onnxfit.conf.schema import Config
from onnxfit.stages.errors import BadInput
from onnxfit.stages.model.records import File, Model
from onnxfit.stages.providers.records import Target
from onnxfit.stages.quantize.records import FLOAT, Calibration, Quantized
from onnxfit.stages.samples.records import Ranges
from onnxfit.stages.verify.records import Verification

from ..config import data, fields, targets
from ..execution.tasks import Pending, compute
from . import catalog
from .graphs import Variant, compared_outputs
from .load import Original

REST = "rest"
"""The name of the nodes that are in no block."""
SENSITIVITY_SAMPLES = 2
"""How many calibration samples show what one block loses. A whole plan is tried on all."""
Schemes = Mapping[str, str]
"""The scheme of each block."""
Sensitivities = dict[tuple[str, str], Pending[Verification]]
"""By block and scheme: the outputs with only that block quantized, against the float model's."""


@dataclass(frozen=True)
class Quantizer:
    model: Pending[Model]
    calibration: Pending[Calibration]
    nodes_by_block: dict[str, tuple[int, ...]]
    book: File
    provider: str
    ends_in_classifier: bool

    def apply(self, schemes: Schemes) -> Pending[Quantized]:
        """A block that has no scheme stays as it is."""
        nodes_by_scheme = defaultdict[str, tuple[int, ...]](tuple)
        for block, nodes in self.nodes_by_block.items():
            if block in schemes:
                nodes_by_scheme[schemes[block]] += nodes
        return catalog.quantize(
            model=self.model.later,
            calibration=self.calibration.later,
            places=dict(nodes_by_scheme),
            book=self.book,
            provider=self.provider,
        )

    def model_with(self, schemes: Schemes) -> Pending[Model]:
        return Pending(self.apply(schemes).later.model)

    async def sensitivities(
        self, pairs: Iterable[tuple[str, str]], original: Original, config: Config
    ) -> Sensitivities:
        """Quantize each block alone in a scheme, and run the model from that block on. Float blocks are left out."""
        calibration = await compute(original.calibration or original.feeds)
        feeds = replace(calibration, samples=calibration.samples[:SENSITIVITY_SAMPLES])
        reference = Original(self.model, Pending(feeds))
        entries = await compute(catalog.entries(model=self.model.later, feeds=feeds, places=self.nodes_by_block))
        results = Sensitivities()
        for block, scheme in pairs:
            if scheme != FLOAT:
                model, known = self.model_with({block: scheme}), entries.get(block, ())
                actual = catalog.outputs(
                    model=model.later, feeds=feeds, level="disable", is_reference=False, known=known
                )
                results[block, scheme] = compared_outputs(reference, actual, config, is_requantized=True)
        return results


async def quantizer_for(model: Pending[Model], calibration: Pending[Calibration], config: Config) -> Quantizer:
    partition = catalog.partition(structure=model.later.structure, granularity=config.partition.granularity)
    blocks = (await compute(partition)).blocks
    summary = await compute(catalog.summary(model=model.later))
    block_of = {node: block.name for block in reversed(blocks) for node in block.nodes}
    members: dict[str, list[int]] = {block.name: [] for block in blocks} | {REST: []}
    for node in range(summary.main_nodes):
        members[block_of.get(node, REST)].append(node)
    nodes_by_block = {name: tuple(nodes) for name, nodes in members.items() if nodes}
    if unknown := sorted(config.quantize.blocks.keys() - nodes_by_block):
        raise BadInput(f"quantize.blocks.{unknown[0]}: no such block; {fields.nearest(unknown[0], nodes_by_block)}")
    ends_in_classifier = bool(blocks) and blocks[-1].kind == "ClassificationHead"
    if (book := targets.own_rules(config)) is None:
        raise BadInput(f"quantizing needs the rules of {config.ep.name}, which `onnxfit rules generate` makes")
    return Quantizer(model, calibration, nodes_by_block, book, config.ep.name, ends_in_classifier)


def calibrated(variant: Variant, ranges: Pending[Ranges], target: Target, config: Config) -> Pending[Calibration]:
    model, settings, samples = variant.model.later, config.quantize, variant.original.calibration
    calibrate = partial(catalog.calibrate, model=model, ranges=ranges.later, takes_floats=target.takes_floats)
    if settings.ranges == "minmax" or samples is None:
        return calibrate()
    histograms = catalog.histograms(model=model, ranges=ranges.later, feeds=samples.later)
    percentile = settings.percentile if settings.ranges == "percentile" else None
    return calibrate(histograms=histograms.later, percentile=percentile)


async def with_held_out(original: Original, config: Config) -> Original:
    """Hold out every Nth sample for evaluation, since the data may be sorted. The others are for calibration."""
    if not data.has_data(config):
        raise BadInput("quantizing needs real samples, from --data: seeded noise is no calibration")
    feeds = await compute(original.feeds)
    if len(feeds.samples) < 2:
        raise BadInput("quantizing needs at least 2 samples: some to calibrate on, and some to measure accuracy on")
    nth = min(config.quantize.hold_back, len(feeds.samples))
    held_out = replace(feeds, samples=feeds.samples[nth - 1 :: nth])
    calibration = replace(feeds, samples=tuple(each for number, each in enumerate(feeds.samples, 1) if number % nth))
    return replace(original, feeds=Pending(held_out), calibration=Pending(calibration))
