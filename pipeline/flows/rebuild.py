"""The bytes that a lock names, made again."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from onnxfit.cache.files import digest, read_chunks
from onnxfit.conf import capabilities
from onnxfit.stages.errors import BadInput, OutputsDiffer
from onnxfit.stages.model import wire
from onnxfit.stages.samples.records import Samples

from ..config import lock, targets
from ..config.jobs import Job
from ..config.sources import side_file
from ..report.outputs import Layout
from ..report.records import Report
from .blocks import quantizer_for
from .contexts import compiled
from .decoder import parts_of
from .graphs import Variant, optimized
from .load import Original
from .parts import Part, for_each, show
from .results import describe
from .run import Run
from .saving import laid_out, product, versions, write


async def rebuild(run: Run, job: Job, report: Report, locked: lock.Lock, path: Path) -> None:
    """No loop and no verification: the capabilities are settled, and the same bytes need no second check."""
    source = await run.open(job.model, report)
    if unknown := [name for each in locked.made for name in each.capabilities if name not in capabilities.REGISTRY]:
        raise BadInput(f"{path}: this onnxfit has no capability {unknown[0]}")
    optim = job.config.optim
    if optim.rules and optim.rules == locked.config.get("optim", {}).get("rules"):  # As typed, in another folder.
        optim = replace(optim, rules=lock.find(locked.input.rewrite_rules_places, path) or optim.rules)
        job = job.with_config(replace(job.config, optim=optim))
    found = lock.describe_input(job.model, source.files, path, side_file(optim.rules))
    run.outputs.protect([optim.rules])
    if changed := _differences(_inputs(locked.input), _inputs(found)):
        raise OutputsDiffer(f"the input differs from the lock's: {changed}")
    if bool(locked.prefill) != bool(job.config.decoder.cache_length):
        raise BadInput(f"{path}: decoder.cache_length does not go with the number of models that it names")

    model = source.whole(replace(job, among_others=True))  # It may have been one of a batch, with pins for others.
    whole = Part(job, report, Variant(Original(model, Samples()), (), [], model))
    parts = parts_of(job, model) if locked.prefill else [whole]
    made = {part.name: each for part, each in zip(parts, locked.made, strict=True)}
    parts = await for_each(partial(_remade, made), parts, report)
    if locked.context:
        parts = await compiled(run, parts, targets.only(job.config, run.executor))

    now = versions(run, job)
    drift, layouts = _differences({name: locked.versions.get(name, each) for name, each in now.items()}, now), []
    for part in parts:
        products = (made[part.name].output, made[part.name].context)
        layouts.append(await laid_out(run, part, [_data_name(each) for each in products]))
        for what, layout, then in zip(("the model", "the context"), layouts[-1], filter(None, products), strict=False):
            _compare(what, layout, then, drift)
    write(run, parts, layouts)
    show(parts[-1], parts, report)
    report.notes.append("The bytes are those of the lock" + (f", although {drift}." if drift else "."))


async def _remade(made: dict[str, lock.Made], part: Part) -> Part:
    own, config = made[part.name], part.job.config
    variant = optimized(part.variant.original, capabilities.in_order(own.capabilities), config)
    if recipe := own.quantization:
        quantizer = await quantizer_for(variant.model, recipe.calibration, config)
        variant = replace(variant, model=quantizer.apply(recipe.plan).model)
    await describe(part.job, variant, part.report)
    return replace(part, variant=variant)


def _data_name(then: lock.Product | None) -> str | None:
    """A model's bytes hold the name of its data file, so that name stays."""
    return next((name for name in then.data_files if name.endswith(".data")), None) if then else None


def _compare(what: str, layout: Layout, then: lock.Product, drift: str) -> None:
    digests = {file: digest(wire.chunks(parts)) for file, parts in layout.files.items()}
    if changed := _differences(*({what: p.digest, **p.data_files} for p in (then, product(layout, digests)))):
        raise OutputsDiffer(f"the output differs from the lock's: {changed}. Versions that differ: {drift or 'none'}")
    other = layout.data_file
    is_foreign = other and other.name != f"{layout.path.name}.data" and other.exists()
    if other and is_foreign and digest(read_chunks(other)) != digests[other]:
        raise BadInput(f"{other} holds another model's weights, and this one needs that name; choose another folder")


def _inputs(found: lock.Input) -> dict[str, str]:
    return {"the model": found.digest, **found.data_files, "the rewrite rules": found.rewrite_rules or "none"}


def _differences(then: dict[str, str], now: dict[str, str]) -> str:
    changed = [name for name in then | now if then.get(name) != now.get(name)]
    return "; ".join(
        f"{name} was {then.get(name, 'absent')[:16]} and is {now.get(name, 'absent')[:16]}" for name in changed
    )
