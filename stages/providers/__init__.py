"""What each execution provider takes: the rules, the probes that ask it, and the survey that turns one into the other."""
