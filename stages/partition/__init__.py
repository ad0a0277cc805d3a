"""Named blocks of a model, in the form that AMD Quark reads."""
