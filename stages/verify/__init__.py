"""Checking that two models give the same outputs, and finding where they begin not to."""
