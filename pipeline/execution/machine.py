"""What the result of a machine-specific capability depends on."""

import platform


def features() -> str:
    """This CPU's architecture and instruction sets, for a task's key."""
    from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found, unused-ignore]

    return " ".join([platform.machine(), *sorted(name for name, present in __cpu_features__.items() if present)])
