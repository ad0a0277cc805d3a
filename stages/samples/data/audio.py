"""Sound, in one channel and at the model's rate: as a waveform, or as Whisper's log-mel features."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import msgspec
import numpy as np

from ...errors import BadInput, one_line
from ...model.constants import Array
from ...model.records import File
from ..records import DataFile
from ..running import numpy_type
from .mel import log_mel
from .processors import settings_in
from .reading import Example, Reading, example_of, fixed_sizes, padded, shown

Count = Annotated[int, msgspec.Meta(ge=1, le=400_000)]
MAX_SECONDS = 30
"""Of a file, for an input of any length."""


class Extractor(msgspec.Struct):
    name: str = ""
    sampling_rate: Count = 16000
    do_normalize: bool = False
    padding_value: float = 0.0
    feature_size: Count = 80
    n_fft: Count = 400
    hop_length: Count = 160
    chunk_length: Annotated[int, msgspec.Meta(ge=1, le=600)] = 30


CLASSES: dict[str, dict[str, bool]] = {"": {}, "Wav2Vec2": {"do_normalize": True}, "Whisper": {}}


def examples(files: Sequence[DataFile], reading: Reading) -> Iterator[Example]:
    extractor = _extractor(reading)
    masks = [each for each in reading.inputs if "mask" in str(each.name).lower() and len(fixed_sizes(each)) == 2]
    value, *others = [each for each in reading.inputs if each not in masks] or masks
    sizes, is_whisper = fixed_sizes(value), extractor.name == "Whisper"
    if others or not sizes or not (value.dtype and value.dtype.is_floating_point()):
        odd = others[0] if others else value
        raise BadInput(f"sound cannot give the input {odd.name!r}, which is {shown(odd)}; that needs data.loader")
    if (len(sizes), *sizes[1:-1]) not in (
        ((3, extractor.feature_size), (3, None)) if is_whisper else ((1,), (2,), (3, 1))
    ):
        gives = (
            f"{extractor.feature_size} mel bands" if is_whisper else "a waveform, without a preprocessor_config.json"
        )
        raise BadInput(f"the input {value.name!r} is {shown(value)}, and sound is read as {gives}")

    hop = extractor.hop_length if is_whisper else 1
    usual_length = extractor.chunk_length * extractor.sampling_rate if is_whisper else None
    length = sizes[-1] * hop if sizes[-1] else usual_length
    for batch in reading.batches_of(files, (sizes[0] or 1) if len(sizes) > 1 else 1):
        waves = [_wave(each.file, extractor, length) for each in batch]
        width = length or max(map(len, waves))
        rows = padded(waves, width, extractor.padding_value)
        if is_whisper:
            rows = np.stack(
                [log_mel(row, extractor.sampling_rate, extractor.n_fft, hop, extractor.feature_size) for row in rows]
            )
        else:
            rows = rows.reshape(*[-1, 1][: len(sizes) - 1], width)
        used = padded([np.ones(len(each)) for each in waves], width)[:, ::hop]
        sample = {str(mask.name): used.astype(numpy_type(mask.dtype or 0)) for mask in masks}
        yield example_of({str(value.name): rows.astype(numpy_type(value.dtype))} | sample, batch)


def _extractor(reading: Reading) -> Extractor:
    config, rate = reading.settings.preprocessor, reading.settings.sample_rate
    name, given = settings_in(config) if config else ("", {})
    if name not in CLASSES:
        raise BadInput(one_line(f"onnxfit does not know how {name} prepares sound; that needs data.loader"))
    if not (rate or "sampling_rate" in given or name):
        reading.notes.append("Sound is resampled to 16,000 Hz; data.sample_rate changes that.")
    try:
        return msgspec.convert(
            CLASSES[name] | given | {"name": name} | ({"sampling_rate": rate} if rate else {}), Extractor
        )
    except msgspec.ValidationError as error:
        raise BadInput(f"the settings for sound are out of range: {one_line(error)}") from None


def _wave(file: File, extractor: Extractor, length: int | None) -> Array:
    """A processor takes the start of a file that is too long. Without one it is the middle, which is seldom silent."""
    import soundfile
    import soxr

    length = length or MAX_SECONDS * extractor.sampling_rate
    try:
        with soundfile.SoundFile(file.path) as sound:
            rate = sound.samplerate
            frames = -(-length * rate // extractor.sampling_rate)
            if not extractor.name:
                sound.seek(max(sound.frames - frames, 0) // 2)
            wave = sound.read(frames, "float32", always_2d=True).mean(1)
    except soundfile.SoundFileError as error:
        raise BadInput(f"{file.path}: not a readable sound file: {one_line(error).rpartition(': ')[2]}") from None
    if not wave.size:
        raise BadInput(f"{file.path} has no sound in it")
    if rate != extractor.sampling_rate:
        wave = soxr.resample(wave, rate, extractor.sampling_rate)[:length]
    return np.asarray((wave - wave.mean()) / np.sqrt(wave.var() + 1e-7) if extractor.do_normalize else wave)
