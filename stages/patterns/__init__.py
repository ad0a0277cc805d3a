"""Subgraphs that mean one thing, such as a GELU. Each is defined once, for the analyzer and the optimizer."""
