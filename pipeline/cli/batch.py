"""Run the jobs of one command, show each as it ends, and write the files that are about all of them."""

import json
import sys
import threading
import traceback
from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import yaml

from onnxfit.cache.transaction import transaction
from onnxfit.stages.analyze.records import SupportLevel
from onnxfit.stages.errors import BadInput, OnnxfitError, printable

from ..config import documents, fields
from ..config.compose import Point
from ..config.inputs import Inputs
from ..config.jobs import Job
from ..execution.cached import TaskRecord
from ..flows import run, sweep
from ..report import batches
from ..report.envelope import Envelope
from ..report.outputs import Outputs
from ..report.records import Report

BEST = "sweep.best.yaml"


def run_jobs(arguments: Namespace, flow: run.JobFlow, jobs: Sequence[Job], inputs: Inputs) -> int:
    report_file = arguments.output if arguments.command == "analyze" else None
    if arguments.optim_config and not all(job.config.analyze.information for job in jobs):
        raise BadInput("--optim-config saves what autoconf finds, and --no-information turns autoconf off")
    envelope = Envelope()
    entries: list[batches.Entry] = []
    reporting = threading.Lock()
    screen = None
    if not arguments.json:
        from ..report.console.screen import Screen

        screen = Screen(arguments, len(jobs))

    def on_report(job: Job, report: Report, failure: OnnxfitError | None) -> None:
        with reporting:
            if arguments.json or report_file:
                envelope.add(job.place, report)
            entries.append((job, report if len(jobs) == 1 else batches.slim(report)))
            if screen:
                screen.ended(job, report)
            if failure:
                if arguments.verbose and failure.__cause__:
                    traceback.print_exception(failure.__cause__)
                cause = str(failure).removeprefix(f"{job.model}: ")
                print(printable(f"error: {' '.join([job.model, *job.point.swept])}: {cause}"), file=sys.stderr)

    with run.start(jobs[0].config, bool(arguments.dry_run)) as started:
        levels = tuple(SupportLevel(level.upper()) for level in arguments.save_node or ())
        saving = run.Saving(levels, (jobs[0].out or arguments.output or Path()).parent)
        running = replace(started, shows_blocks=bool(arguments.html) and len(jobs) == 1, saving=saving)
        outputs = running.outputs
        for warning in running.warnings:
            print(f"warning: {printable(warning)}", file=sys.stderr)
        with screen.progress(running.cached) if screen else nullcontext():
            _check_outputs(arguments, running, jobs, inputs)
            if arguments.command in ("optimize", "build"):
                jobs = sweep.with_runners_up(running, flow, jobs)
            running.drive(flow, jobs, on_report)
        entries.sort(key=lambda entry: entry[0].place)
        tasks = list(running.cached.records.values())
        written = {} if arguments.dry_run else _write_summaries(arguments, outputs, entries, tasks)
        if report_file and not arguments.dry_run:
            with transaction() as pending, pending.open(outputs.permit(report_file)) as file:
                file.writelines(piece.encode() for piece in envelope.pieces(tasks))
            written[str(report_file)] = "the report, as JSON"
    if screen:
        screen.finish(entries, tasks, written)
    else:
        sys.stdout.writelines(envelope.pieces(tasks))
    return max(report.exit_code for _, report in entries)


def _check_outputs(arguments: Namespace, running: run.Run, jobs: Sequence[Job], inputs: Inputs) -> None:
    """Before any work, refuse a summary that would replace an input, and two outputs that are one file."""
    config_folders = [folder for folder in (arguments.config_dir, arguments.config_path) if folder]
    running.outputs.protect(path for folder in config_folders for path in folder.rglob("*.yaml") if path.name != BEST)
    summaries = _summary_paths(arguments, jobs)
    running.protect(inputs, jobs, summaries)
    writes_models = arguments.command in ("optimize", "build", "rebuild")
    models = [path for job in jobs if writes_models for path in job.paths]
    running.outputs.reserve([*map(running.outputs.permit, summaries), *models])


def _summary_paths(arguments: Namespace, jobs: Sequence[Job]) -> list[Path]:
    """The files that the command will write, other than the models and what goes with them."""
    report_file = arguments.output if arguments.command == "analyze" else None
    table, best = _sweep_files(arguments, jobs)
    paths = [report_file, arguments.html, table, best, arguments.optim_config, arguments.junit, arguments.markdown]
    return [path for path in paths if path]


def _sweep_files(arguments: Namespace, jobs: Sequence[Job]) -> tuple[Path | None, Path | None]:
    """The paths of the sweep's table and of its best point's config."""
    if arguments.command not in ("optimize", "build") or not any(job.point.swept for job in jobs):
        return arguments.csv, None
    folder = arguments.output or (jobs[0].out or Path()).parent
    return arguments.csv or folder / "sweep.csv", folder / BEST


def _write_summaries(
    arguments: Namespace, outputs: Outputs, entries: list[batches.Entry], tasks: list[TaskRecord]
) -> dict[str, str]:
    """Returns what each file is, by its path."""
    written = {}
    table, config = _sweep_files(arguments, [job for job, _ in entries])
    if config and (best := batches.best_point(entries)):
        written[_write_config(outputs, config, _best_config(best, entries))] = "the config of the best point"
    if table:
        written[outputs.write(table, batches.as_csv(batches.ranked(entries)))] = "the table"
    if arguments.optim_config and (analyses := [analysis for _, report in entries for analysis in report.analysis]):
        suggested = {key: on for analysis in analyses for key, on in (analysis.optimization_config or {}).items()}
        settings = {"config_version": fields.CONFIG_FORMAT, "optim": suggested}
        written[_write_config(outputs, arguments.optim_config, settings)] = "the config that autoconf suggests"
    if arguments.junit or arguments.markdown:
        from ..report import ci

        if arguments.junit:
            written[outputs.write(arguments.junit, ci.junit(arguments.command, entries))] = "the results, for JUnit"
        if arguments.markdown:
            written[outputs.write(arguments.markdown, ci.markdown(arguments.command, entries))] = "the summary"
    if arguments.html:
        from ..report.page.render import render

        written[outputs.write(arguments.html, render(arguments.command, entries, tasks))] = "the page"
    return written


def _best_config(best: Point, entries: list[batches.Entry]) -> dict[str, object]:
    if not best.in_zoo:
        return fields.portable(best.config, False)
    configs = [replace(job.config, model=job.model) for job, _ in entries if job.point.overrides == best.overrides]
    listed = [documents.current(fields.portable(each, False), "") for each in configs]
    return {"config_version": fields.CONFIG_FORMAT, "models": listed}


def _write_config(outputs: Outputs, path: Path, settings: dict[str, object]) -> str:
    as_json = json.dumps(settings, indent=2) + "\n"
    return outputs.write(path, as_json if path.suffix.lower() == ".json" else yaml.safe_dump(settings, sort_keys=False))
