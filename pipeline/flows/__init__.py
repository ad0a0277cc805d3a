"""Which task feeds which. `graphs` has the fixed parts, and the other modules have one flow for each command."""
