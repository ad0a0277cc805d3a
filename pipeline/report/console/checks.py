"""What was shown of the outputs: on the CPU, and on the device or its simulator. Neither speaks for the other."""

from onnxfit.stages.samples.records import Accuracy
from onnxfit.stages.verify.records import DeviceCheck, Verification

from .text import Piece, Printer, count, table

EQUAL_DB = 250
"""A ratio above this comes only of the floor on the error."""


def decibels(snr_db: float | None) -> str:
    return "–" if snr_db is None else "exact" if snr_db > EQUAL_DB else f"{snr_db:.1f} dB"


def brief(found: Verification | None) -> str:
    """For a headline."""
    if found is None:
        return "outputs not compared"
    cpu = {True: "outputs match on the CPU", False: "outputs differ on the CPU", None: "outputs not compared"}
    if found.snr_db is not None:
        cpu = dict.fromkeys(cpu, f"{decibels(found.snr_db)} on the CPU")
    if found.device is None:
        return f"{cpu[found.passed]}; not tried on the device"
    where = "the simulator" if found.device.backend == "simulator" else "the device"
    return f"{cpu[found.passed]}; {figure(found.device)} on {where}"


def figure(device: DeviceCheck) -> str:
    agreement = min((each.agreement for each in device.outputs if each.agreement is not None), default=None)
    figures = [decibels(device.snr_db)] * (device.snr_db is not None)
    figures += [] if agreement is None else ["equal integers" if agreement == 1 else f"{agreement:.1%} agreement"]
    return " and ".join(figures) or ("right" if device.passed else "failed")


def lines(found: Verification) -> dict[str, Piece]:
    said: dict[str, Piece] = {}
    if found.trials or not found.device:
        said["outputs"] = _on_cpu(found)
    if device := found.device:
        ran = f"{figure(device)} at worst, for {samples(found, device.samples)}." if device.samples else ""
        first = f" The first node to go wrong is {device.first_divergence}." if device.first_divergence else ""
        wrong = f"Wrong on {device.place}: {device.reason}.{first}"
        said["device"] = (f"On {device.place}: {ran}", "green") if device.passed else (wrong, "bold red")
    elif found.device_skipped:
        said["device"] = f"Not tried on the device: {found.device_skipped}.", "yellow"
    return said


def figures(of: Accuracy) -> str:
    if of.snr_db is not None:
        return f"{decibels(of.snr_db)}, cosine {of.cosine:.6f}"
    if of.agreement is not None:
        return "equal" if of.agreement == 1 else f"{of.agreement:.2%} agreement"
    return of.fault or "empty"


def outputs(say: Printer, found: Verification) -> None:
    places = {"the CPU": found.outputs, **({found.device.place: found.device.outputs} if found.device else {})}
    if rows := [[each.name, place, figures(each)] for place, own in places.items() for each in own]:
        say()
        say.show(table(["output", "on", "at worst"], rows))


def _on_cpu(found: Verification) -> Piece:
    if found.passed is None:
        return f"Unverified: {found.reason}", "yellow"
    if found.passed and found.snr_db is not None:
        return f"On the CPU: {decibels(found.snr_db)} at worst, for {samples(found, found.trials)}.", "green"
    if found.passed:
        largest = f"the largest difference is {found.max_abs_diff:.2g}"
        return f"The outputs match on the CPU for {samples(found, found.trials)}; {largest}.", "green"
    first = f" The first tensor to differ is {found.first_divergence}." if found.first_divergence else ""
    return f"The outputs differ: {found.reason}{first}", "bold red"


def samples(found: Verification, number: int) -> str:
    return count(number, "seeded sample") if found.inputs == "seeded" else f"{count(number, 'sample')} of your data"
