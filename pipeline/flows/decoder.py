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
from ..config.jobs import DECODE, PREFILL, Job
from ..execution.tasks import Pending, compute, compute_all
from ..report.records import Decoder, DecoderStep
from . import catalog
from .components import Bundle, Component, JointCheck
from .device import Device
from .graphs import Variant
from .load import Original, Source
from .run import Run
from .samples import with_held_out, with_samples

MAX_CACHE_LENGTH = 32768


@dataclass(frozen=True)
class DecoderBundle(Bundle):
    run: Run
    target: Target
    config: Config
    original: Pending[Model]
    interface: Interface
    prompts: Prompts

    async def check_together(self, built: Sequence[Component]) -> JointCheck:
        """The two must generate the tokens that the original does."""
        generation = await self.generation(built) if self.config.verify.enabled else None
        steps = tuple([await self._describe_step(each) for each in built])
        summary = Decoder(None, None, self.config.decoder.cache_length or 0, "", steps, generation)
        if generation and generation.reason:
            failure = OutputsDiffer(f"the two models do not generate as the original does: {generation.reason}")
            return JointCheck(summary, failure)
        return JointCheck(summary)

    async def generation(self, components: Sequence[Component]) -> Generation:
        prefill, decode = components
        settings = self.config.verify
        is_custom = settings.metric not in METRICS
        greedy = catalog.greedy(model=self.original.later, interface=self.interface, prompts=self.prompts)
        generation = catalog.generation(
            prefill=prefill.model.later,
            decode=decode.model.later,
            interface=self.interface,
            prompts=self.prompts,
            expected=greedy.later,
            metric=(settings.metric if settings.metric in ("snr", "text") else "tokens") if prefill.quantized else None,
            threshold=Threshold(settings.min_snr_db, settings.min_agreement, None if is_custom else settings.limit),
        )
        return await compute(generation)

    async def _describe_step(self, component: Component) -> DecoderStep:
        assert component.analysis and component.description
        check = component.device.check if component.device else None
        return DecoderStep(
            name=component.name,
            tokens=tokens_per_step(self.config)[component.name],
            partitions=component.analysis.partitions,
            lint=component.analysis.lint,
            bytes=component.description.output.bytes,
            device_snr_db=check.snr_db if check else None,
            device_next_tokens=await self._next_token_agreement(component) if check else None,
            context=None,
        )

    async def _next_token_agreement(self, component: Component) -> float:
        """On the outputs that the device check has computed already."""
        original, context = component.variant.original, component.context
        model = Pending(context.model) if context and context.opens_here else component.model
        runs = await Device(self.run, component.job, self.target, original).runs(model)
        agreement = catalog.next_tokens(
            interface=self.interface, feeds=runs.feeds, expected=runs.expected, actual=runs.actual.later
        )
        return await compute(agreement)


def tokens_per_step(config: Config) -> dict[str, int]:
    prefill, length = config.decoder.prefill, config.decoder.cache_length or 0
    if length > MAX_CACHE_LENGTH:
        raise BadInput(f"decoder.cache_length is {length:,}, and the limit is {MAX_CACHE_LENGTH:,}")
    if prefill >= length:
        raise BadInput(f"decoder.prefill is {prefill}, and must be less than decoder.cache_length, which is {length}")
    return {PREFILL: prefill, DECODE: 1}


def components_of(job: Job, model: Pending[Model], cache_peaks: dict[str, float] | None = None) -> list[Component]:
    """The prefill and the decode model, with no samples yet. With `cache_peaks`, their cache has 8 bits."""
    interface = catalog.interface(structure=model.later.structure)
    length = job.config.decoder.cache_length or 0
    components = []
    for name, tokens in tokens_per_step(job.config).items():
        step = catalog.step(model=model.later, interface=interface.later, tokens=tokens, length=length)
        if cache_peaks:
            step = catalog.narrow_cache(model=step.later, interface=interface.later, peaks=cache_peaks)
        components.append(Component(name, job.for_component(name), Variant.unchanged(Original(step))))
    return components


async def split(run: Run, job: Job, source: Source, target: Target) -> DecoderBundle:
    """Make the two components. Their samples are what they are given while they generate from the prompts."""
    config, model = job.config, source.whole(job)
    prefill, decode = components_of(job, model)
    interface = await compute(catalog.interface(structure=source.structure(job).later.structure))
    for out in filter(None, (prefill.job.out, decode.job.out)):
        run.outputs.permit(out)

    text = await _text(run, job, interface)
    prompts = await compute_all(_prompts(interface, each, config) for each in (text.feeds, text.calibration) if each)
    bundle = DecoderBundle([prefill, decode], run, target, config, model, interface, prompts[0])
    if config.verify.enabled and (why := (await bundle.generation(bundle.components)).reason):
        raise OutputsDiffer(f"with a fixed cache it does not generate as the original does: {why}")

    def steps_for(these: Prompts) -> Pending[Feeds]:
        return catalog.feeds(prefill=prefill.model.later, decode=decode.model.later, interface=interface, prompts=these)

    cache_peaks = {}
    if config.decoder.cache_dtype == "uint8":
        cache_peaks = await compute(catalog.cache_peaks(interface=interface, feeds=steps_for(prompts[1]).later.decode))
        prefill, decode = components_of(job, model, cache_peaks)
    feeds = await compute_all(map(steps_for, prompts))
    notes = (*text.notes, *(note for each in prompts for note in each.notes))
    components = [
        _with_samples(prefill, [each.prefill for each in feeds], notes),
        _with_samples(decode, [each.decode for each in feeds], notes),
    ]
    return replace(bundle, components=components, cache_peaks=cache_peaks)


async def _text(run: Run, job: Job, interface: Interface) -> Original:
    """The user's tokens, if there are any, as samples of a model that takes a prompt."""
    text = Original(Pending(interface.prompt))
    if data.has_data(job.config):
        text = await with_samples(run, job, text.model)
    return await with_held_out(text, job.config) if job.config.quantize.is_on else text


def _prompts(interface: Interface, text: Pending[Samples], config: Config) -> Pending[Prompts]:
    return catalog.prompts(
        interface=interface,
        given=text.later,
        prefill=config.decoder.prefill,
        length=config.decoder.cache_length or 0,
        seed=config.verify.seed,
    )


def _with_samples(component: Component, samples: Sequence[Samples], notes: tuple[str, ...]) -> Component:
    """`samples` has those to verify on and then, for quantizing, those to calibrate on."""
    calibration = Pending(samples[1]) if len(samples) > 1 else None
    return replace(
        component, variant=Variant.unchanged(Original(component.model, Pending(samples[0]), calibration, notes))
    )
