"""How far two runs of a model differ, in the terms of its task.

`choose` picks a metric for each output, and `measure` applies them. Each kind has a file, and a line in `SCALES`.
"""
