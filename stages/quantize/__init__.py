"""From a fitted float model to a static QDQ one.

ranges → calibrate → quantize, and for `auto`, plan. What `calibrate` gives is the same for every scheme, and is all
that `quantize` needs of the data, so a lock file that holds it can rebuild the model.
"""
