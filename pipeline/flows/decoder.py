"""A decoder with a growing past, as two models of fixed shapes. Each is then built as any other model is.

interface → step, twice → feeds on real caches → each one's build → continued ┐
          → prompts → greedy, by the original ─────────────────────────────────┴→ generation
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onnxfit.conf.schema import Config
from onnxfit.stages.decoder.records import Generation, Interface, Prompts
from onnxfit.stages.errors import BadInput, OutputsDiffer
from onnxfit.stages.model.records import Model
from onnxfit.stages.providers.records import Target
from onnxfit.stages.samples.records import Samples

from ..config import data
from ..config.jobs import STEPS, Job
from ..execution.tasks import compute, compute_all
from ..report.records import Decoder, DecoderStep, Report
from . import catalog
from .blocks import with_held_back
from .device import on_device
from .graphs import Variant, expected
from .load import Original, Source, with_samples
from .parts import Part, show
from .run import Run

MAX_CACHE_LENGTH = 32768


def tokens_of(config: Config) -> dict[str, int]:
    """How many each model takes in a step."""
    prefill, length = config.decoder.prefill, config.decoder.cache_length or 0
    if length > MAX_CACHE_LENGTH:
        raise BadInput(f"decoder.cache_length is {length:,}, and the limit is {MAX_CACHE_LENGTH:,}")
    if prefill >= length:
        raise BadInput(f"decoder.prefill is {prefill}, and must be less than decoder.cache_length, which is {length}")
    return dict(zip(STEPS, (prefill, 1), strict=True))


def parts_of(job: Job, model: Model) -> list[Part]:
    """With no samples yet."""
    interface, parts = catalog.interface(structure=model.structure), []
    for name, tokens in tokens_of(job.config).items():
        step = catalog.step(
            model=model, interface=interface, tokens=tokens, length=job.config.decoder.cache_length or 0
        )
        parts.append(
            Part(job.step(name), Report(job.model, ()), Variant(Original(step, Samples()), (), [], step), name)
        )
    return parts


@dataclass(frozen=True)
class Pair:
    config: Config
    original: Model
    interface: Interface
    prompts: Prompts
    parts: list[Part]

    async def check(self, run: Run, target: Target, parts: Sequence[Part], report: Report) -> None:
        """The built models, together. Raises `OutputsDiffer` unless they generate what the original does."""
        generation = await self.generation(parts) if self.config.verify.enabled else None
        steps = [await self._step(run, target, part) for part in parts]
        report.decoder = Decoder(None, None, self.config.decoder.cache_length or 0, "", tuple(steps), generation)
        self.describe(parts, report)
        if generation and generation.reason:
            raise OutputsDiffer(f"the two models do not generate as the original does: {generation.reason}")

    async def generation(self, parts: Sequence[Part]) -> Generation:
        prefill, decode = (part.variant.model for part in parts)
        theirs = catalog.greedy(model=self.original, interface=self.interface, prompts=self.prompts)
        least = self.config.verify.min_snr_db if parts[0].recipe else None
        return await compute(
            catalog.generation(
                prefill=prefill,
                decode=decode,
                interface=self.interface,
                prompts=self.prompts,
                expected=theirs,
                least_db=least,
            )
        )

    def describe(self, parts: Sequence[Part], report: Report) -> None:
        """Make the job's report that of the worse model, with what has been written of both."""
        assert report.decoder
        pairs = list(zip(parts, report.decoder.steps, strict=True))
        worse, _ = max(pairs, key=lambda pair: (pair[0].report.analysis[0].score, -(pair[1].device_snr_db or 0)))
        show(worse, parts, report)
        prefill, decode = (part.report.output.path if part.report.output else None for part in parts)
        steps = tuple(replace(step, context=part.report.context) for part, step in pairs)
        report.decoder = replace(report.decoder, prefill=prefill, decode=decode, shown=worse.name, steps=steps)

    async def _step(self, run: Run, target: Target, part: Part) -> DecoderStep:
        own, original, snr_db, same = part.report, part.variant.original, None, None
        assert own.output
        if own.verification and own.verification.device:
            ran = part.context if part.context and own.context and not own.context.unchecked else part.variant.model
            actual, snr_db = on_device(run, part.job, original, ran, target), own.verification.device.snr_db
            same = await compute(
                catalog.next_tokens(
                    interface=self.interface, feeds=original.feeds, expected=expected(original), actual=actual
                )
            )
        placed = (own.analysis[0].partitions, own.analysis[0].lint)
        return DecoderStep(part.name, tokens_of(self.config)[part.name], *placed, own.output.bytes, snr_db, same, None)


async def split(run: Run, job: Job, source: Source, report: Report) -> Pair:
    """Each model's samples are what it is given while the two, as they come from the original, generate."""
    config, model = job.config, source.whole(job)
    parts, interface = parts_of(job, model), await compute(catalog.interface(structure=source.structure(job).structure))
    for out in filter(None, (part.job.out for part in parts)):
        run.outputs.permit(out)
    text = Original(interface.prompt, Samples())
    text = await with_samples(interface.prompt, job, run.outputs, report) if data.has_data(config) else text
    text = await with_held_back(text, config) if config.quantize.is_on else text

    sizes = {"prefill": config.decoder.prefill, "length": config.decoder.cache_length or 0, "seed": config.verify.seed}
    given = [text.feeds] if text.calibration is None else [text.feeds, text.calibration]
    prompts = await compute_all(catalog.prompts(interface=interface, given=each, **sizes) for each in given)
    report.notes += dict.fromkeys(note for each in prompts for note in each.notes)
    pair = Pair(config, model, interface, prompts[0], parts)
    if config.verify.enabled and (why := (await pair.generation(parts)).reason):
        raise OutputsDiffer(f"with a fixed cache it does not generate as the original does: {why}")

    prefill, decode = (part.variant.model for part in parts)
    feeds = [catalog.feeds(prefill=prefill, decode=decode, interface=interface, prompts=each) for each in prompts]
    originals = [
        Original(prefill, *await compute_all(each.prefill for each in feeds)),
        Original(decode, *await compute_all(each.decode for each in feeds)),
    ]
    fed = [replace(p, variant=replace(p.variant, original=own)) for p, own in zip(parts, originals, strict=True)]
    return replace(pair, parts=fed)
