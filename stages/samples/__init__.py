"""Inputs for a model, what it gives for them, and how two such runs differ."""
