"""From a fitted float model to a static QDQ one.

ranges → calibrate → transform → annotate → solve → emit, and for `auto`, plan. What `calibrate` gives is the same for
every scheme, and is all that the later stages need of the data, so a lock file that holds it can rebuild the model.
"""
