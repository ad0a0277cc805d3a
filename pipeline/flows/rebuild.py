"""`onnxfit rebuild`: the bytes that a lock names, made again.

There is no loop and no verification. The capabilities are settled, and the same bytes need no second check.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

from onnxfit.cache.blobs import Blob
from onnxfit.cache.files import digest, read_chunks
from onnxfit.conf import capabilities
from onnxfit.stages.errors import BadInput, OnnxfitError, OutputsDiffer
from onnxfit.stages.model import wire
from onnxfit.stages.quantize.records import NO_SOLVING

from ..config import lock, targets
from ..config.jobs import ENCODER, Job
from ..config.sources import side_file
from ..execution.tasks import Pending
from ..report.outputs import Layout
from .blocks import quantizer_for
from .bundling import bundle_of, with_other_inputs, without_samples
from .components import Component, JointCheck, attempt
from .contexts import compile_contexts
from .describing import describe
from .graphs import optimized
from .load import Source
from .reporting import outcome_of
from .results import Outcome, QuantizedModel
from .run import Run
from .saving import lay_out, product, versions, write, writes
from .tuning import SAMPLES_FOR_MOMENTS, calibration_samples


async def rebuild(run: Run, job: Job, locked: lock.Lock, path: Path) -> Outcome:
    job = _with_encoder_found(_with_rewrite_rules_found(job, locked, path), locked, path)
    source = await with_other_inputs(run, job, await run.open(job.model))
    run.outputs.protect([job.config.optim.rules])
    _validate(job, source, locked, path)

    await _provide_samples(run, job, source, locked)
    # It may have been one of a batch, with pins for others.
    given = await without_samples(replace(job, among_others=True), source, locked.cache_peaks)
    remade = {each.name: each for each in given}
    for component in sorted(given, key=lambda each: each.leader is not None):
        remade[component.name] = await attempt(partial(_remake, locked, remade[component.family]), component)
        if remade[component.name].has_stopped:
            return outcome_of(job, source, list(remade.values()))
    if compiled := [each for each in remade.values() if locked.components[each.name].context]:
        target = targets.only(job.config, run.executor)
        remade |= {each.name: each for each in await compile_contexts(run, target, compiled)}
    components = list(remade.values())

    current = versions(run, job)
    drift = _differences({name: locked.versions.get(name, each) for name, each in current.items()}, current)
    if writes(run, components):
        try:
            components = await _write_if_the_same(run, components, locked, drift)
        except OnnxfitError as error:
            return outcome_of(job, source, components, JointCheck(failure=error))
    note = f"The bytes are those of the lock, although {drift}." if drift else "The bytes are those of the lock."
    return outcome_of(job, source, components, notes=[note])


def _with_rewrite_rules_found(job: Job, locked: lock.Lock, path: Path) -> Job:
    """The lock has their path as it was typed, perhaps in another folder."""
    optim = job.config.optim
    if not optim.rules or optim.rules != locked.config.get("optim", {}).get("rules"):
        return job
    rules = lock.find(locked.input.rewrite_rules_places, path) or optim.rules
    return job.with_config(replace(job.config, optim=replace(optim, rules=rules)))


def _with_encoder_found(job: Job, locked: lock.Lock, path: Path) -> Job:
    settings = job.config.decoder
    if ENCODER not in locked.other_inputs or settings.encoder != locked.config.get("decoder", {}).get("encoder"):
        return job
    encoder = lock.find(locked.other_inputs[ENCODER].places, path) or settings.encoder
    return job.with_config(replace(job.config, decoder=replace(settings, encoder=encoder)))


def _validate(job: Job, source: Source, locked: lock.Lock, path: Path) -> None:
    for name in (name for each in locked.components.values() for name in each.capabilities):
        if name not in capabilities.REGISTRY:
            raise BadInput(f"{path}: this onnxfit has no capability {name}")
    current = lock.describe_input(job.model, source.files, path, side_file(job.config.optim.rules))
    if changed := _differences(_digests_of(locked.input), _digests_of(current)):
        raise OutputsDiffer(f"the input differs from the lock's: {changed}")
    if set(locked.components) != set(job.component_names):
        raise BadInput(f"{path}: decoder.cache_length, buckets and cut do not go with the models that it names")
    for name, other in source.others.items():
        earlier = _digests_of(locked.other_inputs[name]) if name in locked.other_inputs else {}
        if changed := _differences(earlier, _digests_of(lock.describe_input(other.address, other.files, path))):
            raise OutputsDiffer(f"{other.address} differs from the lock's: {changed}")


async def _provide_samples(run: Run, job: Job, source: Source, locked: lock.Lock) -> None:
    """Bring into the cache those that weights were solved from. Data that is named anew is checked in any case."""
    solved = {name: solving for name, each in locked.components.items() if (solving := each.solving)}
    blobs = [Blob(digest) for each in solved.values() for digest in each.samples]
    settings = job.config.data
    is_named_anew = settings.loader or settings.path != locked.config.get("data", {}).get("path")
    if not solved or (not is_named_anew and run.cached.store.has(*blobs)):
        return
    if not is_named_anew and not (settings.path and Path(settings.path).expanduser().exists()):
        where = f", which is no longer at {settings.path}" if settings.path else ""
        raise BadInput(f"its weights were solved from data{where}; give that with --data or data.loader")

    unverified = replace(job.config, verify=replace(job.config.verify, enabled=False))
    job = replace(job.with_config(unverified), among_others=True)
    for component in (await bundle_of(run, job, source, targets.only(job.config, run.executor))).components:
        samples = (await calibration_samples(component.variant.original, SAMPLES_FOR_MOMENTS)).samples
        if component.name in solved and [each.digest for each in samples] != solved[component.name].samples:
            raise OutputsDiffer(
                "the data differs from the lock's: it gives other samples than the weights were solved from"
            )


async def _remake(locked: lock.Lock, leader: Component, component: Component) -> Component:
    """`leader` has been remade already, unless it is this one."""
    recorded, config = locked.components[component.name], component.job.config
    variant = optimized(component.variant.original, capabilities.in_order(recorded.capabilities), config)
    component = replace(component, variant=variant)
    if recorded.quantization:
        calibration = recorded.quantization.calibration
        quantizer = await quantizer_for(variant.model, Pending(calibration), config)
        quantizer = await quantizer.with_calibration(calibration)
        if recorded.solving:
            samples = tuple(map(Blob, recorded.solving.samples))
            sibling = leader.quantized.solving if leader.quantized else NO_SOLVING
            quantizer = await quantizer.with_feedback(recorded.solving.bits, samples, sibling)
        model = await quantizer.model_with(recorded.quantization.plan)
        component = replace(
            component, quantized=QuantizedModel(model, recorded.quantization, solving=quantizer.solving)
        )
    return replace(component, description=await describe(variant, component.model))


async def _write_if_the_same(run: Run, components: list[Component], locked: lock.Lock, drift: str) -> list[Component]:
    files = [await lay_out(run, each, locked.components[each.name]) for each in components]
    for component, its_files in zip(components, files, strict=True):
        earlier = locked.components[component.name]
        _require_the_same("the model", its_files.model, earlier.output, drift)
        if its_files.context and earlier.context:
            _require_the_same("the context", its_files.context, earlier.context, drift)
    return write(run, components, files)


def _require_the_same(what: str, layout: Layout, earlier: lock.Product, drift: str) -> None:
    digests = {file: digest(wire.chunks(parts)) for file, parts in layout.files.items()}
    current = product(layout, digests)
    changed = _differences({what: earlier.digest, **earlier.data_files}, {what: current.digest, **current.data_files})
    if changed:
        raise OutputsDiffer(f"the output differs from the lock's: {changed}. Versions that differ: {drift or 'none'}")
    data_file = layout.data_file
    is_foreign = data_file and data_file.name != f"{layout.path.name}.data" and data_file.exists()
    if data_file and is_foreign and digest(read_chunks(data_file)) != digests[data_file]:
        raise BadInput(
            f"{data_file} holds another model's weights, and this one needs that name; choose another folder"
        )


def _digests_of(read: lock.Input) -> dict[str, str]:
    return {"the model": read.digest, **read.data_files, "the rewrite rules": read.rewrite_rules or "none"}


def _differences(then: dict[str, str], now: dict[str, str]) -> str:
    changed = [name for name in then | now if then.get(name) != now.get(name)]
    return "; ".join(
        f"{name} was {then.get(name, 'absent')[:16]} and is {now.get(name, 'absent')[:16]}" for name in changed
    )
