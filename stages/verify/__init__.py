"""The proof that two models give the same outputs."""
