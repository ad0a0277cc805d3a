"""How long a model will take on a chip: the compiler's estimate, and a fit of that to times on real devices."""
