"""The second pipe: the rules of conf/rewrites, a user's own rules, the fusions for GPUs, and the fit rewrites."""
