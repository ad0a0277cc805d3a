"""How a flow's tasks get their results: from the cache, or from an executor by way of a Dask graph."""
