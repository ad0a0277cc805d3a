from .capability import Capability

CAPABILITIES: tuple[Capability, ...] = ()
