"""Finding the capability that is to blame."""

from collections.abc import Awaitable, Callable, Sequence

from onnxfit.conf import capabilities


async def culprit(
    suspects: Sequence[str], trusted: Sequence[str], is_bad: Callable[[tuple[str, ...]], Awaitable[bool]]
) -> str | None:
    """Bisect for the first suspect whose joining the others makes things bad. All of them together are bad."""

    def first(count: int) -> tuple[str, ...]:
        return capabilities.in_order(capabilities.with_requirements([*trusted, *suspects[:count]]))

    # What a capability requires comes before it, so that it is not blamed for what it drags in.
    suspects = sorted(suspects, key=lambda name: len(capabilities.with_requirements([name])))
    if not suspects or await is_bad(first(0)):
        return None
    good, bad = 0, len(suspects)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if await is_bad(first(middle)) else (middle, bad)
    return suspects[good]
