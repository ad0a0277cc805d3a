"""Which task feeds which.

`catalog` lists the stages, and `graphs` joins them into the parts that every flow shares. `autoconf`, `loop` and
`precision` decide what to try next from results. Each command has a flow of its own, which `run` drives for many jobs.

A step of a flow returns one of the frozen records in `results`. `reporting` makes the job's report of them at the end.
"""
