"""The Python API. It runs the same flows, through the same cache, as the command line.

Every function takes `overrides`, which are the command line's `key=value` words, and a `config`: a file, a dict or a
DictConfig. The overrides win over the other arguments, and those that are not at their defaults over the config.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsIndex, Union

from omegaconf import DictConfig

from onnxfit.conf import backends
from onnxfit.stages.analyze.records import Analysis, Lint, SupportLevel
from onnxfit.stages.errors import BadInput, DoesNotFit, OnnxfitError, OutputsDiffer, explain

from .config import compose, documents, fields, inputs, jobs, masking
from .credentials import mask_error, mask_urls
from .flows import run
from .flows.analyze import analyze
from .flows.build import build as build_flow
from .flows.optimize import optimize
from .flows.sweep import with_runners_up
from .flows.verify import verify as verify_flow
from .report import batches, brief
from .report.records import Estimate, Gate, Report

if TYPE_CHECKING:
    import onnx

__all__ = ["AnalysisResult", "BadInput", "DoesNotFit", "ONNXStaticAnalyzer", "OnnxfitError", "OutputsDiffer", "Report"]
__all__ += ["SupportLevel", "analyze_onnx", "build", "optimize_onnx", "sweep", "verify"]

PathLike = str | os.PathLike[str]
Source = Union[PathLike, "onnx.ModelProto", None]
"""None is the model that the config names."""
Settings = PathLike | Mapping[str, Any] | DictConfig | None
Shapes = Mapping[str, SupportsIndex | Iterable[SupportsIndex]]
Values = Mapping[str, bool | int | float | list[bool | int | float]]


@dataclass(frozen=True, repr=False)
class BriefReport(Report):
    """It shows as a few lines, in a terminal or a notebook."""

    def __repr__(self) -> str:
        return brief.text(self)

    def _repr_html_(self) -> str:
        return brief.html(self)


@dataclass(frozen=True, repr=False)
class AnalysisResult:
    """Where a method's `ep` is left out, it speaks for every provider that was analyzed."""

    model: str
    analysis: tuple[Analysis, ...]
    """One for each provider, with the fields that `--json` shows."""
    gate: Gate | None = None
    estimate: Estimate | None = None

    def __repr__(self) -> str:
        return repr(self._report)

    def _repr_html_(self) -> str:
        return self._report._repr_html_()

    @property
    def _report(self) -> BriefReport:
        return BriefReport(self.model, (), analysis=[*self.analysis], gate=self.gate, estimate=self.estimate)

    @property
    def lint(self) -> Lint:
        lints = [each.lint for each in self.analysis]
        errors, warnings, unknown = (
            sum(getattr(lint, name) for lint in lints) for name in ("errors", "warnings", "unknown")
        )
        return Lint(errors, warnings, unknown, all(lint.passed for lint in lints))

    @property
    def optimization_config(self) -> dict[str, bool] | None:
        """Autoconf's suggestions, as keywords for `optimize_onnx`. None in lint-only mode."""
        if all(each.optimization_config is None for each in self.analysis):
            return None
        return dict.fromkeys(self.get_optimization_opportunities(), True)

    def is_fully_supported(self, ep: str | None = None) -> bool:
        return all(each.lint.passed for each in self._of(ep))

    def get_unsupported_operators(self, ep: str | None = None) -> list[str]:
        """The types of the nodes that are not known to run on the provider: PARTIAL, UNSUPPORTED or UNKNOWN."""
        return sorted(
            {node.op_type for each in self._of(ep) for node in each.nodes if node.level != SupportLevel.SUPPORTED}
        )

    def get_optimization_opportunities(self, ep: str | None = None) -> list[str]:
        """The config keys of the capabilities that autoconf suggests."""
        return list(dict.fromkeys(key for each in self._of(ep) for key in each.optimization_config or ()))

    def _of(self, ep: str | None) -> list[Analysis]:
        if analyses := [each for each in self.analysis if ep is None or each.ep == backends.canonical(ep)]:
            return analyses
        raise BadInput(f"{ep} was not analyzed; this result has {', '.join(each.ep for each in self.analysis)}")


def analyze_onnx(
    model: Source = None,
    ep: str = "auto",
    device: str | None = None,
    *,
    autoconf: bool = True,
    shapes: Shapes | None = None,
    run_unknown_op: bool = False,
    htp_metadata: PathLike | None = None,
    data: PathLike | None = None,
    values: Values | None = None,
    chip: str | None = None,
    config: Settings = None,
    overrides: Sequence[str] = (),
) -> AnalysisResult:
    """What will fall back on a provider, and why. A finding is a result, never an exception."""
    keys = {"information": autoconf, "run_unknown_op": run_unknown_op, "htp_metadata": htp_metadata}
    settings: dict[str, object] = {"ep": ep, "device": device, "data.path": data, "ep.chip": chip}
    settings |= _constants(values) | {f"analyze.{key}": value for key, value in keys.items()}
    report = _run(analyze, model, None, settings, shapes, config, overrides)
    return AnalysisResult(report.model, tuple(report.analysis), report.gate, report.estimate)


class ONNXStaticAnalyzer:
    """`analyze_onnx`, under the names that other tools' users know. Keywords are passed on to it."""

    def analyze(
        self, model_path: PathLike, ep: str = "auto", device: str | None = None, **keywords: Any
    ) -> AnalysisResult:
        return analyze_onnx(model_path, ep, device, **keywords)

    def analyze_from_proto(
        self, model: "onnx.ModelProto", ep: str = "auto", device: str | None = None, **keywords: Any
    ) -> AnalysisResult:
        return analyze_onnx(model, ep, device, **keywords)


