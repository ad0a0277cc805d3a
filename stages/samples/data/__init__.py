"""The user's own inputs: arrays, images or text. Each reader yields one sample at a time."""
