"""Which task feeds which.

`catalog` lists the stages, and `graphs` joins them into the fixed parts. `autoconf` and `loop` decide what to try
next from results. `load` and `results` begin and end a job, `run` drives many, and each command has a flow of its own.
"""
