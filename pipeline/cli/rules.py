"""`onnxfit rules`."""

from argparse import Namespace
from pathlib import Path

from onnxfit.stages.errors import BadInput
from onnxfit.stages.providers import books

from ..config import targets
from ..config.compose import Point
from ..config.fields import nearest
from ..config.jobs import Job
from ..flows import run
from ..flows.rules import Generate, Import
from ..report.console.text import Printer, table
from ..report.envelope import without_jobs
from .batch import run_jobs

COLOURS = {"takes": "green", "refuses": "yellow", "fails": "red", "unknown": "magenta"}


def rules(arguments: Namespace, point: Point) -> int:
    folder, job = arguments.output or Path("rules"), Job(f"rules for {point.config.ep.name}", point)
    if arguments.action == "generate":
        return run_jobs(arguments, Generate(tuple(arguments.words), folder), [job])
    if arguments.action == "import":
        if len(arguments.words) != 1:
            raise BadInput("rules import takes one file: the vendor's operator table")
        return run_jobs(arguments, Import(Path(arguments.words[0]), folder), [job])

    with run.start(point.config) as running:
        chosen = [targets.rules_for(target, point.config) for target in targets.choose(point.config, running.executor)]
    if not (shelf := {str(each.target): books.read(each.book.path) for each in chosen if each.book}):
        raise BadInput("no rules were measured for this chip; `onnxfit rules generate` with the same keys makes them")
    known = {subject.lower(): subject for book in shelf.values() for subject in book.rules}
    for word in arguments.words:
        if word.lower() not in known:
            raise BadInput(f"no rule is about {word}; {nearest(word, known.values())}")
    subjects = [known[word.lower()] for word in arguments.words]
    if arguments.json:
        shown = {
            name: {**vars(book), "rules": {s: book.rules.get(s, []) for s in subjects or book.rules}}
            for name, book in shelf.items()
        }
        print(without_jobs(rules=shown))
        return 0

    say = Printer()
    for name, book in shelf.items():
        probes = f" in {book.probes:,} probes" if book.probes else ""
        say((name, "bold"), f": {len(book.rules)} subjects, {book.source}{probes}", (f" ({book.basis})", "dim"))
        if not subjects:
            say(
                "It takes some form of ",
                ", ".join(s for s, own in book.rules.items() if any(r.outcome == "takes" for r in own)),
                indent=2,
            )
        for subject in subjects:
            rows = [
                [(rule.outcome, COLOURS[rule.outcome]), books.conditions(rule) or "always", rule.reason]
                for rule in book.rules.get(subject, [])
            ]
            otherwise = "unknown" if rows else book.unlisted
            say.show(
                table(
                    [subject, "when", "the provider says"], [*rows, [(otherwise, COLOURS[otherwise]), "otherwise", ""]]
                )
            )
    return 0
