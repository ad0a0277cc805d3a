"""Qualcomm's chips, by the names that `ep.chip` takes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Chip:
    name: str
    soc_model: int
    htp_arch: int
    takes_floats: bool = True

    @property
    def options(self) -> dict[str, str]:
        """What QNN is told."""
        return {"soc_model": str(self.soc_model), "htp_arch": str(self.htp_arch)}

    @property
    def overflows_to_nan(self) -> bool:
        """From HTP V79 on, an overflow in half precision can give NaN. Older chips and the simulator saturate."""
        return self.htp_arch >= 79

    @property
    def measured_on(self) -> "Chip":
        """The chip whose shipped rules stand for this one's."""
        return next(each for each in CHIPS if (each.htp_arch, each.takes_floats) == (self.htp_arch, self.takes_floats))


CHIPS = (
    Chip("x_elite", 60, 73),
    Chip("x2_elite", 88, 81),
    Chip("8_gen1", 36, 69),
    Chip("8_gen2", 43, 73),
    Chip("8_gen3", 57, 75),
    Chip("8_elite", 69, 79),
    Chip("8_elite_gen5", 87, 81),
    Chip("iq9075", 77, 73),
    Chip("sa8295p", 39, 68),
    Chip("sa8775p", 52, 73),
    Chip("qcs6490", 93, 68, takes_floats=False),
)
"""The first is the usual one, and the first of each architecture was measured."""
LISTED = ", ".join(f"{chip.name} (soc_model {chip.soc_model}, htp_arch {chip.htp_arch})" for chip in CHIPS)
