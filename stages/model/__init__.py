"""Reading, splitting, pinning and saving models. A model is a small graph plus references to its weights."""
