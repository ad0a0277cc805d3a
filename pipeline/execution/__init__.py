"""How a flow's tasks get their results: from the cache, or from an executor by way of a Dask graph.

Nothing here knows a stage by name. All that sets one apart is in its `Stage` and `Needs`.
"""
