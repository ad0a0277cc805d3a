"""Whisper's features: a power spectrogram on Slaney's mel scale, as a logarithm with 80 dB of range."""

import numpy as np

from ...model.constants import Array

HIGHEST_HZ = 8000
KNEE_HZ, KNEE_MEL = 1000, 15
"""The scale is linear up to here, and logarithmic from here on."""
MELS_PER_NEPER = 27 / np.log(6.4)
DECADES = 8


def log_mel(wave: Array, rate: int, window: int, hop: int, bands: int) -> Array:
    """As [bands, frames], with a frame about every `hop`-th sample."""
    mirrored = np.pad(wave.astype(np.float64), window // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(mirrored, window)[::hop][: len(wave) // hop]
    power = np.abs(np.fft.rfft(frames * np.hanning(window + 1)[:-1])) ** 2
    decades = np.log10(np.maximum(_filters(rate, window, bands) @ power.T, 1e-10))
    return np.asarray((np.maximum(decades, decades.max() - DECADES) + 4) / 4)


def _filters(rate: int, window: int, bands: int) -> Array:
    """Triangles of equal area, one for each band."""
    mels = np.linspace(0, KNEE_MEL + MELS_PER_NEPER * np.log(HIGHEST_HZ / KNEE_HZ), bands + 2)
    edges = np.where(mels < KNEE_MEL, mels * KNEE_HZ / KNEE_MEL, KNEE_HZ * np.exp((mels - KNEE_MEL) / MELS_PER_NEPER))
    low, centre, high = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    hertz = np.linspace(0, rate // 2, window // 2 + 1)
    triangles = np.minimum((hertz - low) / (centre - low), (high - hertz) / (high - centre)).clip(0)
    return np.asarray(triangles * 2 / (high - low))
