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
from ..execution.tasks import compute
from . import catalog
from .graphs import Variant, judged
from .load import Original

REST = "rest"
"""The nodes that are in no block."""
SAMPLES = 2
"""How many show what a block costs. A whole plan is tried on all."""
Costs = dict[tuple[str, str], Verification]
"""By block and scheme."""


@dataclass(frozen=True)
class Quantizer:
    model: Model
    calibration: Calibration
    places: dict[str, tuple[int, ...]]
    """The nodes of each block."""
    book: File
    provider: str
    ends_in_classifier: bool

    def apply(self, plan: Mapping[str, str]) -> Quantized:
        """A block that the plan leaves out stays as it is."""
        places = defaultdict[str, tuple[int, ...]](tuple)
        for block in (block for block in self.places if block in plan):
            places[plan[block]] += self.places[block]
        return catalog.quantize(
            model=self.model, calibration=self.calibration, places=dict(places), book=self.book, provider=self.provider
        )

    async def costs(self, pairs: Iterable[tuple[str, str]], original: Original, config: Config) -> Costs:
        """Of each block in a scheme, while all others are as they were. Half precision counts as free."""
        feeds, costs = original.calibration or original.feeds, Costs()
        few = Original(self.model, replace(feeds, samples=feeds.samples[:SAMPLES]))
        entries = await compute(catalog.entries(model=self.model, feeds=few.feeds, places=self.places))
        for block, name in (pair for pair in pairs if pair[1] != FLOAT):
            model, known = self.apply({block: name}).model, entries.get(block, ())
            actual = catalog.outputs(model=model, feeds=few.feeds, level="disable", is_reference=False, known=known)
            costs[block, name] = judged(few, actual, config, is_requantized=True)
        return costs


async def quantizer_for(model: Model, calibration: Calibration, config: Config) -> Quantizer:
    cut = catalog.partition(structure=model.structure, granularity=config.partition.granularity)
    blocks, count = await compute(cut.blocks), await compute(catalog.summary(model=model).main_nodes)
    owners = {place: block.name for block in reversed(blocks) for place in block.nodes}
    places: dict[str, list[int]] = {block.name: [] for block in blocks} | {REST: []}
    for place in range(count):
        places[owners.get(place, REST)].append(place)
    named = {name: tuple(own) for name, own in places.items() if own}
    for name in sorted(config.quantize.blocks.keys() - named):
        raise BadInput(f"quantize.blocks.{name}: no such block; {fields.nearest(name, named)}")
    is_classifier = bool(blocks) and blocks[-1].kind == "ClassificationHead"
    return Quantizer(model, calibration, named, targets.limiting_rules(config)[0], config.ep.name, is_classifier)


def calibrated(variant: Variant, ranges: Ranges, target: Target, config: Config) -> Calibration:
    model, settings = variant.model, config.quantize
    calibrate = partial(catalog.calibrate, model=model, ranges=ranges, takes_floats=target.takes_floats)
    if settings.ranges == "minmax" or variant.original.calibration is None:
        return calibrate()
    counts = catalog.histograms(model=model, ranges=ranges, feeds=variant.original.calibration)
    percentile = settings.percentile if settings.ranges == "percentile" else None
    return calibrate(histograms=counts, percentile=percentile)


async def with_held_back(original: Original, config: Config) -> Original:
    """They are spread over the data, which may be sorted."""
    if not data.has_data(config):
        raise BadInput("quantizing needs real samples, from --data: seeded noise is no calibration")
    feeds = await compute(original.feeds)
    if len(feeds.samples) < 2:
        raise BadInput("quantizing needs at least 2 samples: some to calibrate on, and some to measure accuracy on")
    step = min(config.quantize.hold_back, len(feeds.samples))
    rest = tuple(each for place, each in enumerate(feeds.samples, 1) if place % step)
    return Original(
        original.model, replace(feeds, samples=feeds.samples[step - 1 :: step]), replace(feeds, samples=rest)
    )
