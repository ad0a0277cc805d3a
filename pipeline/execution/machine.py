"""What a result can depend on in the machine that makes it."""

import platform
import sys


def system() -> str:
    return f"{sys.platform} {platform.machine()}"


def features() -> str:
    """This CPU's architecture and instruction sets."""
    from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found, unused-ignore]

    return " ".join([platform.machine(), *sorted(name for name, present in __cpu_features__.items() if present)])
