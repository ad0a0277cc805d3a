"""`onnxfit rebuild`: the bytes that a lock names, made again.

There is no loop and no verification. The capabilities are settled, and the same bytes need no second check.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

from onnxfit.cache.files import digest, read_chunks
from onnxfit.conf import capabilities
from onnxfit.stages.errors import BadInput, OnnxfitError, OutputsDiffer
from onnxfit.stages.model import wire

from ..config import lock, targets
from ..config.jobs import SOLE_COMPONENT, Job
from ..config.sources import side_file
from ..execution.tasks import Pending
from ..report.outputs import Layout
from . import decoder
from .blocks import quantizer_for
from .components import Component, JointCheck, for_each, has_stopped
from .contexts import compile_contexts
from .describing import describe
from .graphs import Variant, optimized
from .load import Original, Source
from .reporting import outcome_of
from .results import Outcome, QuantizedModel
from .run import Run
from .saving import lay_out, product, versions, write, writes


async def rebuild(run: Run, job: Job, locked: lock.Lock, path: Path) -> Outcome:
    source = await run.open(job.model)
    job = _with_rewrite_rules_found(job, locked, path)
    run.outputs.protect([job.config.optim.rules])
    _validate(job, source, locked, path)

    components = await for_each(partial(_remake, locked), _components(job, source))
    if has_stopped(components):
        return outcome_of(job, source, components)
    if any(each.context for each in locked.components.values()):
        components = await compile_contexts(run, targets.only(job.config, run.executor), components)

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


def _validate(job: Job, source: Source, locked: lock.Lock, path: Path) -> None:
    for name in (name for each in locked.components.values() for name in each.capabilities):
        if name not in capabilities.REGISTRY:
            raise BadInput(f"{path}: this onnxfit has no capability {name}")
    current = lock.describe_input(job.model, source.files, path, side_file(job.config.optim.rules))
    if changed := _differences(_digests_of(locked.input), _digests_of(current)):
        raise OutputsDiffer(f"the input differs from the lock's: {changed}")
    if set(locked.components) != set(job.component_names):
        raise BadInput(f"{path}: decoder.cache_length does not go with the number of models that it names")


def _components(job: Job, source: Source) -> list[Component]:
    model = source.whole(replace(job, among_others=True))  # It may have been one of a batch, with pins for others.
    if job.config.decoder.cache_length:
        return decoder.components_of(job, model)
    return [Component(SOLE_COMPONENT, job, Variant.unchanged(Original(model)))]


async def _remake(locked: lock.Lock, component: Component) -> Component:
    recorded, config = locked.components[component.name], component.job.config
    variant = optimized(component.variant.original, capabilities.in_order(recorded.capabilities), config)
    component = replace(component, variant=variant)
    if recorded.quantization:
        quantizer = await quantizer_for(variant.model, Pending(recorded.quantization.calibration), config)
        model = await quantizer.model_with(recorded.quantization.plan)
        component = replace(component, quantized=QuantizedModel(model, recorded.quantization))
    return replace(component, description=await describe(variant, component.model, config))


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
