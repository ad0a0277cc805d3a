"""`onnxfit analyze`: where each node will run, on each of the chosen targets."""

from collections.abc import Sequence

from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import Analysis
from onnxfit.stages.errors import DoesNotFit
from onnxfit.stages.model.records import Model
from onnxfit.stages.providers.records import Target

from ..config import targets
from ..config.jobs import Job
from ..execution.tasks import Pending, compute, compute_all
from ..report import gate
from ..report.records import Estimate, Report
from . import catalog
from .autoconf import Analyzer, asks_for_ranges
from .describing import blocks_of, save_nodes
from .estimating import Estimator, NoEstimate, RawEstimator, Subject, can_estimate, required_estimator
from .graphs import Variant, checked, optimized
from .load import Original, Source
from .results import Outcome
from .run import Run
from .samples import with_samples


async def analyze(run: Run, job: Job) -> Outcome:
    config = job.config
    chosen = targets.choose(config, run.executor)
    source = await run.open(job.model)
    await _require_inline_shapes(source)
    structure, whole = source.structure(job), source.whole(job)
    estimator = _estimator(run, chosen, config)
    has_weights = await _needs_ranges(run, structure, chosen, config)
    original = await with_samples(run, job, whole if has_weights else structure)

    analyzers = [Analyzer(run.executor, target, config, has_weights=has_weights) for target in chosen]
    results = [await each.analyze(Variant.unchanged(original), whole) for each in analyzers]
    analyses = await compute_all(each.analysis for each in results)
    estimate, notes = None, [*original.notes, *targets.explain_choice(config, chosen[0])]
    if estimator:
        try:
            estimate = await _estimate(estimator, whole, analyses[chosen.index(estimator.target)])
        except NoEstimate as why:  # The analysis has the cause.
            notes.append(f"There is {why}.")
    verdict = gate.judge(job, source.name, analyses, estimate) if gate.has_gate(job) else None
    passed = verdict.passed if verdict else all(each.lint.passed for each in analyses)
    report = Report(
        model=source.name,
        overrides=job.point.overrides,
        name=job.name,
        exit_code=int(not passed),
        analysis=analyses,
        gate=verdict,
        partition=await blocks_of(structure, config) if run.shows_blocks else None,
        files=[file for each in results for file in await save_nodes(run, job, each.checked)],
        notes=notes,
        estimate=estimate,
    )
    return Outcome(report)


def _estimator(run: Run, chosen: Sequence[Target], config: Config) -> Estimator | RawEstimator | None:
    """Of several targets, for the first whose time can be estimated."""
    if config.estimate.enabled is not True:
        return None
    return required_estimator(run.executor, next(filter(can_estimate, chosen), chosen[0]), config)


async def _estimate(estimator: Estimator | RawEstimator, model: Pending[Model], analysis: Analysis) -> Estimate:
    folded = optimized(Original(model), ("constant-folding",), estimator.config).model
    return await estimator.estimate(Subject(model, folded, folded), analysis)


async def _require_inline_shapes(source: Source) -> None:
    if source.outline.data_files and (names := await compute(catalog.external_shapes(outline=source.outline))):
        raise DoesNotFit(
            f"ONNX Runtime cannot open it, since it reads a shape from {names[0]!r}, which is external data; "
            "`onnxfit build` writes that inline"
        )


async def _needs_ranges(run: Run, structure: Pending[Model], chosen: Sequence[Target], config: Config) -> bool:
    """Whether to read the weights and run the model, as for a norm or a constant that half precision may break."""
    in_half_precision = [target for target in chosen if target.is_half_precision]
    if not in_half_precision or config.analyze.ranges is False:
        return False
    if asks_for_ranges(config):
        return True
    judged = [await checked(run.executor, structure, target, config) for target in in_half_precision]
    return any(findings.score.risks for findings in await compute_all(each.findings for each in judged))
