"""`onnxfit rules`."""

from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path

from onnxfit.stages.errors import BadInput
from onnxfit.stages.providers import books

from ..config import inputs, targets
from ..config.compose import Point
from ..config.fields import nearest
from ..config.jobs import Job
from ..flows import run
from ..flows.rules import generate, import_table
from ..report.console.text import Cell, Printer, table
from ..report.envelope import without_jobs
from .batch import run_jobs

COLOURS = {"takes": "green", "refuses": "yellow", "fails": "red", "miscomputes": "red", "unknown": "magenta"}


def rules(arguments: Namespace, point: Point) -> int:
    folder = arguments.output or Path("rules")
    job = Job(f"rules for {point.config.ep.name}", point)
    if arguments.action == "generate":
        flow = partial(generate, only=arguments.words, folder=folder, one_in=arguments.sample)
        return run_jobs(arguments, flow, [job], inputs.find([point], [job], updates_rules=True))
    if arguments.action == "import":
        if len(arguments.words) != 1:
            raise BadInput("rules import takes one file: the vendor's operator table")
        source = Path(arguments.words[0])
        flow = partial(import_table, table=source, folder=folder)
        return run_jobs(arguments, flow, [job], inputs.find([point], [job], [source], updates_rules=True))

    with run.start(point.config) as running:
        chosen = [targets.rules_for(target, point.config) for target in targets.choose(point.config, running.executor)]
    rule_books = {str(each.target): books.read(each.book.path) for each in chosen if each.book}
    if not rule_books:
        raise BadInput("no rules were measured for this chip; `onnxfit rules generate` with the same keys makes them")
    known = {subject.lower(): subject for book in rule_books.values() for subject in book.rules}
    for word in arguments.words:
        if word.lower() not in known:
            raise BadInput(f"no rule is about {word}; {nearest(word, known.values())}")
    subjects = [known[word.lower()] for word in arguments.words]
    if arguments.json:
        asked = {
            name: {each: book.rules.get(each, []) for each in subjects or book.rules}
            for name, book in rule_books.items()
        }
        print(without_jobs(rules={name: replace(book, rules=asked[name]) for name, book in rule_books.items()}))
        return 0

    say = Printer()
    for name, book in rule_books.items():
        probes = f" in {book.probes:,} probes" if book.probes else ""
        say((name, "bold"), f": {len(book.rules)} subjects, {book.source}{probes}", (f" ({book.basis})", "dim"))
        if not subjects:
            taken = (
                subject for subject, listed in book.rules.items() if any(rule.outcome == "takes" for rule in listed)
            )
            say("It takes some form of ", ", ".join(taken), indent=2)
        for subject in subjects:
            cases = [(rule.outcome, books.conditions(rule), rule.reason) for rule in book.rules.get(subject, [])]
            cases.append(("unknown" if cases else book.unlisted, ["otherwise"], ""))
            rows: list[list[Cell]] = [[(what, COLOURS[what]), when or "always", why] for what, when, why in cases]
            say.show(table([subject, "when", "why"], rows))
    return 0
