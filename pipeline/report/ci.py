"""What CI systems show: JUnit's XML, and Markdown."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from onnxfit.stages.errors import printable

from ..config.jobs import Job
from .batches import Entry
from .brief import details, verdicts


def junit(command: str, entries: Sequence[Entry]) -> str:
    """A finding is a failure, and bad input or a crash is an error."""
    statuses = [report.exit_code for _, report in entries]
    counts = {"tests": len(statuses), "failures": statuses.count(1), "errors": sum(each > 1 for each in statuses)}
    root, figures = ElementTree.Element("testsuites"), {name: str(number) for name, number in counts.items()}
    suite = ElementTree.SubElement(root, "testsuite", figures, name=f"onnxfit {command}")
    for job, report in entries:
        case = ElementTree.SubElement(suite, "testcase", classname=f"onnxfit.{command}", name=printable(_name(job)))
        said = ElementTree.SubElement(case, ("system-out", "failure", "error", "error")[report.exit_code])
        lines = [*map(printable, [*verdicts(report), *details(report)])]
        said.text = "\n".join(lines)
        if report.exit_code:
            said.set("message", lines[len(verdicts(report))] if report.error or report.gate else lines[0])
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=False) + "\n"


def markdown(command: str, entries: Sequence[Entry]) -> str:
    failed = [(job, report) for job, report in entries if report.exit_code]
    lines = [f"## onnxfit {command}: {len(entries) - len(failed)} of {len(entries)} passed", ""]
    lines += ["| model | result | verdict |", "|---|---|---|"]
    for job, report in entries:
        result = "**failed**" if report.exit_code else "passed"
        lines.append(f"| {_inert(_name(job))} | {result} | {'<br>'.join(map(_inert, verdicts(report)))} |")
    for job, report in failed:
        lines += ["", f"### {_inert(_name(job))}", "", *(f"- {_inert(line)}" for line in details(report))]
    return "\n".join(lines) + "\n"


def _name(job: Job) -> str:
    return " ".join([job.name, *job.point.swept])


def _inert(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&#~$!@]|^[-+]", r"\\\g<0>", printable(text))
