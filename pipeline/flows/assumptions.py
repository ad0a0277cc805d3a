"""A few rewrites are exact only for finite floats, or for integers of 32 bits. This finds out whether that holds."""

from onnxfit.conf.capabilities.capability import Capability
from onnxfit.stages.providers.records import Target

from ..execution.tasks import compute
from . import catalog
from .graphs import Variant, measured
from .results import acted


async def breaches(variant: Variant, target: Target) -> dict[str, str]:
    """By capability, why neither the graph nor the ranges rule out the inputs that it is not exact for."""
    found = {}
    for capability, tensors in (await _at_stake(variant, target)).items():
        assert capability.assumes
        why = await compute(catalog.breach(tensors=tensors, ranges=measured(variant), kind=capability.assumes.kind))
        if why:
            found[capability.name] = f"it assumes {capability.assumes.words}, and {why}"
    return found


async def notes(variant: Variant, target: Target, is_seeded: bool) -> list[str]:
    """What the user should know of the assumptions that their own data has not confirmed."""
    broken = await breaches(variant, target)
    said = [f"{name}: {why}" for name, why in broken.items()]
    if is_seeded:
        for each in await _at_stake(variant, target):
            if each.assumes and each.name not in broken:
                said.append(
                    f"{each.name} assumes {each.assumes.words}. That holds on seeded inputs; --data tests yours."
                )
    return said


async def _at_stake(variant: Variant, target: Target) -> dict[Capability, dict[str, tuple[str, ...]]]:
    """The capabilities that changed something under an assumption, each with the tensors that could break it."""
    found = {}
    for each in await acted(variant):
        if each.assumes and (each.assumes.kind == "finite" or "integer" in target.entry.quirks):
            tensors = await compute(
                catalog.exposed(structure=variant.original.model.structure, assumption=each.assumes)
            )
            if tensors:
                found[each] = tensors
    return found