def optimize_onnx(
    model: Source = None,
    output: PathLike | None = None,
    *,
    preset: str = "default",
    shapes: Shapes | None = None,
    verify: bool = True,
    data: PathLike | None = None,
    config: Settings = None,
    overrides: Sequence[str] = (),
    **capabilities: bool,
) -> Report:
    """Write the optimized model to `output`, or NAME.fit.onnx. Raises `OutputsDiffer`, and then writes nothing."""
    settings = {"optim": preset, "verify.enabled": verify, "data.path": data}
    settings |= {f"optim.{key}": on for key, on in capabilities.items()}
    return _run(optimize, model, output, settings, shapes, config, overrides)


def build(
    model: Source = None,
    output: PathLike | None = None,
    *,
    ep: str = "auto",
    device: str | None = None,
    shapes: Shapes | None = None,
    verify: bool = True,
    data: PathLike | None = None,
    quantize: str | None = None,
    values: Values | None = None,
    chip: str | None = None,
    context: bool | None = None,
    config: Settings = None,
    overrides: Sequence[str] = (),
) -> Report:
    """Rewrite the model until it fits, quantize it if asked, and write it with its lock file.

    Raises `DoesNotFit` if UNSUPPORTED nodes remain, and `OutputsDiffer` if verification fails, on the CPU or
    on the device. Both are RuntimeErrors.
    """
    settings = {"ep": ep, "device": device, "verify.enabled": verify, "data.path": data, **_constants(values)}
    settings |= {"quantize": quantize, "ep.chip": chip, "save.context": context}
    return _run(build_flow, model, output, settings, shapes, config, overrides)


def verify(
    model: Source = None,
    other: Source = None,
    *,
    ep: str = "auto",
    device: str | None = None,
    shapes: Shapes | None = None,
    data: PathLike | None = None,
    config: Settings = None,
    overrides: Sequence[str] = (),
) -> Report:
    """Compare two models on the CPU or, without `other`, one on the device and on the CPU.

    A difference is a result, in `verification`, and never an exception.
    """
    with _as_file(other) as second:
        flow, settings = partial(verify_flow, other=second), {"ep": ep, "device": device, "data.path": data}
        ((_, report, failure),) = _drive(flow, model, None, settings, shapes, config, overrides)
    if failure and not isinstance(failure, OutputsDiffer):
        raise failure
    return report


def sweep(
    model: Source = None,
    output: PathLike | None = None,
    *,
    shapes: Shapes | None = None,
    data: PathLike | None = None,
    config: Settings = None,
    overrides: Sequence[str] = (),
) -> list[Report]:
    """Build each point of the overrides, as `--multirun` does, for each model. `output` is a folder.

    The best comes first. A job that fails raises nothing: its report has the `error`.
    """
    ends = _drive(build_flow, model, output, {"data.path": data}, shapes, config, overrides, is_sweep=True)
    return [report for _, report in batches.by_merit([(job, report) for job, report, _ in ends])]


def _constants(values: Values | None) -> dict[str, object]:
    return {f"values.{name}": value for name, value in (values or {}).items()}


def _run(
    flow: run.JobFlow,
    model: Source,
    output: PathLike | None,
    settings: Mapping[str, object],
    shapes: Shapes | None,
    config: Settings,
    overrides: Sequence[str],
) -> Report:
    ((_, report, failure),) = _drive(flow, model, output, settings, shapes, config, overrides)
    if failure:
        raise failure
    return report


def _drive(
    flow: run.JobFlow,
    model: Source,
    output: PathLike | None,
    settings: Mapping[str, object],
    shapes: Shapes | None,
    config: Settings,
    overrides: Sequence[str],
    is_sweep: bool = False,
) -> list[tuple[jobs.Job, Report, OnnxfitError | None]]:
    settings = {**settings, **{f"shapes.{name}": size for name, size in (shapes or {}).items()}}
    given = [compose.setting(key, value) for key, value in settings.items() if value is not None]
    given = given if config is None else [each for each in given if not _is_default(each)]
    ends, out, writes = [], Path(output) if output else None, flow in (optimize, build_flow)
    with _raising_our_errors(overrides):
        composer = compose.Composer(
            Path(config) if isinstance(config, str | os.PathLike) else documents.of(config or {})
        )
        points = composer.points([*given, *map(composer.parse, overrides)], is_sweep)
        with _as_file(model) as path, run.start(points[0].config) as running:
            planned: Sequence[jobs.Job] = jobs.plan([path] if path else [], points, out, writes, is_sweep)
            if len(planned) > 1 and not is_sweep:
                raise BadInput(f"{path or 'the config'} holds several models; pass one at a time, or call `sweep`")
            running.protect(inputs.find(points, planned), planned)
            planned = with_runners_up(running, flow, planned)
            running.drive(flow, planned, lambda *end: ends.append(end))
    return [(job, BriefReport(**vars(report)), failure) for job, report, failure in ends]


@contextmanager
def _raising_our_errors(overrides: Sequence[str]) -> Iterator[None]:
    """Turn an OSError into one of ours, and mask the credentials in either."""
    try:
        yield
    except (OSError, OnnxfitError) as error:
        failure = explain(error)
        mask_error(failure, masking.secrets_in_words(overrides))
        raise failure from failure.__cause__


def _is_default(setting: compose.Setting) -> bool:
    key = f"{setting.key}.{fields.GROUPS[setting.key]}" if setting.key in fields.GROUPS else setting.key
    return key in fields.FIELDS and setting.values[0] == fields.FIELDS[key].default


@contextmanager
def _as_file(model: Source) -> Iterator[str | None]:
    if model is None or isinstance(model, str | os.PathLike):
        yield None if model is None else mask_urls(os.fspath(model))
        return
    with tempfile.TemporaryDirectory(prefix="onnxfit-") as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model.SerializeToString())
        yield str(path)
