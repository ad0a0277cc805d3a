"""From reports to the page."""

import re
from collections.abc import Sequence
from pathlib import Path

import jinja2
from rich.filesize import decimal

from onnxfit.stages.errors import printable

from ...execution.cached import TaskRecord
from .. import batches, files
from ..console import checks, commands, quantization, shipping, timing
from ..console.analysis import LABELS, LISTED, SOURCES, label_of, outcome
from ..console.text import command as shell_words
from ..console.text import count
from . import batch, model, taskgraph


def render(command: str, entries: Sequence[batches.Entry], tasks: Sequence[TaskRecord]) -> str:
    job, report = entries[0]
    shared = {"command": command, "stages": taskgraph.by_stage(tasks)}
    if len(entries) == 1:
        views = model.views(report)
        return _template("model.html").render(
            shared,
            name=Path(job.model).name,
            job=job,
            report=report,
            components=model.components(report),
            views=views,
            nodes=model.node_table(views),
        )
    ranking = batch.ranking(entries) if command in ("optimize", "build") else []
    models = list(dict.fromkeys(job.name for job, _ in entries))
    is_a_sweep = bool(ranking) and len(models) == 1
    task = batch.task_column(entries) if ranking else None
    return _template("batch.html").render(
        shared,
        entries=entries,
        models=models,
        task=task,
        why_best=batches.why_best(entries) if is_a_sweep else None,
        ranking=ranking,
        errors=batch.failures(entries),
        matrix=batches.matrix(entries, lambda job: job.name) if command == "analyze" else None,
        causes=batches.shared_causes(entries),
        plot=batch.trade_off(ranking, task) if is_a_sweep else None,
    )


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        # Escaping leaves control characters be. Markup is a subclass of str, and has been through here already.
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"counted": count, "size": decimal, "ms": timing.milliseconds, "number": "{:,}".format}
    environment.filters |= {"basename": lambda path: Path(path).name, "abridged": _without_a_long_digest}
    environment.globals |= {"LABELS": LABELS, "LISTED": LISTED, "SOURCES": SOURCES}
    environment.globals |= {"label_of": label_of, "outcome": outcome, "shell_words": shell_words}
    environment.globals |= {"checks": checks, "quantization": quantization, "shipping": shipping, "commands": commands}
    environment.globals |= {"timing": timing, "files": files, "case_name": batch.case_name}
    environment.globals |= {"block_times": model.block_times, "cost_of_blocks": model.cost_of_blocks}
    return environment.get_template(name)


def _without_a_long_digest(path: str) -> str:
    return re.sub("([0-9a-f]{8})[0-9a-f]{56}", r"\1…", path)
