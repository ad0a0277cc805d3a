"""A decoder with the encoder that feeds it. The user's data is the encoder's, and the verdict is on the text.

join → the encoder's samples → texts, by the originals → prompts → as for any decoder ┐
                                                       └──────────────────────────────┴→ word errors
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from onnxfit.conf.schema import Io
from onnxfit.stages.decoder.records import Generation, Prompts, SpecialTokens, Text
from onnxfit.stages.metrics.records import Figure, Threshold
from onnxfit.stages.model.records import File
from onnxfit.stages.providers.records import Target
from onnxfit.stages.samples.records import Samples
from onnxfit.stages.samples.spreading import spread

from ..config import data
from ..config.jobs import DECODE, ENCODER, PREFILL, Job
from ..execution.tasks import Pending, compute, compute_all
from . import catalog
from .components import Component, has_stopped
from .decoder import BY_TEXT, DecoderBundle, Originals, components_of, models_of
from .graphs import Variant
from .load import Source
from .precision import quantize_all
from .run import Run
from .samples import side_file, with_held_out, with_samples, with_varying_inputs

FIRST_STEP = "first_step"
WITH_PAST = "_with_past"
MOST_TEXTS = 24
"""Of the held-out inputs, and of the others."""
STRICTNESS = (1e-1, 1e-2, 1e-3, 1e-5)
"""Shares of the error that each model's own metric allows. One other token can change the rest of a text."""
GOAL = 0.25
"""As a noise: half the word error rate that is allowed, since a few texts show it only roughly."""


@dataclass(frozen=True)
class EncoderDecoder(DecoderBundle):
    special: SpecialTokens
    tokenizer: File | None
    held_out: tuple[Text, ...]
    calibration: tuple[Text, ...]

    async def quantize(self, fitted: Sequence[Component]) -> list[Component]:
        """`auto` searches each model with less and less error allowed, until the text is right."""
        config = self.job.config
        if config.quantize.scheme != "auto" or config.verify.metric not in BY_TEXT:
            return await super().quantize(fitted)
        on_the_cpu, dropped = [_without_the_device(each) for each in fitted], []
        for strictness in STRICTNESS:
            tried = await quantize_all(self.run, self.target, on_the_cpu, strictness)
            if has_stopped(tried) or not (figure := await self._without_a_margin(tried)):
                break
            dropped.append(figure)
        encoder, *steps = await quantize_all(self.run, self.target, fitted, strictness)
        notes = [
            f"A plan with fewer bits has {each.words}, which is more than half of verify.limit." for each in dropped[:1]
        ]
        return [replace(encoder, notes=(*encoder.notes, *notes)), *steps]

    async def verdict(self, built: Sequence[Component]) -> Generation:
        generation = await self.generation(built)
        if self.job.config.verify.metric not in BY_TEXT or generation.snr_db is None:
            return generation
        figure = await self._word_errors(built, self.held_out)
        reason = figure.reason and f"their text {figure.reason}"
        return replace(generation, metric=figure, reason=reason if built[-1].quantized else generation.reason or reason)

    async def _without_a_margin(self, components: Sequence[Component]) -> Figure | None:
        for texts in (self.held_out, self.calibration):
            if (figure := await self._word_errors(components, texts)).noise > GOAL:
                return figure
        return None

    async def _word_errors(self, components: Sequence[Component], texts: tuple[Text, ...]) -> Figure:
        models, settings = await models_of(components), self.job.config.verify
        measurement = catalog.word_errors(
            encoder=models[ENCODER],
            prefill=models[PREFILL],
            decode=models[DECODE],
            interface=self.originals.interface,
            expected=texts,
            ends=self.special.ends,
            width=self.prompts.prefill,
            length=self.prompts.length,
            tokenizer=self.tokenizer,
        )
        threshold = Threshold(settings.min_snr_db, settings.min_agreement, settings.limit)
        return threshold.judge([await compute(measurement)])[0]


