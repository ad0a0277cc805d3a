"""Other forms of a model's inputs, which an NPU takes faster: images as a camera gives them, and 32-bit token ids."""
