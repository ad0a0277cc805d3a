"""The loop: optimize, analyze, turn on what autoconf suggests, and again; then verify and save."""

from dataclasses import dataclass, replace

from onnxfit.conf import capabilities
from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import Analysis
from onnxfit.stages.errors import DoesNotFit, OutputsDiffer
from onnxfit.stages.model.records import Model
from onnxfit.stages.providers.records import Target

from .. import keys, lock, targets
from ..execution.tasks import Task, Together
from ..jobs import Job
from ..reports import Report, Round
from ..run import Run
from ..sources import side_file
from .graphs import Optimized, Pending, analyzed, optimized, pinned
from .steps import blocks_of, culprit, described, difference, opened, proved, written


@dataclass(frozen=True)
class Build:
    with_blocks: bool = False

    async def __call__(self, run: Run, job: Job, report: Report) -> None:
        config = job.config
        target = targets.only(config, run.executor) if config.build.analyze else None
        source = await opened(run, job.model, report)
        if job.out:
            run.outputs.permit(job.out)
        original = pinned(source.whole(), job)
        loop = Loop(run, original, pinned(source.structure(), job), target, config, report) if target else None

        while True:
            result = await loop.fit() if loop else optimized(original, config.optim.selection(), config)
            report.verification = verification = await proved(original, result, config)
            if not verification or verification.passed is not False:
                break
            if not loop or verification.capability not in set(result.capabilities) - set(config.optim.selection()):
                raise OutputsDiffer(difference(verification))
            loop.drop(str(verification.capability), difference(verification))

        model = await described(job, original, result, report)
        if target:
            report.analysis = [final := await (await analyzed(run, result.model, target, config)).analysis]
            if config.ep.name == "auto":
                report.notes.append(f"ep=auto chose {target}, the best provider that is installed.")
            if self.with_blocks:
                report.partition_before, report.partition = (
                    await blocks_of(original, config),
                    await blocks_of(result.model, config),
                )
            if final.lint.errors and not config.build.allow_unsupported:
                cause = next(cause for cause in final.causes if cause.kind == "error")
                raise DoesNotFit(
                    f"{final.lint.errors} UNSUPPORTED nodes remain ({cause.current}); "
                    "--allow-unsupported-nodes writes the model anyway"
                )

        if job.out and (digests := written(run, model, job, report)):
            path, rules = lock.path_for(job.out), side_file(config.optim.rules)
            settings = {key: value for key, value in keys.document(config).items() if key not in keys.MACHINE_KEYS}
            record = lock.Lock(
                lock.LOCK_FORMAT,
                lock.describe_input(job.model, source, path, rules),
                list(result.capabilities),
                lock.Product(digests.pop(job.out), {file.name: digest for file, digest in digests.items()}),
                lock.versions(),
                settings,
            )
            report.files.append(run.outputs.write(path, record.dumps()))


class Loop:
    def __init__(
        self, run: Run, original: Task[Model], structure: Task[Model], target: Target, config: Config, report: Report
    ) -> None:
        self.run, self.original, self.structure, self.target, self.config, self.report = (
            run,
            original,
            structure,
            target,
            config,
            report,
        )
        self.off = {name for name, on in config.optim.choices().items() if not on}

    def drop(self, capability: str, why: str) -> None:
        self.off.add(capability)
        self.report.notes.append(f"Dropped {capability}: {why}")

    async def fit(self) -> Optimized:
        """The best of the rounds. Each starts from the original, so a result depends on its capabilities alone."""
        while True:
            enabled = tuple(
                name for name in self.config.optim.selection() if not capabilities.obstacle(name, (), self.off)
            )
            rounds: list[tuple[tuple[str, ...], Optimized, Analysis]] = []
            new = enabled
            while not rounds or (new and len(rounds) <= self.config.build.max_optim_iterations):
                result = optimized(self.original, enabled, self.config)
                before, analysis = await Together(
                    [await self._analysis(self.structure), await self._analysis(result.model, advise=True)]
                )
                rounds.append((new, result, analysis))
                enabled = self._widened(enabled, analysis)
                new = tuple(name for name in enabled if name not in result.capabilities)
            _, best, analysis = min(rounds, key=lambda each: (_burden(each[2]), each[2].partitions))
            self.report.before = before
            self.report.rounds = [
                Round(new, a.partitions, a.lint, a.causes, result is best) for new, result, a in rounds
            ]
            if _burden(analysis) <= _burden(before) or not await self._drop_harmful(best.capabilities, before):
                return best

    def _widened(self, enabled: tuple[str, ...], analysis: Analysis) -> tuple[str, ...]:
        on = set(enabled)
        for name, capability in capabilities.REGISTRY.items():
            if capability.key in (analysis.optimization_config or {}) and not capabilities.obstacle(name, on, self.off):
                on |= capabilities.with_requirements([name])
        return capabilities.in_order(on)

    async def _drop_harmful(self, enabled: tuple[str, ...], before: Analysis) -> bool:
        """A preset may hold a fusion that this provider refuses. What the user named stays on whatever it does."""
        named = capabilities.in_order(
            capabilities.with_requirements(n for n, on in self.config.optim.choices().items() if on)
        )

        async def burden(chosen: tuple[str, ...]) -> tuple[int, int]:
            return _burden(await (await self._analysis(optimized(self.original, chosen, self.config).model)))

        bar = max(_burden(before), await burden(named))

        async def is_worse(chosen: tuple[str, ...]) -> bool:
            return await burden(chosen) > bar

        if await is_worse(enabled) and (
            guilty := await culprit([n for n in enabled if n not in named], named, is_worse)
        ):
            self.drop(guilty, f"more nodes fall back on {self.target} with it")
            return True
        self.report.notes.append("More nodes fall back than before, because of what was turned on by name.")
        return False

    async def _analysis(self, model: Pending, advise: bool = False) -> Task[Analysis]:
        """The compiler, if it is wanted, is asked about the final model only."""
        config = replace(self.config, analyze=replace(self.config.analyze, information=advise, compile=False))
        return (await analyzed(self.run, model, self.target, config)).analysis


def _burden(analysis: Analysis) -> tuple[int, int]:
    return analysis.lint.errors, analysis.fallback
