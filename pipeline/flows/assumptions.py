"""A few rewrites are exact only for finite floats, or for integers of 32 bits. This finds out whether that holds."""

from onnxfit.conf.capabilities.capability import Capability
from onnxfit.stages.providers.records import Target

from ..execution.tasks import compute
from . import catalog
from .describing import effective_capabilities
from .graphs import Variant, ranges_of


async def breaches(variant: Variant, target: Target) -> dict[str, str]:
    """By capability, why neither the graph nor the ranges rule out the inputs that it is not exact for."""
    reasons = {}
    for capability, tensors in (await _at_stake(variant, target)).items():
        assert capability.assumes
        breach = catalog.breach(tensors=tensors, ranges=ranges_of(variant).later, kind=capability.assumes.kind)
        if why := await compute(breach):
            reasons[capability.name] = f"it assumes {capability.assumes.words}, and {why}"
    return reasons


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
    structure = variant.original.model.later.structure
    at_stake = {}
    for each in await effective_capabilities(variant):
        if each.assumes and (each.assumes.kind == "finite" or "integer" in target.backend.arithmetic.quirks):
            at_stake[each] = await compute(catalog.exposed(structure=structure, assumption=each.assumes))
    return {capability: tensors for capability, tensors in at_stake.items() if tensors}
