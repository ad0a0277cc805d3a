"""Faults of a compiler that depend on a node's sizes, values, scales or neighbours, which a grid of probes misses.

bench/fuzz finds them. Each has a condition, so that analysis fails the node, and a repair, so that a build avoids it.

qnn        the table: each fault of Qualcomm's compiler
floats     conditions on a node; `powers` has the one that the range check shares
qdq        conditions on a QDQ group
ungroup    the repairs of QDQ groups, which the quantizer makes too. The others are in optimize/rewrite/fit/faults.py
"""
