"""The small models that `rules generate` puts to a provider.

`seeds` gives valid uses of each standard operator, `variations` changes them along every axis that the rules
can see, `corners` adds those whose results depend on sizes, and `composites` has those that take
more than a schema to write: patterns, control flow, contrib ops.
"""
