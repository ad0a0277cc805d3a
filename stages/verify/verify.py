"""Whether two models gave the same outputs."""

import itertools

from ..runtime.values import decode
from ..samples.compare import NO_NOISE, Tolerance, difference
from ..samples.records import Samples
from ..workspace import Workspace
from .records import Verification


def verify(
    workspace: Workspace, expected: Samples, actual: Samples, atol: float | None, rtol: float | None
) -> Verification:
    for ours, theirs in itertools.zip_longest(expected.interface, actual.interface, fillvalue="nothing"):
        if ours != theirs:
            return Verification(False, reason=f"the interfaces differ: {theirs} is in the place of {ours}")
    was_broken = expected.opens and not actual.opens and actual.blames_model  # That needs no inputs to show.
    if expected.error and not was_broken:
        return Verification(None, reason=expected.error)
    if actual.error:
        return Verification(False if actual.blames_model else None, reason=f"the other model: {actual.error}")
    before, after = ([decode(workspace.blobs.read(blob)) for blob in side.samples] for side in (expected, actual))
    found = {}
    for name in before[0] if before else ():
        tolerance = Tolerance(atol, rtol, expected.precision, expected.noise.get(name, NO_NOISE))
        found[name] = difference([each[name] for each in before], [each[name] for each in after], tolerance)
    largest, trials = max((d.largest for d in found.values()), default=0.0), len(before)
    for name, one in found.items():
        if one.fault:
            return Verification(False, largest, trials, f"output {name!r} {one.fault}")
    for name, one in found.items():
        if one.values and not one.compared:
            return Verification(None, None, trials, f"output {name!r} is all NaN or infinite, in both models")
    if not any(one.values for one in found.values()):
        return Verification(None, None, trials, "the outputs are empty for these inputs, in both models")
    return Verification(True, largest, trials)
