"""Which real devices a provider has on a machine, and which chips they are."""

import platform
import re
import sys
from collections.abc import Mapping, Sequence

from onnxfit.conf.backends.backend import Backend

from ..runtime import children
from .records import Hardware

Listing = Mapping[str, str]
"""One device: its `type` and `device_id`, with the metadata of ONNX Runtime and of the provider."""
X86 = ("amd64", "x86_64", "x64")
NAME_FIELDS = ("FULL_DEVICE_NAME", "Description", "device_id")
DRIVER_FIELDS = ("os_driver_version", "NPU_DRIVER_VERSION", "DriverVersion")
SECONDS_TO_LIST = 120


def find(backend: Backend, python: str | None) -> list[Hardware]:
    """Ask the provider, where it is installed. One that cannot start has none, and says why when it is called."""
    if backend.name == "cpu" or (backend.simulates and not python and platform.machine().lower() in X86):
        return []
    arguments = {"name": backend.runtime_name, "plugin": backend.packaging.plugin}
    try:
        found = children.call(python or sys.executable, "runtime.placements:devices", arguments, SECONDS_TO_LIST)
    except (children.Refused, children.Died):
        return []
    return identify(backend, found["machine"], found["devices"])


def identify(backend: Backend, machine: str, listings: Sequence[Listing]) -> list[Hardware]:
    """`machine` is the architecture that the provider's Python reports, by which a plug-in picks its library."""
    if backend.simulates and machine.lower() in X86:  # Even on a Snapdragon, whose NPU is then listed in vain.
        return []
    return [
        Hardware(
            device=listing["type"].lower(),
            chip=_chip_of(listing, backend),
            name=_first_of(NAME_FIELDS, listing),
            driver=_first_of(DRIVER_FIELDS, listing),
        )
        for listing in listings
        if listing["type"].lower() in backend.devices and listing.get("is_virtual") != "1"
    ]


def _chip_of(listing: Listing, backend: Backend) -> str | None:
    for chip in backend.chips_of(listing["type"].lower()):
        if any(re.fullmatch(pattern, listing.get(field, "")) for field, pattern in chip.listed_as.items()):
            return chip.name
    return None


def _first_of(fields: Sequence[str], listing: Listing) -> str:
    return next((listing[field] for field in fields if listing.get(field)), "")
