"""The device check: the result on the provider, against the original on the CPU."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from onnxfit.stages.model.records import Model
from onnxfit.stages.providers.records import Installation, Target
from onnxfit.stages.samples.records import Samples
from onnxfit.stages.verify.records import DeviceCheck, WrongNode

from ..config import targets
from ..config.jobs import Job
from ..execution.cached import Absent
from ..execution.tasks import Pending, compute
from . import catalog
from .judging import Judge, expected
from .load import Original
from .results import DeviceTrial
from .run import Run

TOO_LARGE = "it is too large"
CANNOT_RUN = "that NPU is not here and has no simulator, so only the CPU and the range check have judged the outputs"


class Runs(NamedTuple):
    feeds: Samples
    expected: Samples
    actual: Pending[Samples]
    """On the device."""


@dataclass(frozen=True)
class Device:
    """A target, as the judge of what is made of one original."""

    run: Run
    job: Job
    target: Target
    original: Original
    is_asked: bool = False
    """The check is what the command is for, so nothing skips it."""

    async def check(
        self, model: Pending[Model], has_unsupported: bool = False, context: Pending[Model] | None = None
    ) -> DeviceTrial:
        """Run the model, or its compiled `context` in its place. If it is wrong, look for the node to blame."""
        trial = await self.measure(model, has_unsupported, context)
        return await self.blame(model, trial) if trial.check and not trial.check.passed else trial

    async def measure(
        self, model: Pending[Model], has_unsupported: bool = False, context: Pending[Model] | None = None
    ) -> DeviceTrial:
        """Run it, and leave to the caller whether the figures are good enough."""
        if why := await self._reason_to_skip(model, has_unsupported):
            return self._skipped(why)
        try:
            check = await self._compare(context or model)
        except Absent:
            if self.is_asked or self._is_required:
                raise
            return self._skipped(f"{self.target} is not installed, and the shared cache lacks this run")
        if check.backend == "cpu":
            return self._skipped(f"{self.target} takes none of its nodes")
        idle = [each.output for each in check.metrics if each.kind == "idle"]
        if check.passed and idle and len(idle) == len(check.metrics):
            return self._skipped(
                f"seeded inputs leave the output {idle[0]!r} near 0, so it needs real ones from --data"
            )
        return DeviceTrial(check)

    async def blame(self, model: Pending[Model], trial: DeviceTrial) -> DeviceTrial:
        """Make a failure of a trial that went wrong, naming the first wrong node if one is found."""
        check = trial.check
        assert check
        node = await self._first_wrong_node(model) if check.samples else None
        if node is None:
            return replace(trial, failure=f"the outputs are wrong on {check.place}: {check.reason}")
        where = f"{check.place}, first at the node {node.name} ({node.op_type})"
        return replace(
            trial,
            check=replace(check, first_divergence=node.name),
            files=self._save(node) if self.run.saving.levels else (),
            failure=f"the outputs are wrong on {where}: {check.reason}",
        )

    async def runs(self, model: Pending[Model]) -> Runs:
        """The device is slow, so it is given a few samples from all over the data."""
        feeds, results = await Judge.of(self.original, self.job.config).samples(self.job.config.verify.device_samples)
        actual = catalog.device_outputs(model=model.later, feeds=feeds, provider=self._provider)
        return Runs(feeds, results, actual)

    @property
    def _provider(self) -> Installation:
        return targets.installation(self.target.at_full_speed, self.job.config, self.run.executor)

    @property
    def _is_required(self) -> bool:
        return self.job.config.verify.on_device is True

    async def _compare(self, model: Pending[Model]) -> DeviceCheck:
        judge = Judge.of(self.original, self.job.config)
        runs = await self.runs(model)
        check = catalog.verify_device(
            expected=runs.expected,
            actual=runs.actual.later,
            target=str(self.target),
            feeds=runs.feeds,
            metrics=judge.metrics.later,
            threshold=judge.threshold,
            metric_file=judge.metric_file,
        )
        return await compute(check)

    async def _first_wrong_node(self, model: Pending[Model]) -> WrongNode | None:
        runs = await self.runs(model)
        search = catalog.wrong_node(
            model=model.later,
            feeds=runs.feeds,
            expected=runs.expected,
            actual=runs.actual.later,
            threshold=Judge.of(self.original, self.job.config).threshold,
            provider=self._provider,
        )
        return await compute(search)

    async def _reason_to_skip(self, model: Pending[Model], has_unsupported: bool) -> str | None:
        if not (self.is_asked or self._is_required):
            if self.job.config.verify.on_device is False:
                return "it was turned off"
            if why := await self._reason_that_auto_skips(model, has_unsupported):
                return why
        if self._provider.is_virtual:
            return CANNOT_RUN
        error = (await compute(expected(self.original))).error
        return f"there is nothing to compare with: {error}" if error else None

    async def _reason_that_auto_skips(self, model: Pending[Model], has_unsupported: bool) -> str | None:
        config = self.job.config
        if self.target.is_reference:
            return "the CPU is the target"
        if other := targets.other_chip_here(self.target, config, self.run.executor):
            return f"this machine's NPU is {other}"
        if not targets.can_ask(self.target, config, self.run.executor):
            return CANNOT_RUN if self.target.has_virtual_device else f"{self.target} is not installed"
        if self.job.is_runner_up:
            return "a sweep tries only its best point; --on-device tries them all"
        if has_unsupported:
            return "UNSUPPORTED nodes remain"
        summary = await compute(catalog.summary(model=model.later))
        return TOO_LARGE if summary.bytes > config.verify.device_limit_gb * 1e9 else None

    def _skipped(self, why: str) -> DeviceTrial:
        if self._is_required:
            return DeviceTrial(skipped=why, failure=f"the check on the device was asked for and cannot be made: {why}")
        if why == TOO_LARGE:
            note = f"The model is above verify.device_limit_gb; --on-device runs it on {self.target} even so."
            return DeviceTrial(skipped=why, notes=(note,))
        return DeviceTrial(skipped=why)

    def _save(self, node: WrongNode) -> tuple[str, ...]:
        stem = re.sub("[^A-Za-z0-9]+", "_", f"wrong {node.op_type} {node.name}").strip("_")[:80]
        folder = self.run.saving.folder_for(self.job, self.target)
        blobs = self.run.cached.store.fetch(node.model, node.inputs)
        files = {f"{stem}.onnx": node.model, f"{stem}.npz": node.inputs}
        return tuple(self.run.outputs.write(folder / name, blobs.read(blob)) for name, blob in files.items())
