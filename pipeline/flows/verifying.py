"""Verifying a variant on the CPU, and finding the capability that is to blame if it differs."""

from dataclasses import replace

from onnxfit.conf import capabilities
from onnxfit.conf.schema import Config
from onnxfit.stages.model.records import Model
from onnxfit.stages.verify.records import Verification

from ..execution.tasks import Pending, compute
from .bisection import culprit
from .describing import effective_capabilities
from .graphs import Variant, optimized, resolved
from .judging import compared, first_divergence


async def verify_variant(variant: Variant, config: Config) -> Verification | None:
    """None if verification is off and the result opens. One that fails names the capability to blame.

    If that was the user's choice, the job ends here, and it is worth more runs to name the first wrong tensor too.
    """
    verification = await _compare(variant, config)
    if verification.passed is not False:
        return verification if config.verify.enabled else None

    async def is_wrong(enabled: tuple[str, ...]) -> bool:
        return (await _compare(optimized(variant.original, enabled, config), config)).passed is False

    guilty = await culprit(variant.capabilities, (), is_wrong) or config.optim.rules
    verification = replace(verification, capability=guilty)
    if config.verify.enabled and not was_autoconfigured(guilty, variant, config):
        tensor = await compute(first_divergence(variant.original, variant.model, config))
        return replace(verification, first_divergence=tensor)
    return verification


def was_autoconfigured(capability: str | None, variant: Variant, config: Config) -> bool:
    """Whether autoconf turned it on, so that it may be dropped."""
    return capability in variant.capabilities and capability not in config.optim.selection()


def describe_difference(verification: Verification) -> str:
    blame = f"{verification.capability} changes the outputs" if verification.capability else "the outputs differ"
    where = f", first at the tensor {verification.first_divergence}" if verification.first_divergence else ""
    return f"{blame}{where}: {verification.reason}"


async def _compare(variant: Variant, config: Config) -> Verification:
    if not config.verify.enabled:
        return await _check_that_it_opens(variant)
    rounds_otherwise = any(capabilities.REGISTRY[name].rounds_otherwise for name in variant.capabilities)
    if rounds_otherwise:  # Only now is it worth waiting to learn whether that capability changed anything.
        rounds_otherwise = any(each.rounds_otherwise for each in await effective_capabilities(variant))
    return await compute(compared(variant.original, variant.model, config, is_requantized=rounds_otherwise))


async def _check_that_it_opens(variant: Variant) -> Verification:
    """Even with verification off, the result must open if the original does."""
    error = await _load_error(variant.model)
    if error is None or await _load_error(variant.original.model):
        return Verification(None)
    is_portable = all(each.portable for each in await effective_capabilities(variant))
    passed = False if is_portable else None  # A fusion for another provider may have no CPU kernel.
    return Verification(passed, reason=f"ONNX Runtime cannot open the result: {error}")


async def _load_error(model: Pending[Model]) -> str | None:
    return (await compute(resolved(model))).error
