"""A decoder with a growing past, as two components of fixed shapes. Each is then built as any other model is.

interface → step, twice → feeds on real caches → each one's build → continued ┐
          → prompts → greedy, by the original ─────────────────────────────────┴→ generation
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onnxfit.conf.schema import METRICS, Config
from onnxfit.stages.decoder.records import Feeds, Generation, Interface, Prompts
from onnxfit.stages.errors import BadInput, OutputsDiffer
from onnxfit.stages.metrics.records import Threshold
from onnxfit.stages.model.records import Model
from onnxfit.stages.providers.records import Target
from onnxfit.stages.samples.records import Samples

from ..config import data
from ..config.jobs import DECODE, ENCODER, PREFILL, Job
from ..execution.tasks import Pending, compute, compute_all
from ..report.records import Decoder, DecoderStep
from . import catalog
from .bundles import Bundle
from .components import Component, JointCheck
from .device import Device
from .graphs import Variant
from .load import Original, Source
from .run import Run
from .samples import with_held_out, with_samples

MAX_CACHE_LENGTH = 32768
BY_TEXT = ("auto", "text")
"""With an encoder, these metrics mean the word error rate."""
IN_ORDER = "Distances between tokens count in this model, so fill the slots of its cache in order, from slot 0 on."


@dataclass(frozen=True)
class Originals:
    """The user's models, which generate the reference."""

    decoder: Model
    """The one with a past."""
    interface: Interface
    encoder: Model | None = None
    first: Model | None = None
    """The decoder without a past, which reads the encoder's result."""
    joined: Model | None = None
    """The encoder with the keys and values of the cross-attention."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class DecoderBundle(Bundle):
    job: Job
    originals: Originals
    prompts: Prompts

    async def with_samples(
        self, calibration: Prompts | None, notes: Sequence[str]
    ) -> tuple[list[Component], dict[str, float]]:
        """The components with what they are given while they generate, and the peaks of a cache of 8 bits."""
        config, components = self.job.config, self.components
        for out in filter(None, (each.job.out for each in components)):
            self.run.outputs.permit(out)
        if config.verify.enabled and (why := (await self.generation(components)).reason):
            raise OutputsDiffer(f"with a fixed cache it does not generate as the original does: {why}")

        prompts, cache_peaks = [self.prompts, calibration] if calibration else [self.prompts], {}
        if calibration and config.decoder.cache_dtype == "uint8":
            steps = self._feeds(components, calibration).later.decode
            pasts = tuple(past.name for past in self.originals.interface.pasts)
            cache_peaks = await compute(catalog.cache_peaks(pasts=pasts, feeds=steps))
            components = await components_of(self.job, self.originals, cache_peaks)
        feeds = await compute_all(self._feeds(components, each) for each in prompts)
        samples = {PREFILL: [each.prefill for each in feeds], DECODE: [each.decode for each in feeds]}
        notes = (*notes, *(note for each in prompts for note in each.notes))
        return [
            _fed(each, samples[each.name], notes) if each.name in samples else each for each in components
        ], cache_peaks

    async def check_together(self, built: Sequence[Component]) -> JointCheck:
        """They must generate the tokens that the original does."""
        config = self.job.config
        generation = await self.verdict(built) if config.verify.enabled else None
        steps = tuple([await self._describe_step(each) for each in built])
        in_order = any(IN_ORDER in each.notes for each in built)
        summary = Decoder(None, None, config.decoder.cache_length or 0, "", steps, generation, slots_in_order=in_order)
        if generation and generation.reason:
            failure = OutputsDiffer(f"the models do not generate as the original does: {generation.reason}")
            return JointCheck(summary, failure)
        return JointCheck(summary)

    async def verdict(self, built: Sequence[Component]) -> Generation:
        return await self.generation(built)

    async def generation(self, components: Sequence[Component]) -> Generation:
        originals, settings, models = self.originals, self.job.config.verify, await models_of(components)
        is_custom = settings.metric not in METRICS
        metric = settings.metric if settings.metric in ("snr", "text") else "tokens"
        greedy = catalog.greedy(
            model=originals.decoder,
            interface=originals.interface,
            prompts=self.prompts,
            encoder=originals.encoder,
            first=originals.first,
        )
        generation = catalog.generation(
            prefill=models[PREFILL],
            decode=models[DECODE],
            interface=originals.interface,
            prompts=self.prompts,
            expected=greedy.later,
            metric=metric if components[-1].quantized else None,
            threshold=Threshold(settings.min_snr_db, settings.min_agreement, None if is_custom else settings.limit),
            encoder=models.get(ENCODER),
        )
        return await compute(generation)

    def _feeds(self, components: Sequence[Component], prompts: Prompts) -> Pending[Feeds]:
        *_, prefill, decode = components
        return catalog.feeds(
            prefill=prefill.model.later,
            decode=decode.model.later,
            interface=self.originals.interface,
            prompts=prompts,
            encoder=self.originals.joined,
        )

    async def _describe_step(self, component: Component) -> DecoderStep:
        assert component.analysis and component.description
        check = component.device.check if component.device else None
        tokens = tokens_per_step(self.job.config).get(component.name)
        return DecoderStep(
            name=component.name,
            tokens=tokens,
            partitions=component.analysis.partitions,
            lint=component.analysis.lint,
            bytes=component.description.output.bytes,
            device_snr_db=check.snr_db if check else None,
            device_next_tokens=await self._next_token_agreement(component) if check and tokens else None,
            context=None,
        )

    async def _next_token_agreement(self, component: Component) -> float:
        """On the outputs that the device check has computed already."""
        original, context = component.variant.original, component.context
        model = Pending(context.model) if context and context.opens_here else component.model
        runs = await Device(self.run, component.job, self.target, original).runs(model)
        agreement = catalog.next_tokens(
            interface=self.originals.interface, feeds=runs.feeds, expected=runs.expected, actual=runs.actual.later
        )
        return await compute(agreement)


async def models_of(components: Sequence[Component]) -> dict[str, Model]:
    return dict(
        zip((each.name for each in components), await compute_all(each.model for each in components), strict=True)
    )


def tokens_per_step(config: Config) -> dict[str, int]:
    prefill, length = config.decoder.prefill, config.decoder.cache_length or 0
    if length > MAX_CACHE_LENGTH:
        raise BadInput(f"decoder.cache_length is {length:,}, and the limit is {MAX_CACHE_LENGTH:,}")
    if prefill >= length:
        raise BadInput(f"decoder.prefill is {prefill}, and must be less than decoder.cache_length, which is {length}")
    return {PREFILL: prefill, DECODE: 1}


async def originals_of(job: Job, source: Source) -> Originals:
    decoder = await compute(catalog.branch(model=source.whole(job).later, with_past=True))
    return Originals(decoder, await compute(catalog.interface(structure=decoder.structure)))


async def components_of(job: Job, originals: Originals, cache_peaks: dict[str, float]) -> list[Component]:
    """With no samples yet. With `cache_peaks`, the cache has 8 bits."""
    interface, length, counts = originals.interface, job.config.decoder.cache_length or 0, tokens_per_step(job.config)
    steps = await compute_all(
        catalog.step(model=originals.decoder, interface=interface, tokens=each, length=length)
        for each in counts.values()
    )
    components = [_component(job, ENCODER, Pending(originals.joined))] if originals.joined else []
    for name, step in zip(counts, steps, strict=True):
        model = Pending(step.model)
        if cache_peaks:
            presents = {past.name: past.present for past in interface.pasts}
            model = catalog.narrow_cache(model=step.model, presents=presents, peaks=cache_peaks)
        leader, notes = PREFILL if name == DECODE else None, (IN_ORDER,) if step.needs_order else ()
        components.append(replace(_component(job, name, model), leader=leader, notes=notes))
    return components


def _component(job: Job, name: str, model: Pending[Model]) -> Component:
    """With an encoder, the user's limit is that of the text. Each model's own metric only has to find a fault."""
    settings = job.config.verify
    is_by_text = job.config.decoder.encoder and settings.metric in BY_TEXT
    if is_by_text or (name == ENCODER and settings.metric != "snr"):
        settings = replace(settings, metric="auto", limit=None)
    job = job.with_config(replace(job.config, verify=settings))
    return Component(name, job.for_component(name), Variant.unchanged(Original(model)))


async def bundle_of(run: Run, job: Job, source: Source, target: Target) -> DecoderBundle:
    config, originals = job.config, await originals_of(job, source)
    components = await components_of(job, originals, {})
    text = Original(Pending(originals.interface.prompt))
    if data.has_data(config):
        text = await with_samples(run, job, text.model)
    if config.quantize.is_on:
        text = await with_held_out(text, config)
    prompts = await compute(_prompts(originals.interface, text.feeds, config))
    calibration = await compute(_prompts(originals.interface, text.calibration, config)) if text.calibration else None
    bundle = DecoderBundle(run, target, components, job, originals, prompts)
    components, cache_peaks = await bundle.with_samples(calibration, text.notes)
    return replace(bundle, components=components, cache_peaks=cache_peaks)


def _prompts(interface: Interface, text: Pending[Samples], config: Config) -> Pending[Prompts]:
    return catalog.prompts(
        interface=interface,
        given=text.later,
        prefill=config.decoder.prefill,
        length=config.decoder.cache_length or 0,
        seed=config.verify.seed,
    )


def _fed(component: Component, samples: Sequence[Samples], notes: tuple[str, ...]) -> Component:
    """`samples` has those to verify on and then, for quantizing, those to calibrate on."""
    calibration = Pending(samples[1]) if len(samples) > 1 else None
    return replace(
        component, variant=Variant.unchanged(Original(component.model, Pending(samples[0]), calibration, notes))
    )
