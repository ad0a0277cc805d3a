"""The JSON document of `--json`. Reports wait in a temporary file, so that a zoo's need not fit in memory."""

import json
import tempfile
from collections.abc import Iterable, Iterator

import msgspec

from onnxfit.stages.errors import OnnxfitError

from ..execution.cached import TaskRecord
from .records import SCHEMA_VERSION, Report


class Envelope:
    def __init__(self) -> None:
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the envelope
        self._spans: dict[int, tuple[int, int]] = {}

    def add(self, place: int, report: Report) -> None:
        self._spans[place] = self._spool.seek(0, 2), self._spool.write(_dumps(report).encode())

    def pieces(self, tasks: Iterable[TaskRecord]) -> Iterator[str]:
        yield f'{{"schema_version": {SCHEMA_VERSION}, "jobs": ['
        for count, place in enumerate(sorted(self._spans)):
            self._spool.seek(self._spans[place][0])
            yield ("," if count else "") + "\n" + self._spool.read(self._spans[place][1]).decode()
        yield '\n], "tasks": [\n' + ",\n".join(map(_dumps, tasks)) + "\n]}\n"


def without_jobs(**more: object) -> str:
    """For the commands that take no model."""
    return json.dumps(
        msgspec.to_builtins({"schema_version": SCHEMA_VERSION, "jobs": [], "tasks": [], **more}), indent=1
    )


def failed(failure: OnnxfitError) -> str:
    """For a command that failed before it had any job."""
    return without_jobs(jobs=[Report("", (), failure.exit_code, str(failure))])


def _dumps(record: object) -> str:
    """In ASCII, which reads the same in every terminal's encoding."""
    return json.dumps(msgspec.to_builtins(record))
