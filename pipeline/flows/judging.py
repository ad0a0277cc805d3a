"""The one question that the gate, the device check, the search and the blame all ask: is it still right?

inputs → outputs of the original → choose → verify, verify_device or sensitivity
"""

from dataclasses import dataclass

from onnxfit.conf.schema import Config
from onnxfit.stages.metrics.records import Metric, Threshold
from onnxfit.stages.model.records import File, Model
from onnxfit.stages.samples.records import Samples
from onnxfit.stages.samples.spreading import spread
from onnxfit.stages.verify.records import Verification

from ..config.sources import users_function
from ..execution.tasks import Pending, compute_all
from . import catalog
from .load import Original


@dataclass(frozen=True)
class Judge:
    """The metrics of one original, with their limits."""

    original: Original
    metrics: Pending[tuple[Metric, ...]]
    threshold: Threshold
    metric_file: File | None
    """The file of the user's own metric."""

    @classmethod
    def of(cls, original: Original, config: Config) -> "Judge":
        settings = config.verify
        metric_file, function = users_function(settings.metric)
        metrics = catalog.choose(
            structure=original.model.later.structure,
            feeds=original.feeds.later,
            expected=expected(original).later,
            named=f":{function}" if metric_file else _of_single_runs(config),
            by_parts=config.quantize.is_on and settings.metric == "snr",
        )
        limit = None if settings.metric == "text" else settings.limit
        return cls(
            original,
            metrics,
            Threshold(settings.min_snr_db, settings.min_agreement, limit, settings.max_drop),
            metric_file,
        )

    async def samples(self, most: int | None = None) -> tuple[Samples, Samples]:
        """The inputs and the reference outputs: all, or a few from all over the data."""
        feeds, results = await compute_all([self.original.feeds, expected(self.original)])
        if most is None:
            return feeds, results
        places = spread(len(results.samples), most)
        return feeds.picked(places), results.picked(places)


def _of_single_runs(config: Config) -> str:
    """Text is judged once a decoder's two models generate together."""
    return "tokens" if config.verify.metric == "text" else config.verify.metric


def expected(original: Original) -> Pending[Samples]:
    """The reference outputs. Nothing is optimized for them, since even ONNX Runtime's basic level can err."""
    model = catalog.prepare(model=original.model.later)
    return catalog.outputs(model=model.later, feeds=original.feeds.later, level="disable")


def compared(
    original: Original,
    other: Pending[Model],
    config: Config,
    level: str = "disable",
    is_requantized: bool = False,
    judge: Judge | None = None,
) -> Pending[Verification]:
    """`judge` is that of other samples of the same model, if its metrics are to be used."""
    judge = judge or Judge.of(original, config)
    if is_requantized:
        actual = catalog.outputs(model=other.later, feeds=original.feeds.later, level=level, is_reference=False)
    else:  # If nothing has changed, this is the reference's own task.
        actual = catalog.outputs(model=other.later, feeds=original.feeds.later, level=level)
    return catalog.verify(
        expected=expected(original).later,
        actual=actual.later,
        atol=config.verify.atol,
        rtol=config.verify.rtol,
        feeds=original.feeds.later,
        metrics=judge.metrics.later,
        threshold=judge.threshold,
        metric_file=judge.metric_file,
        is_requantized=is_requantized,
    )


def first_divergence(original: Original, other: Pending[Model], config: Config) -> Pending[str | None]:
    return catalog.divergence(
        original=original.model.later,
        other=other.later,
        feeds=original.feeds.later,
        atol=config.verify.atol,
        rtol=config.verify.rtol,
    )
