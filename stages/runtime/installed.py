"""The versions of installed distributions. It also runs in a child, to ask about a provider's own environment."""

import functools
from collections.abc import Iterable
from importlib import metadata


def versions(packages: Iterable[str]) -> dict[str, str]:
    return {package: found for package in packages if (found := _version(package))}


@functools.cache
def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
