"""What each execution provider takes: its rules, the probes that ask it, and the survey that makes rules of them."""
