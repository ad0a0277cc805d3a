"""The user's own inputs: arrays, images, audio, text, tables, or their own loader. Each reader yields examples."""
