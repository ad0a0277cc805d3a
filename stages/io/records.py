from dataclasses import dataclass

from ..samples.records import DataSettings


@dataclass(frozen=True)
class InputForm:
    channels_last: bool = False
    normalization: DataSettings | None = None
    """For a model that is to take bytes: the settings by which images are normalized for it."""
    has_int32_ids: bool = False

    @property
    def is_for_images(self) -> bool:
        return self.channels_last or self.normalization is not None