def _without_the_device(component: Component) -> Component:
    config = component.job.config
    config = replace(config, verify=replace(config.verify, on_device=False))
    return replace(component, job=component.job.with_config(config))


async def with_encoder(run: Run, job: Job, source: Source) -> Source:
    """An export that is not merged has the decoder's first step in a file of its own, beside the one with a past."""
    others = {ENCODER: await run.open(str(job.config.decoder.encoder))}
    name = PurePath(job.model).name
    if WITH_PAST in name:
        others[FIRST_STEP] = await run.open(job.model.removesuffix(name) + name.replace(WITH_PAST, ""))
    return replace(source, others=others)


async def originals_of(job: Job, source: Source) -> Originals:
    """The user's pins are the encoder's. The decoder's shapes follow from those."""
    unpinned = job.with_config(replace(job.config, shapes={}, values={}, io=Io()))
    encoder = source.others[ENCODER].whole(job)
    length = job.config.decoder.cache_length or 0
    pins = await compute(catalog.encoder_pins(structure=encoder.later.structure, length=length))
    fixed, first, decoder = await compute_all(
        [
            catalog.pin(model=encoder.later, shapes=pins.shapes, strict=True, values={}),
            catalog.branch(model=source.others.get(FIRST_STEP, source).whole(unpinned).later, with_past=False),
            catalog.branch(model=source.whole(unpinned).later, with_past=True),
        ]
    )
    joined = await compute(catalog.join(encoder=fixed, first=first, decoder=decoder))
    interface = await compute(catalog.interface(structure=joined.decoder.structure, sources=joined.sources))
    return Originals(joined.decoder, interface, fixed, first, joined.encoder, pins.notes)


async def bundle_of(run: Run, job: Job, source: Source, target: Target) -> EncoderDecoder:
    config, originals = job.config, await originals_of(job, source)
    components = await components_of(job, originals, {})
    inputs = await with_samples(run, job, components[0].model)
    if config.quantize.is_on:
        inputs = await with_held_out(await with_varying_inputs(inputs), config)
    settings = data.beside(job.model, data.GENERATION_CONFIG) or data.beside(job.model, data.MODEL_CONFIG)
    start, vocabulary = tuple(config.decoder.start_tokens or ()), originals.interface.vocabulary
    special = await compute(catalog.special_tokens(file=side_file(run, settings), start=start, vocabulary=vocabulary))

    given = await compute_all(each for each in (inputs.feeds, inputs.calibration) if each)
    held_out, *calibration = await compute_all(_texts(job, originals, each, special) for each in given)
    prompts, *for_calibration = await compute_all(_prompts(job, each) for each in (held_out, *calibration))
    tokenizer = side_file(run, config.data.tokenizer or data.beside(job.model, data.TOKENIZER))
    bundle = EncoderDecoder(
        run,
        target,
        components,
        job,
        originals,
        prompts,
        special,
        tokenizer,
        held_out,
        calibration[0] if calibration else (),
    )
    notes = (*originals.notes, *special.notes)
    (encoder, *steps), cache_peaks = await bundle.with_samples(for_calibration[0] if for_calibration else None, notes)
    return replace(
        bundle, components=[replace(encoder, variant=Variant.unchanged(inputs)), *steps], cache_peaks=cache_peaks
    )


def _texts(job: Job, originals: Originals, inputs: Samples, special: SpecialTokens) -> Pending[tuple[Text, ...]]:
    assert originals.encoder and originals.first
    return catalog.texts(
        encoder=originals.encoder,
        first=originals.first,
        model=originals.decoder,
        interface=originals.interface,
        inputs=inputs.picked(spread(len(inputs.samples), MOST_TEXTS)),
        special=special,
        length=job.config.decoder.cache_length or 0,
    )


def _prompts(job: Job, texts: tuple[Text, ...]) -> Pending[Prompts]:
    settings = job.config.decoder
    return catalog.generated_prompts(
        texts=texts,
        prefill=settings.prefill,
        length=settings.cache_length or 0,
        is_seeded=not data.has_data(job.config),
    )
