"""The Python API. It runs the same flows, through the same cache, as the command line.

Every function takes `overrides`, which are the command line's `key=value` words.
"""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxfit.conf import providers
from onnxfit.stages.analyze.records import Analysis, Lint, SupportLevel
from onnxfit.stages.errors import BadInput, DoesNotFit, OnnxfitError, OutputsDiffer, explain

from .config import compose, jobs
from .flows import run
from .flows.analyze import analyze
from .flows.build import build as build_flow
from .flows.optimize import optimize
from .report.records import Report

if TYPE_CHECKING:
    import onnx

__all__ = ["AnalysisResult", "BadInput", "DoesNotFit", "ONNXStaticAnalyzer", "OnnxfitError", "OutputsDiffer", "Report"]
__all__ += ["SupportLevel", "analyze_onnx", "build", "optimize_onnx"]

PathLike = str | os.PathLike[str]
Shapes = Mapping[str, int | Sequence[int]]
Values = Mapping[str, bool | int | float | list[bool | int | float]]


@dataclass(frozen=True)
class AnalysisResult:
    """Where a method's `ep` is left out, it speaks for every provider that was analyzed."""

    model: str
    analysis: tuple[Analysis, ...]
    """One for each provider, with the fields that `--json` shows."""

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
        if found := [each for each in self.analysis if ep is None or each.ep == providers.canonical(ep)]:
            return found
        raise BadInput(f"{ep} was not analyzed; this result has {', '.join(each.ep for each in self.analysis)}")


def analyze_onnx(
    model: "PathLike | onnx.ModelProto",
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
    overrides: Sequence[str] = (),
) -> AnalysisResult:
    """What will fall back on a provider, and why. A finding is a result, never an exception."""
    keys = {"information": autoconf, "run_unknown_op": run_unknown_op, "htp_metadata": htp_metadata}
    settings: dict[str, object] = {"ep": ep, "device": device, "data.path": data, "ep.chip": chip}
    settings |= _constants(values) | {f"analyze.{key}": value for key, value in keys.items()}
    report = _run(analyze, model, None, settings, shapes, overrides)
    return AnalysisResult(report.model, tuple(report.analysis))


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
    model: "PathLike | onnx.ModelProto",
    output: PathLike | None = None,
    *,
    preset: str = "default",
    shapes: Shapes | None = None,
    verify: bool = True,
    data: PathLike | None = None,
    overrides: Sequence[str] = (),
    **capabilities: bool,
) -> Report:
    """Write the optimized model to `output`, or NAME.fit.onnx. Raises `OutputsDiffer`, and then writes nothing."""
    settings = {"optim": preset, "verify.enabled": verify, "data.path": data}
    settings |= {f"optim.{key}": on for key, on in capabilities.items()}
    return _run(optimize, model, output, settings, shapes, overrides)


def build(
    model: "PathLike | onnx.ModelProto",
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
    overrides: Sequence[str] = (),
) -> Report:
    """Rewrite the model until it fits, quantize it if asked, and write it with its lock file.

    Raises `DoesNotFit` if UNSUPPORTED nodes remain, and `OutputsDiffer` if verification fails, on the CPU or
    on the device. Both are RuntimeErrors.
    """
    settings = {"ep": ep, "device": device, "verify.enabled": verify, "data.path": data, **_constants(values)}
    settings |= {"quantize": quantize, "ep.chip": chip, "save.context": context}
    return _run(build_flow, model, output, settings, shapes, overrides)


def _constants(values: Values | None) -> dict[str, object]:
    return {f"values.{name}": value for name, value in (values or {}).items()}


def _run(
    recipe: run.Recipe,
    model: "PathLike | onnx.ModelProto",
    output: PathLike | None,
    settings: Mapping[str, object],
    shapes: Shapes | None,
    overrides: Sequence[str],
) -> Report:
    if not isinstance(model, str | os.PathLike):
        with tempfile.TemporaryDirectory(prefix="onnxfit-") as folder:
            (path := Path(folder, "model.onnx")).write_bytes(model.SerializeToString())
            return _run(recipe, path, output, settings, shapes, overrides)

    pins = {
        f"shapes.{name}": list(size) if isinstance(size, Sequence) else size for name, size in (shapes or {}).items()
    }
    given = [compose.setting(key, value) for key, value in {**settings, **pins}.items() if value is not None]
    composer, ends = compose.Composer(), []
    try:
        points = composer.points([*given, *map(composer.parse, overrides)])
        planned = jobs.plan([os.fspath(model)], points, Path(output) if output else None, writes=recipe is not analyze)
        if len(planned) > 1:
            raise BadInput(f"{model} holds several models; pass them one at a time")
        with run.start(points[0].config) as running:
            running.drive(recipe, planned, lambda job, report, failure: ends.append((report, failure)))
    except OSError as error:
        raise explain(error) from error
    ((report, failure),) = ends
    if failure:
        raise failure
    return report
