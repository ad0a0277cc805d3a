"""Ways to run the command in a test."""

import contextlib
import io
import json
import subprocess
import sys
from dataclasses import dataclass

from onnxfit.cli.main import main


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def document(self):
        return json.loads(self.stdout)

    @property
    def jobs(self):
        return self.document["jobs"]

    @property
    def job(self):
        (job,) = self.jobs
        return job

    @property
    def analysis(self):
        (analysis,) = self.job["analysis"]
        return analysis

    @property
    def levels(self):
        return {node["name"]: node["level"] for node in self.analysis["nodes"]}

    @property
    def tasks(self):
        return self.document["tasks"]

    @property
    def ran(self):
        """The stages that really ran, once for each time."""
        return [task["stage"] for task in self.tasks if task["cached"] is False]


def console(*words):
    """In this process, as a person sees it."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        status = main([str(word) for word in words])
    return Result(status, stdout.getvalue(), stderr.getvalue())


def onnxfit(*words):
    return console(*words, "--json")


def spawn(*words, **keywords):
    """In a process of its own."""
    command = [sys.executable, "-m", "onnxfit", *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8", **keywords)
