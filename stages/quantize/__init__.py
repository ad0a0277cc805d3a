"""From a fitted float model to a static QDQ one.

ranges → calibrate → (equalizing, effects) → equalize → transform → annotate → solve → emit, and for `auto`, plan.
                                                      → (moments) ┘

A `Calibration` is the same for every scheme. Apart from the moments, it is all that the later stages need of the data,
so a lock file holds it.
"""
