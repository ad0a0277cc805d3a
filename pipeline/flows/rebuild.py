from dataclasses import replace
from pathlib import Path

from onnxfit.cache.files import digest, read_chunks
from onnxfit.conf import capabilities
from onnxfit.stages.errors import BadInput, OutputsDiffer
from onnxfit.stages.model import wire
from onnxfit.stages.samples.records import Samples

from ..config import lock
from ..config.jobs import Job
from ..config.sources import side_file
from ..report.records import Report
from .blocks import quantizer_for
from .graphs import optimized
from .load import Original
from .results import describe, versions, written
from .run import Run


async def rebuild(run: Run, job: Job, report: Report, locked: lock.Lock, path: Path) -> None:
    """No loop and no verification: the capabilities are settled, and the same bytes need no second check."""
    out = job.out
    assert out
    source = await run.open(job.model, report)
    if unknown := [name for name in locked.capabilities if name not in capabilities.REGISTRY]:
        raise BadInput(f"{path}: this onnxfit has no capability {unknown[0]}")
    optim = job.config.optim
    if optim.rules and optim.rules == locked.config.get("optim", {}).get("rules"):  # As typed, in another folder.
        optim = replace(optim, rules=lock.find(locked.input.rewrite_rules_places, path) or optim.rules)
        job = job.with_config(replace(job.config, optim=optim))
    found = lock.describe_input(job.model, source.files, path, side_file(optim.rules))
    run.outputs.protect([optim.rules])
    if changed := _differences(_inputs(locked.input), _inputs(found)):
        raise OutputsDiffer(f"the input differs from the lock's: {changed}")

    # The build may have been one of a batch, with pins for other models too.
    original = Original(source.whole(replace(job, among_others=True)), Samples())
    variant = optimized(original, capabilities.in_order(locked.capabilities), job.config)
    if recipe := locked.quantization:
        quantizer = await quantizer_for(variant.model, recipe.calibration, job.config)
        variant = replace(variant, model=quantizer.apply(recipe.plan).model)
    model = await describe(job, variant, report)
    # The model's bytes hold the name of its data file, so that name stays.
    data_name = next(iter(locked.output.data_files), None)
    layout = run.outputs.layout(model, out, job.config.save.external_data, data_name)
    made = {"the model" if file == out else file.name: digest(wire.chunks(parts)) for file, parts in layout.items()}
    drift = _differences({name: locked.versions.get(name, now) for name, now in versions().items()}, versions())
    if changed := _differences({"the model": locked.output.digest, **locked.output.data_files}, made):
        raise OutputsDiffer(f"the output differs from the lock's: {changed}. Versions that differ: {drift or 'none'}")
    if data_name and data_name != f"{out.name}.data":
        other = out.with_name(data_name)
        if other.exists() and digest(read_chunks(other)) != made[data_name]:
            raise BadInput(
                f"{other} holds another model's weights, and this one needs that name; choose another folder"
            )
    written(run, model, job, report, data_name)
    report.notes.append("The bytes are those of the lock" + (f", although {drift}." if drift else "."))


def _inputs(found: lock.Input) -> dict[str, str]:
    return {"the model": found.digest, **found.data_files, "the rewrite rules": found.rewrite_rules or "none"}


def _differences(then: dict[str, str], now: dict[str, str]) -> str:
    changed = [name for name in then | now if then.get(name) != now.get(name)]
    return "; ".join(
        f"{name} was {then.get(name, 'absent')[:16]} and is {now.get(name, 'absent')[:16]}" for name in changed
    )
