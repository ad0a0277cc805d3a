"""The versions of installed distributions. It also runs in a child, to ask about a provider's own environment."""

import functools
from collections.abc import Iterable
from importlib import metadata


def versions(packages: Iterable[str]) -> dict[str, str]:
    return {package: version for package in packages if (version := _version(package))}


@functools.cache
def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
