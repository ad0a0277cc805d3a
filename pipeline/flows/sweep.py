"""A sweep tries only its best point on the device, since that can take minutes for each."""

from collections.abc import Sequence
from dataclasses import replace

from ..config.jobs import Job
from ..report import batches
from .run import JobFlow, Run, Saving


def with_runners_up(run: Run, flow: JobFlow, jobs: Sequence[Job]) -> Sequence[Job]:
    """Run the jobs without writing or trying anything, to learn which is best. They are then all in the cache."""
    tried = [job for job in jobs if job.config.verify.enabled and job.config.verify.on_device == "auto"]
    if run.cached.dry_run or not any(job.point.swept for job in tried):
        return jobs
    entries: list[batches.Entry] = []
    quiet = [replace(job, out=None, is_runner_up=True) for job in jobs]
    replace(run, saving=Saving()).drive(flow, quiet, lambda job, report, _: entries.append((job, batches.slim(report))))
    best = batches.best_point(sorted(entries, key=lambda entry: entry[0].place))
    # Points that gave the very same model share its fate, at no cost.
    results = {
        job.place: (report.output and report.output.digest, job.config.ep, job.config.device) for job, report in entries
    }
    winners = [results[job.place] for job in jobs if best and job.point.overrides == best.overrides]
    return [replace(job, is_runner_up=results[job.place] not in winners) for job in jobs]
