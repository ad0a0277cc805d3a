"""Language models: from one whose past grows to steps of a fixed shape, and generating with either."""
