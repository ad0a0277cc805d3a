from collections.abc import Sequence

from onnxfit.conf.schema import Config
from onnxfit.stages.errors import DoesNotFit
from onnxfit.stages.model.records import Model
from onnxfit.stages.providers.records import Target

from ..config import targets
from ..config.jobs import Job
from ..execution.tasks import compute, compute_all
from ..report import gate
from ..report.records import Report
from . import catalog
from .autoconf import Analyzer, asks_for_ranges
from .graphs import Variant, checked
from .load import with_samples
from .results import blocks_of, save_nodes
from .run import Run


async def analyze(run: Run, job: Job, report: Report) -> None:
    chosen, config = targets.choose(job.config, run.executor), job.config
    source = await run.open(job.model, report)
    if source.outline.data_files and (names := await compute(catalog.external_shapes(outline=source.outline))):
        raise DoesNotFit(
            f"ONNX Runtime cannot open it, since it reads a shape from {names[0]!r}, which is external data; "
            "`onnxfit build` writes that inline"
        )
    model, whole = source.structure(job), source.whole(job)
    runs_it = await _needs_ranges(run, model, chosen, config)
    original = await with_samples(whole if runs_it else model, job, run.outputs, report)
    as_it_is = Variant(original, (), [], original.model)
    found = [await Analyzer(run, target, config, has_weights=runs_it).analyzed(as_it_is, whole) for target in chosen]
    report.analysis = await compute_all(each.analysis for each in found)
    report.gate = gate.judge(job, report) if gate.has_gate(job) else None
    report.exit_code = int(not (report.gate.passed if report.gate else all(a.lint.passed for a in report.analysis)))
    report.notes += targets.explain_choice(config, chosen[0])
    if run.shows_blocks:
        report.partition = await blocks_of(model, config)
    for each in found:
        await save_nodes(run, job, each.checked, report)


async def _needs_ranges(run: Run, structure: Model, chosen: Sequence[Target], config: Config) -> bool:
    """Whether to read the weights and run the model, as for a norm or a constant that half precision may break."""
    in_half_precision = [target for target in chosen if target.is_half_precision]
    if not in_half_precision or config.analyze.ranges is False:
        return False
    if asks_for_ranges(config):
        return True
    found = [await checked(run, structure, target, config) for target in in_half_precision]
    return any(score.risks for score in await compute_all(each.findings.score for each in found))
