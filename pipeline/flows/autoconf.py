"""Autoconf guesses nothing. It tries each capability that might cure what falls back, and keeps those that do.

A trial is the very tasks that a build with those capabilities has, so the loop's next round finds them done.
"""

from collections import Counter
from collections.abc import Collection

from onnxfit.conf import capabilities
from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import Advice, Analysis, Findings, Information
from onnxfit.stages.model.records import Model
from onnxfit.stages.providers.records import Target

from ..execution.tasks import compute, compute_all
from . import catalog
from .graphs import Checked, Variant, checked, optimized
from .run import Run

# Known shapes come first: until then the rules cannot tell what else would be taken. Then the least invasive.
CANDIDATES = sorted(
    (each for each in capabilities.REGISTRY.values() if each.exact and each.cures),
    key=lambda each: ("dynamic" not in each.cures, each.category != "fit"),
)


async def analyzed(
    run: Run, variant: Variant, target: Target, config: Config, whole: Model | None = None, off: Collection[str] = ()
) -> Analysis:
    """A placeholder for the whole analysis. With `analyze.information`, autoconf has run, without what is `off`."""
    found = await checked(run, variant.model, target, config, whole)
    if not config.analyze.information:
        return found.analysis()
    inform = catalog.inform(structure=variant.model.structure, resolved=found.resolved, patterns=found.patterns)
    await compute_all([inform, found.findings])
    cures, declined = await _autoconf(run, variant, found, config, off)
    return found.analysis(Advice((*await compute(inform), *declined), cures))


async def _autoconf(
    run: Run, start: Variant, found: Checked, config: Config, off: Collection[str]
) -> tuple[dict[str, tuple[int, ...]], list[Information]]:
    """The capabilities that help, each with the obstructions that it removes, and why others left places alone."""
    first, cures, declined = await compute(found.findings), {}, list[Information]()
    if not (symptoms := await _symptoms(found, first)):
        return {}, []
    best = optimized(start.original, start.capabilities, config)
    now = await compute((await checked(run, start.model, found.target, config)).findings)  # Not the compiler's word.
    for name in (each.name for each in CANDIDATES if now.obstructions and not symptoms.isdisjoint(each.cures)):
        if name in best.capabilities or capabilities.why_not(name, best.capabilities, off):
            continue
        trial = optimized(start.original, capabilities.widened(best.capabilities, [name]), config)
        steps = await compute_all(step for _, step in trial.steps)
        declined += [
            Information("declined", str(each)) for s in steps for each in s.declined if each.capability == name
        ]
        if steps[-1].model.structure == await compute(best.model.structure):
            continue
        then = await compute((await checked(run, trial.model, found.target, config)).findings)
        # A fusion can make fewer nodes of those that fall back, and cure none.
        if then.score < now.score and _op_types(then) <= _op_types(now):
            cures[name], best, now = _eased(first, now, then), trial, then
            symptoms |= {op_type for each in now.obstructions if each.kind == "operator" for op_type in each.op_types}
    return cures, declined


async def _symptoms(found: Checked, findings: Findings) -> set[str]:
    """What a capability's `cures` may name: "dynamic", and the types of what falls back, before and after loading."""
    symptoms = {"dynamic" for each in findings.obstructions if each.kind.endswith("_shape")}
    for each in (each for each in findings.obstructions if not each.kind.endswith(("_shape", "_input"))):
        origins, op_types = await compute(found.resolved.origins), await compute(found.patterns.op_types)
        symptoms.update(each.op_types, (op_types[place] for name in each.nodes for place in origins[name]))
    return symptoms


def _op_types(findings: Findings) -> set[str]:
    return {op_type for each in findings.obstructions for op_type in each.op_types}


def _eased(first: Findings, before: Findings, after: Findings) -> tuple[int, ...]:
    """The places of those first obstructions that lost at least half of their nodes."""
    sizes = [Counter({(each.kind, each.summary): len(each.nodes) for each in f.obstructions}) for f in (before, after)]
    lost = sizes[0] - sizes[1]
    return tuple(n for n, each in enumerate(first.obstructions) if 2 * lost[each.kind, each.summary] >= len(each.nodes))
