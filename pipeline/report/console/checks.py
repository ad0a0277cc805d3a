"""What was shown of the outputs: on the CPU, and on the device or its simulator. Neither speaks for the other."""

from collections.abc import Sequence

from onnxfit.stages.metrics.records import SCALES, Figure, TaskFigure, worst
from onnxfit.stages.samples.records import Accuracy
from onnxfit.stages.verify.records import DeviceCheck, Verification

from .text import Piece, Printer, count, table

EQUAL_DB = 250
"""A ratio above this comes only of the floor on the error."""


def decibels(snr_db: float | None) -> str:
    return "–" if snr_db is None else "exact" if snr_db > EQUAL_DB else f"{snr_db:.1f} dB"


def brief(verification: Verification | None) -> str:
    """For a headline."""
    if verification is None:
        return "outputs not compared"
    cpu = {True: "outputs match on the CPU", False: "outputs differ on the CPU", None: "outputs not compared"}
    if verification.metrics:
        of_the_text = [each for each in verification.metrics if each.kind == "words"]
        cpu = dict.fromkeys(cpu, f"{worst_figure(of_the_text or verification.metrics)} on the CPU")
    if verification.device is None:
        return f"{cpu[verification.passed]}; not tried on the device"
    where = "the simulator" if verification.device.backend == "simulator" else "the device"
    return f"{cpu[verification.passed]}; {figure(verification.device)} on {where}"


def figure(device: DeviceCheck) -> str:
    return worst_figure(device.metrics) or ("right" if device.passed else "failed")


def worst_figure(metrics: Sequence[Figure]) -> str:
    """That of the floats, and that of the other outputs."""
    measured = [each for each in metrics if each.value is not None]
    groups = ([each for each in measured if (each.kind == "agreement") == wanted] for wanted in (False, True))
    return " and ".join(_value(each) for each in map(worst, groups) if each)


def _value(metric: Figure) -> str:
    if metric.kind == "agreement" and metric.value == 1:
        return "equal integers"
    return decibels(metric.value) if SCALES[metric.kind].grows == "in decibels" else metric.words


def in_its_unit(metric: Figure, value: float | None) -> str:
    """The metric's value or its limit, with no word of what it is."""
    grows = SCALES[metric.kind].grows
    if grows == "in decibels" or value is None:
        return decibels(value)
    return f"{value:.1%}" if grows == "as agreement" else f"{value:.2g}"


def figure_name(metric: Figure) -> str:
    return SCALES[metric.kind].figure


def deciding(metrics: Sequence[Figure]) -> Figure | None:
    """The one that is nearest to its limit. A text's own figure comes before those of its tokens."""
    return worst([each for each in metrics if each.kind == "words"] or metrics)


def lines(verification: Verification) -> dict[str, Piece]:
    said: dict[str, Piece] = {}
    if verification.trials or not verification.device:
        said["outputs"] = _on_cpu(verification)
    if device := verification.device:
        ran = f"{figure(device)}, for {samples(verification, device.samples)}." if device.samples else ""
        first = f" The first node to go wrong is {device.first_divergence}." if device.first_divergence else ""
        wrong = f"Wrong on {device.place}: {device.reason}.{first}"
        said["device"] = (f"On {device.place}: {ran}", "green") if device.passed else (wrong, "bold red")
    elif verification.device_skipped:
        said["device"] = f"Not tried on the device: {verification.device_skipped}.", "yellow"
    if metric := worst(verification.metrics or (device.metrics if device else ())):
        said["metric"] = f"{metric.name} for {metric.output}, since {metric.why}. {_particulars(metric)}", ""
    if tasks := [each.task for each in verification.metrics if each.task]:
        said["task"] = " ".join(map(task_figure, tasks)), ""
    return said


def _particulars(metric: Figure) -> str:
    shares = "".join(f"; {name}: {share:.1%}" for name, share in metric.details.items() if name != "cosine")
    cosine = f"; cosine: {metric.details['cosine']:.5f}" if "cosine" in metric.details else ""
    unit = " dB" if SCALES[metric.kind].grows == "in decibels" else ""
    return f"The limit is {metric.limit:g}{unit}{cosine}{shares}."


def task_figure(task: TaskFigure) -> str:
    basis = count(task.count, "token" if task.name == "perplexity" else "label")
    return f"On the CPU its {task.name} goes from {task.before:.1f} to {task.after:.1f}, on {basis}."


def figures(of: Accuracy) -> str:
    if of.snr_db is not None:
        return decibels(of.snr_db) + ("" if of.cosine is None else f", cosine {of.cosine:.6f}")
    if of.agreement is not None:
        return "equal" if of.agreement == 1 else f"{of.agreement:.2%} agreement"
    return of.fault or "empty"


def outputs(say: Printer, verification: Verification) -> None:
    places = {
        "the CPU": verification.outputs,
        **({verification.device.place: verification.device.outputs} if verification.device else {}),
    }
    if rows := [[each.name, place, figures(each)] for place, own in places.items() for each in own]:
        say()
        say.show(table(["output", "on", "at worst"], rows))
    judged = {
        "the CPU": verification.metrics,
        **({verification.device.place: verification.device.metrics} if verification.device else {}),
    }
    if rows := [
        [each.output, place, each.name, each.why, _value(each), _particulars(each), each.worst_sample or "–"]
        for place, metrics in judged.items()
        for each in metrics
    ]:
        say()
        say.show(table(["output", "on", "metric", "since", "figure", "", "worst"], rows))


def _on_cpu(verification: Verification) -> Piece:
    if verification.passed is None:
        return f"Unverified: {verification.reason}", "yellow"
    if verification.passed and verification.metrics:
        return (
            f"On the CPU: {worst_figure(verification.metrics)}, for {samples(verification, verification.trials)}.",
            "green",
        )
    if verification.passed:
        largest = f"the largest difference is {verification.max_abs_diff:.2g}"
        return f"The outputs match on the CPU for {samples(verification, verification.trials)}; {largest}.", "green"
    first = f" The first tensor to differ is {verification.first_divergence}." if verification.first_divergence else ""
    return f"The outputs differ: {verification.reason}{first}", "bold red"


def samples(verification: Verification, number: int) -> str:
    return (
        count(number, "seeded sample") if verification.inputs == "seeded" else f"{count(number, 'sample')} of your data"
    )
