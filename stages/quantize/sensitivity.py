"""What one block loses, measured without storing the outputs: a language model's logits would fill the cache."""

from collections.abc import Iterator

from onnxfit.cache.blobs import Blob

from ..metrics.measure import measure
from ..metrics.records import Metric
from ..model import graphs
from ..model.records import File, Model
from ..runtime.children import Refused
from ..runtime.values import Sample
from ..samples.entries import from_there_on
from ..samples.records import Samples
from ..samples.running import running, stored
from ..workspace import Workspace
from .records import Sensitivity


def sensitivity(
    workspace: Workspace,
    model: Model,
    feeds: Samples,
    entries: tuple[Blob, ...],
    expected: Samples,
    metrics: tuple[Metric, ...],
    metric_file: File | None,
) -> Sensitivity:
    """Only one block of the model is quantized, so it runs from that block's `entries` on."""
    proto, inputs = graphs.read_proto(workspace, model.graph), stored(workspace, feeds.samples)
    if entries:
        proto = from_there_on(graphs.to_ir(workspace, proto), set(next(stored(workspace, entries))))
        inputs = (feed | more for feed, more in zip(inputs, stored(workspace, entries), strict=True))
    names = dict.fromkeys(name for metric in metrics for name in metric.outputs)
    plain = [Metric("worst sample", (name,), "") for name in names]
    with running(workspace, proto, inputs, "disable") as (_, results):
        measurements = measure(workspace, [*metrics, *plain], feeds, expected, _succeeded(results), metric_file)
    ratios = (each.value for each in measurements[len(metrics) :] if each.value is not None)
    return Sensitivity(measurements[: len(metrics)], min(ratios, default=None))


def _succeeded(results: Iterator[Sample | str]) -> Iterator[Sample]:
    for result in results:
        if isinstance(result, str):
            raise Refused(result)
        yield result
